"""The service under wrk, on loopback: beside an empty handler, and beside learning in process."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx
import polars as pl
import psutil

import driftrec
from benchmarks import streams
from benchmarks.servers import APP, Server, until

TARGET = 0.6
SECONDS = 4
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
    core = str(max(os.sched_getaffinity(0)))  # Otherwise it is often woken on the server's.
    line = [
        "taskset",
        "-c",
        core,
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout",
        "30s",
        "-s",
        SCRIPT,
        url,
    ]
    printed = subprocess.run(
        [*line, "--", lines, method, APP, str(pause)], capture_output=True, text=True, check=True
    ).stdout
    rate, p99, failures = map(float, re.search(r"result (\S+) (\S+) (\S+)", printed).groups())
    assert not failures, printed
    return rate, p99


def _write_batches(folder, table):
    """A file for each round. A short stream comes again with new users, as repeats would be quicker to learn."""
    laps = (table.select(pl.col("user") + f"-{lap}" * bool(lap), "item") for lap in range(-(-1_500_000 // len(table))))
    for number, events in enumerate(pl.concat(laps).iter_slices(500_000)):
        (folder / f"batches-{number}").write_text(
            "".join(f"{part.write_json()}\n" for part in events.iter_slices(BATCH))
        )
    return [folder / f"batches-{number}" for number in range(ROUNDS)]


def _while_ingesting(server, batches, events, paths, rate):
    """The latency at a rate of lists, and the rate of events that was reached meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(wrk, server.url, batches, "POST", 8, 8 * BATCH / events * 1000 - 6, SECONDS + 2)
        time.sleep(1.5)  # wrk is reading its file.
        return _latency(server, paths, rate), posting.result()[0] * BATCH


def _latency(server, paths, rate):
    """With enough connections, each of which pauses, the load comes close to a set rate."""
    connections = 128
    return wrk(server.url, paths, "GET", connections, connections / rate * 1000 - 0.5)


def _ratio(work, ours, peer, theirs, target):
    print(f"| {work} | {ours:,.0f} a second | {peer}, {theirs:,.0f} | {ours / theirs:.2f}x | {target}x |", flush=True)


def _tail(runs, during=""):
    """`runs` has a rate of lists and a p99 for each round."""
    rates, tails = zip(*runs, strict=True)
    cell = f"{median(tails):.1f} ms ({min(tails):.1f} to {max(tails):.1f})"
    print(f"| ... p99 at {median(rates):,.0f} a second{during} | {cell} | | | 5 ms |", flush=True)


def _newest_snapshot(server):
    path = max((server.folder / "snapshots").glob("main*"))
    return int(path.name.split(".")[1]), path.stat().st_size / 1e6


def _lists(server, name, empty, paths, batches):
    rates = [[wrk(url, paths, "GET")[0] for url in (server.url, empty)] for _ in range(ROUNDS)]
    ours, theirs = map(max, zip(*rates, strict=True))
    _ratio(f"lists, {name}", ours, "an empty Litestar handler", theirs, TARGET)
    load = TARGET * theirs / 2
    _tail(_latency(server, paths, load) for _ in range(ROUNDS))
    runs, reached = zip(*(_while_ingesting(server, each, 10_000, paths, load) for each in batches), strict=True)
    _tail(runs, f", with {median(reached):,.0f} events a second")
    return load


def _snapshots(server, paths, batches, load):
    before, _ = _newest_snapshot(server)
    runs, reached = zip(*(_while_ingesting(server, each, 10_000, paths, load) for each in batches), strict=True)
    after, size = _newest_snapshot(server)
    _tail(runs, f", with {median(reached):,.0f} events a second and {after - before} snapshots of {size:,.0f} MB")


def _events(server, past, batches):
    model, rates = driftrec.Recommender(), []
    model.learn_many(past)
    for each in batches:
        before = server.stats()["events"]
        ours = wrk(server.url, each, "POST")[0] * BATCH
        same = driftrec.read_events(pl.read_ndjson(server.http.get("/v1/export").content)[before:])
        began = time.perf_counter()
        model.learn_many(same)
        rates.append((ours, len(same) / (time.perf_counter() - began)))
    ours, theirs = map(max, zip(*rates, strict=True))
    _ratio("durable events", ours, "`learn_many` of the same", theirs, 0.5)


def _measure(stream, folder, empty):
    table, half = stream.table.cast({"user": str, "item": str}), len(stream.table) // 2
    table[:half].write_parquet(folder / "past.parquet")
    paths, batches = folder / "paths", _write_batches(folder, table[half:])
    users = table[:half]["user"].unique().sample(fraction=1, shuffle=True, seed=0)[:20_000]
    paths.write_text("".join(f"/v1/recommendations?user={user}&n=10\n" for user in users))
    with Server(folder / "data", "--from", folder / "past.parquet") as server:
        time.sleep(3)  # The log that it started from is being archived.
        load = _lists(server, stream.name, empty, paths, batches)
    with Server(folder / "data", config="storage.snapshot_seconds = 0.1") as server:
        _snapshots(server, paths, batches, load)
    with Server(folder / "ingesting", "--from", folder / "past.parquet") as server:
        time.sleep(3)
        _events(server, table[:half], batches)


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
