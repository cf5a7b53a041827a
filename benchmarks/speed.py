"""Each comparison runs driftrec and its peers in turns, in one process, and keeps each one's best time."""

import functools
import os
import re
import tempfile
import time
from pathlib import Path

import polars as pl

import driftrec
from benchmarks import peers, streams

ROUNDS, SECONDS = 4, 6  # the least of each; short works get more rounds, as one slow moment could cover four
LISTED_USERS = 900
EPOCHS = 30


def best_times(works):
    best, end, rounds = dict.fromkeys(works, float("inf")), time.monotonic() + SECONDS, 0
    while (rounds := rounds + 1) <= ROUNDS or time.monotonic() < end:
        for name, work in works.items():
            began = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - began)
    return best


def row(name, count, unit, ours, theirs, target):
    peer = min(theirs, key=theirs.get)
    ratio = theirs[peer] / ours
    verdict = "" if target is None else f"{target}x" + " (short)" * (ratio < target)
    print(
        f"| {name} | {count / ours:,.0f} {unit}/s | {peer}, {count / theirs[peer]:,.0f} | {ratio:.1f}x | {verdict} |",
        flush=True,
    )


def compare(name, count, unit, ours, theirs, target):
    ours()  # compiles
    times = best_times({"driftrec": ours} | theirs)
    row(name, count, unit, times.pop("driftrec"), times, target)


def prequential(name, stream, model, peer_name, peer, target):
    """`evaluate` adds the popularity baseline, so the whole call is timed as well as the one model."""
    table = stream.table
    events, results, recalls, work = driftrec.read_events(table), [], [], peer(table)

    def ours():
        results.append(driftrec.evaluate(events, [model]).models[0])

    ours()
    times = best_times({"driftrec": ours, peer_name: lambda: recalls.append(work())})
    whole, fastest = times.pop("driftrec"), max(result.events_per_second for result in results)
    name = f"{name} (recall {results[0].recall:.3f} against {recalls[0]:.3f})"
    row(name, len(table), "events", len(table) / fastest, times, target)
    row("... the whole call, with `popular` too", len(table), "events", whole, times, None)


def learn_one(name, stream):
    table = stream.table
    pairs = table.select("user", "item").rows()

    def ours():
        recommender = driftrec.Recommender("isgd")
        for user, item in pairs:
            recommender.learn_one(user, item)

    theirs = {
        "flurs": peers.flurs_learn_one(table),
        "river": peers.river_learn_one(table),
        "Vowpal Wabbit": peers.vowpal_learn_one(table),
    }
    compare(name, len(table), "events", ours, theirs, 3)


def learn_file(name, stream):
    """Both files hold a user and an item on each line, in the order to learn them."""
    table = stream.table
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        table.select("user", "item").write_csv(path)
        theirs = {"Vowpal Wabbit": peers.vowpal_learn_file(table, Path(folder))}
        compare(name, len(table), "events", lambda: driftrec.Recommender("isgd").learn_many(path), theirs, 10)


def epochs(name, stream, cores, target):
    """Whole fits are timed, setting up included, with no stopping rule. On two cores cornac gets one thread or two."""
    table = stream.table.unique(["user", "item"], maintain_order=True)
    table = table.with_columns(rating=(pl.col("user").hash() ^ pl.col("item").hash()) % 5 + 1)
    recommender = driftrec.Recommender(f"mf:feedback=ratings,start={len(table)},epochs={EPOCHS},tolerance=0")
    recommender.learn_many(table)
    theirs = {f"cornac, {k} thread{'s' * (k > 1)}": peers.cornac_fit(table, EPOCHS, k) for k in {1, len(cores)}}
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    compare(name, EPOCHS * len(table), "ratings", recommender.fit, theirs, target)
    os.sched_setaffinity(0, before)


@functools.cache
def _fitted(model, stream):
    recommender = driftrec.Recommender(model)
    recommender.learn_many(stream.table)
    return recommender


@functools.cache
def _fitted_peer(stream):
    return peers.Implicit(stream.table)


def lists(name, stream, model, peer_name, many, target):
    recommender, table = _fitted(model, stream), stream.table
    users = table["user"].unique(maintain_order=True)[:LISTED_USERS].to_list()

    def singly():
        for user in users:
            recommender.recommend(user)

    ours = (lambda: recommender.recommend_many(users)) if many else singly
    theirs = getattr(_fitted_peer(stream), f"{peer_name.lower()}_recommend{'_many' * many}")(len(users))
    name = f"{name} ({table['item'].n_unique():,} items)"
    compare(name, len(users), "lists", ours, {f"implicit {peer_name}": theirs}, target)


def run(found, only, cores):
    small, large = streams.small(found), streams.large()
    als = functools.partial(peers.implicit_prequential, kind="als", last=10, size=32, refit_every=500)
    cosine = functools.partial(peers.implicit_prequential, kind="cosine", last=5, size=200, refit_every=1000)
    plain_cosine = functools.partial(peers.implicit_prequential, kind="cosine", last=0, size=20, refit_every=1000)
    isgd, bpr = (functools.partial(peers.flurs_prequential, kind=kind) for kind in ("isgd", "bpr"))
    one, two = (set(sorted(cores)[:count]) for count in (1, 2))
    comparisons = [
        ("prequential `auto`", small, prequential, "auto", "implicit ALS", als, 20),
        ("prequential `auto`", small, prequential, "auto", "implicit cosine", cosine, None),
        ("`recommend`, `auto`", small, lists, "auto", "ALS", False, 2),
        ("`recommend`, `auto`", large, lists, "auto", "ALS", False, 8),
        ("`recommend`, `auto`", small, lists, "auto", "cosine", False, 2),
        ("`recommend`, `auto`", large, lists, "auto", "cosine", False, 2),
        ("`recommend_many`, `auto`", small, lists, "auto", "cosine", True, 2),
        ("`recommend_many`, `auto`", large, lists, "auto", "cosine", True, 2),
        ("prequential `isgd`", small, prequential, "isgd", "flurs", isgd, 100),
        ("prequential `bpr`", small, prequential, "bpr", "flurs", bpr, 100),
        ("prequential `item-knn`", small, prequential, "item-knn", "implicit cosine", plain_cosine, 10),
        ("... queried with the last 5, `item-knn`", small, prequential, "item-knn", "implicit cosine", cosine, 10),
        ("an epoch of `mf`, one core", small, epochs, one, 1),
        ("an epoch of `mf`, one core", large, epochs, one, 1),
        ("an epoch of `mf`, two cores", small, epochs, two, 1.7),
        ("an epoch of `mf`, two cores", large, epochs, two, 1.7),
        ("`learn_one`, `isgd`", small, learn_one),
        ("`learn_many` from a file, `isgd`", small, learn_file),
        ("`learn_many` from a file, `isgd`", large, learn_file),
        ("`recommend`, `isgd`", small, lists, "isgd", "ALS", False, 3),
        ("`recommend`, `isgd`", large, lists, "isgd", "ALS", False, 2),
        ("`recommend_many`, `isgd`", small, lists, "isgd", "ALS", True, 2),
        ("`recommend_many`, `isgd`", large, lists, "isgd", "ALS", True, 2),
    ]
    print("| Work | driftrec | Fastest peer | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for work, stream, measure, *arguments in comparisons:
        if re.search(only, f"{work}, {stream.name}"):
            measure(f"{work}, {stream.name}", stream, *arguments)
