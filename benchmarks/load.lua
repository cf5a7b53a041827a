-- For wrk. Its arguments: a file with a path or a body on each line, the method, the key, and the mean pause in ms.

local requests, next_one, pause = {}, 0, 0

function init(arguments)
  local headers = { Authorization = "Bearer " .. arguments[3] }
  for line in io.lines(arguments[1]) do
    local posting = arguments[2] == "POST"
    requests[#requests + 1] = wrk.format(arguments[2], posting and "/v1/events" or line, headers, posting and line or nil)
  end
  pause = tonumber(arguments[4])
  if pause == 0 then delay = nil end
end

function delay()
  return math.floor(2 * pause * math.random() + 0.5)
end

function request()
  next_one = next_one % #requests + 1
  return requests[next_one]
end

function done(summary, latency)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("result %f %f %d", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000, failures))
end
