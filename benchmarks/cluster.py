"""A sweep on Ray's workers, and the sharded service beside a single server. All is on this machine's loopback."""

import functools
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

import driftrec
from benchmarks import streams
from benchmarks.servers import Server, loopback_only
from benchmarks.service import BATCH, wrk
from driftrec.answers import shard_of
from driftrec.cluster import connected
from driftrec.compiled.snapshot import capture
from driftrec.serving.folder import Folder

SWEEP = [f"auto:factors={factors},successors={links}" for factors in (16, 32, 48, 64) for links in (32, 64, 96, 128)]
ROUNDS = 3
OF_USERS = ("store.users.", "store.histories.", "store.seen.")


def sweep(stream):
    log = driftrec.read_events(stream.table)

    def seconds(**options):
        began = time.perf_counter()
        recalls = [result.recall for result in driftrec.evaluate(log, SWEEP, **options).models]
        assert recalls == expected
        return time.perf_counter() - began

    expected = [result.recall for result in driftrec.evaluate(log, SWEEP).models]
    print(f"| {len(SWEEP)} settings of `auto`, {stream.name} | One at a time | Two | Ratio |\n|---|--:|--:|--:|")
    with connected("local"):
        seconds(cluster="local")  # The workers start.
        for name, cluster in (("Ray's workers", "local"), ("Threads", None)):
            rounds = [[seconds(cluster=cluster, jobs=jobs) for jobs in (1, 2)] for _ in range(ROUNDS)]
            one, two = map(median, zip(*rounds, strict=True))
            print(f"| {name} | {one:.1f} s | {two:.1f} s | {one / two:.2f}x |", flush=True)
    print()


def _cpu(server):
    """Seconds of all the service's processes, Ray's own included."""
    root = psutil.Process(server.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


def _cost(server, lines, method):
    """Microseconds of CPU for a request to the first listener, and requests a second."""
    costs = []
    for _ in range(ROUNDS):
        before = _cpu(server)
        rate = wrk(server.url, lines, method, connections=64, seconds=3)[0]
        costs.append(((_cpu(server) - before) / (3 * rate) * 1e6, rate))
    return min(costs)


def _user_bytes(folder):
    arrays = capture(driftrec.load(folder.snapshots()[0].path)._engine.core)[1]
    return sum(array.nbytes for name, array in arrays.items() if name.startswith(OF_USERS))


def _service(table, folder, shards):
    """One client posts the stream in order, as fast as it is answered. Every user is in the live sample."""
    users, warm_up, cells = table["user"].unique().sort().to_list(), len(table) // 5, {}
    with Server(folder / f"data-{shards}", "--shards", shards, config="sample = 1") as server:
        began = time.perf_counter()
        for start in range(0, len(table), BATCH):
            if start == warm_up:
                early = server.stats()["models"][0]
            server.http.post("/v1/events", content=table[start : start + BATCH].write_json()).raise_for_status()
        late, rate = server.stats()["models"][0], len(table) / (time.perf_counter() - began)
        hits, scored = (
            late["recall"] * late["scored"] - early["recall"] * early["scored"],
            late["scored"] - early["scored"],
        )
        cells["Recall@10"] = f"{hits / scored:.4f}"
        cells["... events between exchanges, 0.1 s apart"] = f"{rate / 10:,.0f}" if shards > 1 else ""
        server.stop()
    held = map(_user_bytes, Folder(server.folder).shards() or [Folder(server.folder)])
    cells["Users' memory on each, MB"] = ", ".join(f"{size / 1e6:.1f}" for size in held)
    with Server(server.folder) as server:
        for name, own in (("its own shard", True), ("another", False))[: min(shards, 2)]:
            chosen = [user for user in users if (shard_of(user, shards) == 0) == own][:20_000]
            (folder / "paths").write_text("".join(f"/v1/recommendations?user={user}\n" for user in chosen))
            cells[f"CPU for a list, sent to {name}"] = "{:.0f} µs".format(*_cost(server, folder / "paths", "GET"))
        again = table.drop("time").with_columns(table["user"] + "-again")
        (folder / "batches").write_text("".join(f"{part.write_json()}\n" for part in again.iter_slices(BATCH)))
        cost, rate = _cost(server, folder / "batches", "POST")
        cells["CPU for an event, on all shards together"] = f"{cost / BATCH:.0f} µs"
        cells["... events a second, on two cores"] = f"{rate * BATCH:,.0f}"
        time.sleep(8)  # for the upkeep that follows the load
        before = _cpu(server)
        time.sleep(4)
        cells["CPU while idle"] = f"{(_cpu(server) - before) / 4:.0%}"
        merge, began = functools.partial(server.call, "POST", "/v1/users/merge"), time.perf_counter()
        for source, target in zip(users[:100], users[100:200], strict=True):
            merge({"source": source, "target": target})
        cells["A merge of users"] = f"{(time.perf_counter() - began) * 10:.0f} ms"
    return cells


def shards(stream):
    table = stream.table.select("user", "item", "time").cast({"user": str, "item": str})
    with tempfile.TemporaryDirectory() as folder:
        columns = [_service(table, Path(folder), count) for count in (1, 2, 4)]
    print(f"| {stream.name} | One server | Two shards | Four |\n|---|--:|--:|--:|")
    for name in columns[-1]:
        print(f"| {name} | {' | '.join(column.get(name, '') for column in columns)} |")
    print()


def run(found):
    name = "globo-news"
    news = streams.Stream(name, driftrec.read_events(found[name]).table) if name in found else streams.small(found)
    with loopback_only():
        sweep(streams.small(found))
        shards(news)
