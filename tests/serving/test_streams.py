"""Kafka, on librdkafka's mock cluster; and Redis Streams, on a real redis-server."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import confluent_kafka
import pytest
import redis

from benchmarks.servers import until

pytestmark = pytest.mark.xdist_group("serving")
ANA = "ana@example.org"


class Kafka:
    def __init__(self):
        self.producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.producer.list_topics("clicks", timeout=10).brokers.values()
        self.config = f'[[kafka]]\nservers = "{broker.host}:{broker.port}"\ntopic = "clicks"\n'

    def send(self, *bodies):
        for k, body in enumerate(bodies):
            self.producer.produce("clicks", body if isinstance(body, bytes) else json.dumps(body), partition=k % 4)
        assert self.producer.flush(30) == 0


class Redis:
    def __init__(self, folder):
        path = folder / "redis.socket"
        self.line = ["redis-server", "--port", "0", "--unixsocket", path, "--dir", folder, "--loglevel", "warning"]
        self.config = f'[[redis]]\nurl = "unix://{path}"\nstream = "clicks"\n'
        self.client = redis.Redis.from_url(f"unix://{path}")

    def start(self):
        def answers():
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()

        self.process = subprocess.Popen(self.line, stdout=subprocess.DEVNULL)
        until(answers)

    def stop(self):
        self.client.close()
        self.process.terminate()
        self.process.wait()

    def send(self, *bodies):
        with self.client.pipeline(transaction=False) as pipeline:
            for body in bodies:
                pipeline.xadd(
                    "clicks",
                    body if isinstance(body, dict) else {"json": body if isinstance(body, bytes) else json.dumps(body)},
                )
            pipeline.execute()


@pytest.fixture
def redis_server(tmp_path_factory):
    if not shutil.which("redis-server") and not os.environ.get("CI"):
        pytest.skip("redis-server is not installed")
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["kafka", "redis"])
def broker(request):
    return Kafka() if request.param == "kafka" else request.getfixturevalue("redis_server")


def test_each_message_counts_once_across_kills(serve, broker):
    server, events = serve(config=broker.config), [{"user": k % 50, "item": k, "rating": 4.5} for k in range(30_000)]
    for start in range(0, len(events), 10_000):
        broker.send(*events[start : start + 10_000])
        until(lambda start=start: server.stats()["events"] > start)
        server.stop(kill=True)
        server.start()
    until(lambda: server.stats()["events"] >= len(events))
    assert server.stop() == 0
    server.start()
    broker.send([{"user": "last", "item": k} for k in (-1, -2)])
    until(lambda: server.exported(user="last"))
    stored = server.exported()
    assert sorted(int(event["item"]) for event in stored) == list(range(-2, len(events)))
    assert stored[0]["rating"] == 4.5


def test_a_bad_message_is_set_aside_and_erased_with_its_user(serve, command, broker, tmp_path):
    server = serve(config="storage.erasure_delay = 0\n" + broker.config)
    command("backup --data data -o b.tar")
    bad = [b"\xff not JSON", {"user": ANA}, [{"user": "bo", "item": "x"}, {"user": "bo", "item": "x", "time": "soon"}]]
    broker.send(*bad, {"user": ANA, "item": "x"}, {"user": "cy", "item": "x", "time": 1_700_000_000})
    until(lambda: (server.stats()["events"], server.stats()["set_aside"]) == (2, 3))
    kept = server.call("GET", "/v1/set-aside")
    assert any(ANA in each["message"] and "`item`" in each["reason"] for each in kept)
    assert server.exported(user="cy")[0]["time"] == 1_700_000_000
    time.sleep(0.01)
    server.call("DELETE", "/v1/users", user=ANA)
    until(lambda: not server.stats()["erasures_pending"])
    assert len(server.call("GET", "/v1/set-aside")) == 2
    server.stop()

    command("restore b.tar --data restored")  # It reads the stream again, from before her events.
    restored = serve(folder="restored", config=broker.config)
    until(lambda: (restored.stats()["events"], restored.stats()["set_aside"]) == (1, 3))
    restored.stop()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and ANA.encode() in path.read_bytes()]
    assert ANA not in "".join(server.lines + restored.lines)


def test_a_broker_that_goes_away_is_reported_and_waited_for(serve, redis_server):
    server = serve(config=redis_server.config)
    redis_server.stop()
    until(lambda: "redis:clicks" in server.stats()["problems"])
    assert server.post([{"user": "a", "item": "x"}]) == {"accepted": 1}
    redis_server.start()
    redis_server.send({"user": "b", "item": "x", "context": '{"device": "phone"}'})
    until(lambda: server.stats()["events"] == 2)
    assert server.exported(user="b")[0]["context"] == {"device": "phone"}
    assert server.stats()["problems"] == {}


@pytest.mark.xdist_group("shards")
def test_shards_each_take_their_own_from_a_stream(isolated, serve, clicks):
    broker = Kafka()
    broker.send(*clicks[:300], b"no JSON", clicks[300:600])
    server = serve("--shards", 2, model=None, config=broker.config)
    until(lambda: server.stats()["events"] == 600 and server.stats()["set_aside"])
    assert server.stop() == 0
    assert sorted(event["time"] for event in server.start().exported()) == [click["time"] for click in clicks[:600]]
    assert server.stats()["set_aside"] == len(server.call("GET", "/v1/set-aside")) == 1
