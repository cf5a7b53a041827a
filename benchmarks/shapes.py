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
        "one user": table(np.zeros(events, int), random.integers(events // 5, size=events)),
        "one item in every history": table(rows // 2, np.where(rows % 2, items, 1).astype(int)),
        "all ids new": table(rows, rows),
        "long ids": usual.select(pl.all().str.pad_start(200, "x")),
    }


def _seconds(work, *arguments, **keywords):
    began = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - began


def timings(name, table):
    """Microseconds: for an event, a user or a call."""
    model, few = driftrec.Recommender(name), table.sample(9, seed=1).rows()
    listed = table["item"].unique(maintain_order=True)[:20_000]
    model.set_items(listed.to_frame().with_columns(category=(pl.int_range(pl.len()) % 2000).cast(str)))
    found = {"an event in `learn_many`": _seconds(model.learn_many, table) / len(table)}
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
    found |= {call: median(_seconds(work, *pair) for pair in few) for call, work in calls.items()}
    users = model.users()[:200]
    found["a user in `recommend_many`"] = _seconds(model.recommend_many, users) / len(users)
    with tempfile.TemporaryDirectory() as folder:
        found["`save`"], found["`load`"] = (_seconds(work, Path(folder, "m")) for work in (model.save, driftrec.load))
    model.learn_one("guest", few[0][1])
    found["`merge_users`"] = _seconds(model.merge_users, "guest", few[0][0])
    found["`delete_user`"] = _seconds(model.delete_user, few[0][0])
    return {call: seconds * 1e6 for call, seconds in found.items()}


def measured(names=driftrec.models.MODELS):
    rows, tables = [], shapes()
    for name in names:
        timings(name, tables["usual"][:12_000])  # compiles
        rows += [(name, shape, *each) for shape, table in tables.items() for each in timings(name, table).items()]
    return pl.DataFrame(rows, ["model", "shape", "call", "us"], orient="row")


def show(table):
    print("| µs | `auto`: small | usual | its worst | The worst of any model |\n|---|--:|--:|---|---|")
    for (call,), rows in (
        table.sort("us", descending=True, maintain_order=True).partition_by("call", as_dict=True).items()
    ):
        own, worst = rows.filter(model="auto"), rows.row(0, named=True)
        small, usual = (own.filter(shape=shape)["us"][0] for shape in ("small", "usual"))
        cells = f"{own['us'][0]:,.0f}, {own['shape'][0]} | {worst['us']:,.0f}, `{worst['model']}`, {worst['shape']}"
        print(f"| {call} | {small:,.0f} | {usual:,.0f} | {cells} |")
    print()


def run():
    show(measured())
