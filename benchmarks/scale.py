"""`auto` through the commands, on 5 and on 50 million simulated events. Simulating the larger takes 13 GB."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

import driftrec
from benchmarks.servers import Server
from benchmarks.service import BATCH, wrk

SIZES = (5_000_000, 50_000_000)  # events, with a user for each 25 and an item for each 50


def apart(work, *arguments):
    """In a process of its own, so that its memory is not counted in any other's peak."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def simulate(folder, events):
    shop = driftrec.simulate_shop(events, users=events // 25, items=events // 50)
    shop.events.write_csv(folder / "clicks.csv")
    shop.items.write_csv(folder / "items.csv")
    last = shop.events.tail(600_000).drop("time")  # as if the last days came again
    (folder / "batches").write_text("".join(f"{part.write_json()}\n" for part in last.iter_slices(BATCH)))
    users = shop.events["user"].unique().sample(min(20_000, events // 100), shuffle=True, seed=0)
    (folder / "paths").write_text("".join(f"/v1/recommendations?user={user}\n" for user in users))


def command(folder, line):
    """Its seconds, and its peak in GB."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, "-m", "driftrec", *line.split()], cwd=folder, stdout=quiet, stderr=quiet
    ) as run:
        _, status, used = os.wait4(run.pid, 0)
    assert status == 0, line
    return time.perf_counter() - began, used.ru_maxrss * 1024 / 1e9


def _timed(work, *arguments):
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began


def in_python(folder):
    model, loading = _timed(driftrec.load, folder / "m.driftrec")
    users = np.random.default_rng(0).choice(model.users(), 20_001).tolist()
    median, p99 = np.quantile([_timed(model.recommend, user)[1] for user in users][1:], [0.5, 0.99]) * 1e6
    return {
        "`load`, first in its process": f"{loading:.1f} s for {(folder / 'm.driftrec').stat().st_size / 1e9:.2f} GB",
        "`recommend`, median and p99": f"{median:.0f} and {p99:.0f} µs",
        "`save`, with the sync": f"{_timed(model.save, folder / 'm.driftrec')[1]:.1f} s",
    }


def served(folder):
    with tempfile.TemporaryDirectory(dir=folder) as data:
        server = Server(Path(data, "data"), "--from", folder / "m.driftrec")
        founding = _timed(server.start)[1]
        server.stop()
        restart = _timed(server.start)[1]
        try:
            lists, events = wrk(server.url, folder / "paths", "GET"), wrk(server.url, folder / "batches", "POST")
            server.call("DELETE", "/v1/users", user="u1")
            began, longest = time.perf_counter(), 0
            while server.stats()["erasures_pending"]:
                longest = max(longest, _timed(server.post, [{"user": "u2", "item": "f1"}])[1])
                time.sleep(0.05)
            erasing, held = time.perf_counter() - began, psutil.Process(server.process.pid).memory_info().rss
        finally:
            server.stop(kill=True)
    return {
        "`serve`: the first start, and a restart": f"{founding:.0f} and {restart:.1f} s, {held / 1e9:.1f} GB",
        "... lists a second, and events": f"{lists[0]:,.0f} and {events[0] * BATCH:,.0f}",
        "... an erasure, and the longest that an event waits for its snapshot": f"{erasing:.0f} and {longest:.1f} s",
    }


def measure(folder, events):
    def timed(line):
        seconds, peak = command(folder, line)
        return seconds, f"{seconds:,.0f} s, {peak:.1f} GB"

    seconds, cell = timed("train clicks.csv --items items.csv -o m.driftrec")
    yield "`train` from CSV, with the catalogue", f"{cell}; {events / seconds:,.0f} events/s"
    yield from apart(in_python, folder).items()
    yield "`recommend --all` to Parquet", timed("recommend m.driftrec --all -o lists.parquet")[1]
    yield from served(folder).items()
    yield "`inspect`, which only reads and counts", timed("inspect clicks.csv")[1]
    yield "`evaluate -m popular`", timed("evaluate clicks.csv -m popular --json")[1]


def run():
    columns = []
    for events in (20_000, *SIZES):  # The first compiles.
        with tempfile.TemporaryDirectory() as folder:
            apart(simulate, Path(folder), events)
            columns.append(dict(measure(Path(folder), events)))
    print(f"| `auto` | {' | '.join(f'{events:,} events' for events in SIZES)} |\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns[1:])} |")
    print()
