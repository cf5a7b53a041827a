"""Each comparison runs driftrec and its peers in turns, in one process, and keeps each one's best time."""

import functools
import re
import tempfile
import time
from pathlib import Path

import driftrec
from benchmarks import peers, streams

ROUNDS = 5
LISTED_USERS = 900


def best_times(works):
    best = dict.fromkeys(works, float("inf"))
    for _ in range(ROUNDS):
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


def prequential_isgd(name, table):
    """`evaluate` adds the popularity baseline, so the whole call is timed as well as the one model."""
    events, rates = driftrec.read_events(table), []

    def ours():
        rates.append(driftrec.evaluate(events, ["isgd"]).models[0].events_per_second)

    ours()
    times = best_times({"driftrec": ours, "flurs": peers.flurs_prequential(table)})
    whole = times.pop("driftrec")
    row(name, len(table), "events", len(table) / max(rates), times, 100)
    row("... the whole call, with `popular` too", len(table), "events", whole, times, None)


def learn_one(name, table):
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


def learn_file(name, table):
    """Both files hold a user and an item on each line, in the order to learn them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        table.select("user", "item").write_csv(path)
        theirs = {"Vowpal Wabbit": peers.vowpal_learn_file(table, Path(folder))}
        compare(name, len(table), "events", lambda: driftrec.Recommender("isgd").learn_many(path), theirs, 10)


def lists(name, table, model, target, many):
    recommender = driftrec.Recommender(model)
    recommender.learn_many(table)
    users = table["user"].unique(maintain_order=True)[:LISTED_USERS].to_list()
    peer = peers.Implicit(table)

    def singly():
        for user in users:
            recommender.recommend(user)

    ours = (lambda: recommender.recommend_many(users)) if many else singly
    theirs = (peer.als_recommend_many if many else peer.als_recommend)(len(users))
    compare(f"{name} ({table['item'].n_unique():,} items)", len(users), "lists", ours, {"implicit ALS": theirs}, target)


def run(found, only):
    small, large = streams.small(found), streams.large()
    comparisons = [
        ("prequential `isgd`", small, prequential_isgd),
        ("`learn_one`, `isgd`", small, learn_one),
        ("`learn_many` from a file, `isgd`", small, learn_file),
        ("`learn_many` from a file, `isgd`", large, learn_file),
        ("`recommend`, `isgd`", small, functools.partial(lists, model="isgd", target=3, many=False)),
        ("`recommend`, `isgd`", large, functools.partial(lists, model="isgd", target=2, many=False)),
        ("`recommend_many`, `isgd`", small, functools.partial(lists, model="isgd", target=2, many=True)),
        ("`recommend_many`, `isgd`", large, functools.partial(lists, model="isgd", target=2, many=True)),
    ]
    print("| Work | driftrec | Fastest peer | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for work, (stream, table), measure in comparisons:
        if re.search(only, f"{work}, {stream}"):
            measure(f"{work}, {stream}", table)
