"""The service under wrk, on loopback: beside an empty handler, and beside learning in process."""

import contextlib
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import polars as pl
import psutil

import driftrec
from benchmarks import streams
from benchmarks.servers import APP, Server, until

SECONDS = 5
ROUNDS = 3
BATCH = 100
CONNECTIONS = 16
SCRIPT = Path(__file__).with_name("load.lua")


def empty_app():
    from litestar import Litestar, get

    @get("/v1/recommendations")
    async def nothing() -> dict[str, str]:
        return {}

    return Litestar([nothing])


@contextlib.contextmanager
def empty_handler():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [
        "uvicorn",
        "--factory",
        f"{__name__}:empty_app",
        "--port",
        str(port),
        "--no-access-log",
        "--log-level",
        "error",
    ]
    with subprocess.Popen([sys.executable, "-m", *line]) as process:
        try:
            until(lambda: _listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wrk(url, lines, method, connections=CONNECTIONS, pause=0, seconds=SECONDS):
    """Requests a second, and the 99th percentile in ms. A connection waits about `pause` ms between requests."""
    line = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", SCRIPT, url]
    printed = subprocess.run(
        [*line, "--", lines, method, APP, str(pause)], capture_output=True, text=True, check=True
    ).stdout
    rate, p99, failures = map(float, re.search(r"result (\S+) (\S+) (\S+)", printed).groups())
    assert not failures, printed
    return rate, p99


def _write_batches(path, table):
    """A short stream comes round again with new users, as repeats would be quicker to learn."""
    laps = (table.select(pl.col("user") + f"-{lap}" * bool(lap), "item") for lap in range(-(-2_000_000 // len(table))))
    path.write_text("".join(part.write_json() + "\n" for part in pl.concat(laps).iter_slices(BATCH)))
    return path


@contextlib.contextmanager
def _ingesting(server, batches, rate):
    """Posts events at about that rate. Yields a list, which then holds the rate that was reached."""
    reached, before, began = [], server.stats()["events"], time.perf_counter()
    work = threading.Thread(target=wrk, args=[server.url, batches, "POST", 8, max(8 * BATCH / rate * 1000 - 6, 1)])
    work.start()
    yield reached
    work.join()
    reached.append((server.stats()["events"] - before) / (time.perf_counter() - began))


def _latency(server, paths, rate):
    """With enough connections, each of which pauses, the load comes close to a set rate."""
    connections = 128
    return wrk(server.url, paths, "GET", connections, connections / rate * 1000 - 0.5)


def _ratio(work, ours, peer, theirs, target):
    print(f"| {work} | {ours:,.0f} a second | {peer}, {theirs:,.0f} | {ours / theirs:.2f}x | {target}x |", flush=True)


def _tail(latency, during=""):
    print(f"| ... p99 at {latency[0]:,.0f} a second{during} | {latency[1]:.1f} ms | | | 5 ms |", flush=True)


def _newest_snapshot(server):
    path = max((server.folder / "snapshots").glob("main*"))
    return int(path.name.split(".")[1]), path.stat().st_size / 1e6


def _measure(stream, folder, empty):
    table, half = stream.table.cast({"user": str, "item": str}), len(stream.table) // 2
    table[:half].write_parquet(folder / "past.parquet")
    paths, batches = folder / "paths", _write_batches(folder / "batches", table[half:])
    users = table[:half]["user"].unique().sample(fraction=1, shuffle=True, seed=0)[:20_000]
    paths.write_text("".join(f"/v1/recommendations?user={user}&n=10\n" for user in users))
    with Server(folder / "data", "--from", folder / "past.parquet") as server:
        time.sleep(5)  # The log that it started from is being archived.
        rates = [[wrk(url, paths, "GET")[0] for url in (server.url, empty)] for _ in range(ROUNDS)]
        ours, theirs = map(max, zip(*rates, strict=True))
        _ratio(f"lists, {stream.name}", ours, "an empty Litestar handler", theirs, 0.6)
        _tail(_latency(server, paths, ours / 2))
        with _ingesting(server, batches, 10_000) as reached:
            latency = _latency(server, paths, ours / 2)
        _tail(latency, f", with {reached[0]:,.0f} events a second")
    with Server(folder / "data", config="storage.snapshot_seconds = 0.1") as server:
        for rate in (1000, 10_000):
            before, _ = _newest_snapshot(server)
            with _ingesting(server, batches, rate) as reached:
                latency = _latency(server, paths, ours / 2)
            after, size = _newest_snapshot(server)
            _tail(latency, f", with {reached[0]:,.0f} events a second and {after - before} snapshots of {size:,.0f} MB")
    with Server(folder / "ingesting", "--from", folder / "past.parquet") as server:
        time.sleep(5)
        began = time.perf_counter()
        wrk(server.url, batches, "POST", seconds=2 * SECONDS)
        took, lines = time.perf_counter() - began, server.http.get("/v1/export").content
    model, same = driftrec.Recommender(), driftrec.read_events(pl.read_ndjson(lines)[half:])
    model.learn_many(table[:half])
    began = time.perf_counter()
    model.learn_many(same)
    _ratio(
        "durable events", len(same) / took, "`learn_many` of the same", len(same) / (time.perf_counter() - began), 0.5
    )


def speed(found):
    print("| Over HTTP, `auto` | driftrec | Beside | Ratio | Target |\n|---|--:|--:|--:|--:|")
    driftrec.Recommender().learn_many(streams.simulated(100, 10, 10))  # compiles
    with empty_handler() as empty:
        for stream in (streams.small(found), streams.large()):
            with tempfile.TemporaryDirectory() as folder:
                _measure(stream, Path(folder), empty)
    print()


def soak(minutes=10):
    """Every user is new, every event has an id, and one in a hundred batches is followed by an erasure."""
    clicks, stop = streams.simulated(200_000, 20_000, 5000).drop("time").to_dicts(), threading.Event()

    def visit(server):
        with httpx.Client(base_url=server.url, headers=server.http.headers, timeout=60) as http:
            for number in range(10**9):
                start, lap = number * BATCH % len(clicks), number * BATCH // len(clicks)
                batch = [
                    {"user": f"{each['user']}-{lap}", "item": each["item"], "id": f"{number}-{k}"}
                    for k, each in enumerate(clicks[start : start + BATCH])
                ]
                http.post("/v1/events", json=batch).raise_for_status()
                http.get("/v1/recommendations", params={"user": batch[0]["user"]}).raise_for_status()
                if number % 100 == 0:
                    http.delete("/v1/users", params={"user": batch[0]["user"]}).raise_for_status()
                if stop.wait(0.002):
                    return

    config = "rules.max_users = 20_000\nstorage.retention_events = 1_000_000"
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "data", config=config) as server:
        work = threading.Thread(target=visit, args=[server])
        work.start()
        print("| Minute | Events | Resident MB, the median | Folder MB |\n|--:|--:|--:|--:|")
        for minute in range(1, minutes + 1):
            sizes = sorted(psutil.Process(server.process.pid).memory_info().rss for _ in range(60) if not time.sleep(1))
            disk = int(subprocess.run(["du", "-sm", folder], capture_output=True, text=True).stdout.split()[0])
            print(f"| {minute} | {server.stats()['events']:,} | {sizes[30] / 1e6:,.0f} | {disk} |", flush=True)
        stop.set()
        work.join()
    print()
