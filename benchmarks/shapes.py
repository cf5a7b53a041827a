"""Every model and call on streams of odd shapes, to find whatever stands out."""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

import driftrec

EVENTS = 1_000_000


def shapes(events=EVENTS):
    def table(users, items):
        return pl.DataFrame({"user": users, "item": items}).cast(pl.String)

    random, rows = np.random.default_rng(7), np.arange(events)
    users, items = random.integers(events // 20, size=events), (events // 50) ** random.random(events) // 1
    usual = table(users, items.astype(int))
    return {
        "small": usual[:5000],
        "usual": usual,
        "one user": table(np.ones(events, int), random.integers(events // 5, size=events)),
        "one item in every history": table(rows // 2, np.where(rows % 2, items, 1).astype(int)),
        "all ids new": table(rows, rows),
        "long ids": usual.select(pl.all().str.pad_start(200, "x")),
    }


def catalogue(table):
    listed = table["item"].unique(maintain_order=True)[:20_000]
    return listed.to_frame().with_columns(category=(pl.int_range(pl.len()) % 2000).cast(str))


def seconds(work, *arguments, **keywords):
    began = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - began


def timings(name, table):
    """Microseconds: for an event, a user or a call."""
    model, few = driftrec.Recommender(name), table.sample(9, seed=1).rows()
    listed = catalogue(table)["item"]
    model.set_items(catalogue(table))
    found = {"an event in `learn_many`": seconds(model.learn_many, table) / len(table)}
    calls = {
        "`recommend`": lambda user, item: model.recommend(user),
        "... for a history": lambda user, item: model.recommend(history=[item]),
        "... among five items": lambda user, item: model.recommend(user, include=listed[:5].to_list()),
        "... in a category of ten": lambda user, item: model.recommend(user, categories="7"),
        "... with a cap on categories": lambda user, item: model.recommend(user, max_category_share=0.3),
        "`similar`": lambda user, item: model.similar(item),
        "`explain`": model.explain,
        "`learn_one`": model.learn_one,
    }
    found |= {call: median(seconds(work, *pair) for pair in few) for call, work in calls.items()}
    users = model.users()[:200]
    found["a user in `recommend_many`"] = seconds(model.recommend_many, users) / len(users)
    with tempfile.TemporaryDirectory() as folder:
        found["`save`"], found["`load`"] = (seconds(work, Path(folder, "m")) for work in (model.save, driftrec.load))
    model.learn_one("guest", few[0][1])
    found["`merge_users`"] = seconds(model.merge_users, "guest", few[0][0])
    found["`delete_user`"] = seconds(model.delete_user, few[0][0])
    return {call: took * 1e6 for call, took in found.items()}


def measured(names=driftrec.models.MODELS):
    tables = shapes()
    for name in names:
        for events in (5000, 12_000):  # Compiles. A short log takes some paths of its own.
            timings(name, tables["usual"][:events])
        yield from ((name, shape, *each) for shape, table in tables.items() for each in timings(name, table).items())


def show(rows, unit):
    def figure(value):
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"

    print(f"| {unit} | `auto`: small | usual | its worst | The worst of any model |\n|---|--:|--:|---|---|")
    table = pl.DataFrame(list(rows), ["model", "shape", "call", "time"], orient="row")
    for calls in table.partition_by("call"):
        own = dict(calls.filter(model="auto").select("shape", "time").rows())
        slowest, (model, shape, call, worst) = max(own, key=own.get), calls.row(calls["time"].arg_max())
        other = "" if model == "auto" else f"{figure(worst)}, `{model}`, {shape}"
        cells = call, figure(own["small"]), figure(own["usual"]), f"{figure(own[slowest])}, {slowest}", other
        print(f"| {' | '.join(cells)} |")
    print()


def run():
    show(measured(), "µs")
