// Everything from the server goes into the page as text nodes, never as markup.

const REFRESH = 2000; // ms
const STORED = "driftrec-admin-key";
const $ = (selector) => document.querySelector(selector);

function make(tag, attributes, ...children) {
  const svg = ["svg", "line", "text", "polyline"].includes(tag);
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;
const millis = (seconds) => (seconds == null ? "–" : `${+(1000 * seconds).toPrecision(2)} ms`);
const quiet = (text) => make("p", { class: "quiet" }, text);
const colour = (k) => `var(--c${k % 5})`;
const titled = (entry) => make("bdi", {}, String(entry.details?.title ?? entry.item));
const fill = (id, ...nodes) => $(`#${id} > div`).replaceChildren(...nodes);

function clock(seconds, span) {
  const style = span > 86400 ? { dateStyle: "medium" } : { timeStyle: "medium" };
  return new Date(1000 * seconds).toLocaleString("en-GB", style);
}

/** A header that begins with # is over numbers. */
function table(headers, rows) {
  const side = (k) => ({ class: headers[k].startsWith("#") ? "number" : "" });
  const head = make("tr", {}, ...headers.map((header, k) => make("th", side(k), header.replace("#", ""))));
  return make("table", {}, head, ...rows.map((row) => make("tr", {}, ...row.map((cell, k) => make("td", side(k), cell)))));
}

/** `series` maps each name to its [time, value] pairs. */
function chart(series, format) {
  const lines = Object.entries(series).map(([name, pairs]) => [name, pairs.filter(([, value]) => value != null)]);
  const all = lines.flatMap(([, pairs]) => pairs);
  if (all.length < 2) return [quiet("Nothing to draw yet.")];
  const [first, last] = [Math.min, Math.max].map((end) => end(...all.map(([time]) => time)));
  const highest = Math.max(...all.map(([, value]) => value)) || 1;
  const unit = 10 ** Math.floor(Math.log10(highest / 4));
  const step = unit * [1, 2, 5, 10].find((size) => 4 * size * unit >= highest);
  const steps = Math.ceil(highest / step);
  const x = (time) => 56 + (436 * (time - first)) / (last - first || 1);
  const y = (value) => 150 - (140 * value) / (steps * step);
  const svg = make("svg", { viewBox: "0 0 500 172", role: "img", "aria-label": Object.keys(series).join(", ") });
  for (let k = 0; k <= steps; k++) {
    svg.append(make("line", { x1: 56, x2: 492, y1: y(k * step), y2: y(k * step) }));
    svg.append(make("text", { x: 50, y: y(k * step) + 4, "text-anchor": "end" }, format(k * step)));
  }
  svg.append(make("text", { x: 56, y: 167 }, clock(first, last - first)));
  svg.append(make("text", { x: 492, y: 167, "text-anchor": "end" }, clock(last, last - first)));
  lines.forEach(([, pairs], k) => {
    const path = pairs.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
    svg.append(make("polyline", { points: path, style: `stroke: ${colour(k)}` }));
  });
  const keys = lines.map(([name], k) => make("span", { class: "key", style: `--colour: ${colour(k)}` }, name));
  return [svg, make("p", { class: "quiet" }, ...keys)];
}

async function call(path, body) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(STORED)}` };
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function showTraffic(stats, traffic) {
  const recent = traffic.slice(-5);
  const mean = (key) => recent.reduce((sum, second) => sum + second[key], 0) / (recent.length || 1);
  const tiles = {
    "events accepted": count(stats.events),
    users: count(stats.users),
    items: count(stats.items),
    "lists a second": count(mean("lists")),
    "events a second": count(mean("events")),
    "live recall@10": percent(stats.models[0].recent_recall),
  };
  const tile = ([name, value]) => make("div", {}, make("b", {}, value), make("span", { class: "quiet" }, name));
  $("#tiles").replaceChildren(...Object.entries(tiles).map(tile));
  const over = (key) => traffic.map((second) => [second.time, second[key]]);
  fill("traffic", ...chart({ lists: over("lists"), events: over("events"), refused: over("refused") }, count));
  fill("latency", ...chart({ median: over("median"), "99th percentile": over("p99") }, millis));
}

function showRecall(models) {
  const alarm = ({ alarms }) => {
    const last = alarms.at(-1);
    return last ? `${percent(last.before)} to ${percent(last.after)}, ${clock(last.time, Date.now() / 1000 - last.time)}` : "none";
  };
  const rows = models.map((each) => [
    each.name === each.model ? each.name : `${each.name} (${each.model})`,
    percent(each.recent_recall),
    count(each.scored),
    alarm(each),
  ]);
  const curves = Object.fromEntries(models.map((each) => [each.name, each.curve]));
  fill("recall", ...chart(curves, percent), table(["model", "#recently", "#scored", "last drift alarm"], rows));
}

function showExperiment(experiment) {
  if (!experiment) return fill("experiment", quiet("None has been run. Add a shadow model, and PUT /v1/experiment."));
  const rows = experiment.variants.map((each, k) => {
    const [low, high] = each.difference_interval ?? [];
    const reading = low > 0 ? "better" : high < 0 ? "worse" : "no clear difference";
    return [
      each.name,
      percent(each.share),
      count(each.impressions),
      count(each.clicks),
      percent(each.rate),
      each.interval?.map(percent).join(" to ") ?? "–",
      k === 0 ? "the control" : low == null ? "too early to say" : `${reading}: ${points(low)} to ${points(high)} points`,
    ];
  });
  const headers = ["variant", "#users", "#lists", "#clicked", "#click-through", "#95% interval", "against the control"];
  const state = `${experiment.name}, ${experiment.running ? "running" : "ended"}, began ${new Date(1000 * experiment.started).toLocaleString("en-GB")}.`;
  fill("experiment", quiet(`${state} Fix its length beforehand: stopping at the first clear result overstates it.`), table(headers, rows));
}

const warn = (messages) => $("#problems").replaceChildren(...messages.map((text) => make("p", { class: "warning" }, text)));

function show({ stats, traffic, trending }) {
  $("#about").textContent = `${stats.model} · version ${stats.version} · up ${count(Math.round(stats.uptime / 60))} min`;
  warn([
    ...Object.entries(stats.problems).map(([job, cause]) => `${job}: ${cause}`),
    ...(stats.set_aside ? [`Messages set aside: ${count(stats.set_aside)}. GET /v1/set-aside has the last of them.`] : []),
  ]);
  showTraffic(stats, traffic);
  showRecall(stats.models);
  showExperiment(stats.experiment);
  const rows = trending.map((entry) => [titled(entry), count(entry.score)]);
  fill("trending", rows.length ? table(["item", "#recent events"], rows) : quiet("No item yet."));
}

function signOut(message) {
  sessionStorage.removeItem(STORED);
  [$("main").hidden, $("#login").hidden, $("#refusal").textContent] = [true, false, message];
  fill("playground");
}

async function refresh() {
  if (!sessionStorage.getItem(STORED)) return;
  try {
    show(await call("v1/overview"));
    [$("main").hidden, $("#login").hidden] = [false, true];
  } catch (error) {
    if ([401, 403].includes(error.status) || $("main").hidden) signOut(error.status ? "That is not the admin key." : "The server does not answer.");
    else warn(["The server does not answer. These figures are old."]);
  }
}

async function play(user) {
  const { items, variant } = await call("v1/recommendations", { user, details: true, preview: true });
  const reasons = await Promise.all(items.map(({ item }) => call("v1/explanation", { user, item })));
  const strongest = (parts, most) => Object.entries(parts).filter(([name]) => name !== "baseline").sort((a, b) => b[1] - a[1]).slice(0, most);
  const causes = [...new Set(reasons.flatMap((why) => strongest(why.because_of, 2).map(([item]) => item)))];
  const rows = await Promise.all(causes.map((item) => call(`v1/items?${new URLSearchParams({ item })}`).catch(() => ({}))));
  const titles = new Map(causes.map((item, k) => [item, rows[k].title ?? item]));
  const cells = items.map((entry, k) => [
    String(k + 1),
    titled(entry),
    entry.score.toPrecision(3),
    strongest(reasons[k].because_of, 2).map(([item]) => titles.get(item)).join("; ") || "–",
    strongest(reasons[k].sources, 3).map(([name, part]) => `${name} ${part < 0 ? "" : "+"}${+part.toPrecision(2)}`).join(", "),
  ]);
  const stranger = items.every((entry) => entry.source === "fallback");
  const note = stranger ? "Nothing is known of this user, so they get what is trending." : variant ? `This user is in the variant ${variant}.` : "";
  fill("playground", quiet(note), table(["#", "item", "#score", "because they had", "sources"], cells));
}

function signIn(key) {
  sessionStorage.setItem(STORED, key.trim());
  refresh();
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("#key").value);
  $("#key").value = "";
});
$("#leave").addEventListener("click", () => signOut(""));
$("#ask").addEventListener("submit", (event) => {
  event.preventDefault();
  play($("#user").value).catch((error) => fill("playground", quiet(error.message)));
});

// The demo's link carries its key after the #, which a browser does not send.
const linked = new URLSearchParams(location.hash.slice(1)).get("key");
history.replaceState(null, "", location.pathname);
if (linked) signIn(linked);
else refresh();
setInterval(refresh, REFRESH);
