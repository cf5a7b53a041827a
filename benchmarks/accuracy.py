"""Recall@10 of `auto`: over seeds, with ties shuffled, with each part turned off, and with repeats."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

import driftrec
from driftrec.models import MODELS, Auto


def recall(events, model="auto", **options):
    return driftrec.evaluate(events, [model], **options).models[0].recall


def table(heading, logs, rows, digits=3):
    """`rows` maps each name to a function of a log. Kernels free the GIL, so threads run them side by side."""
    print(f"| {heading} | {' | '.join(logs)} |\n|---|{'--:|' * len(logs)}")
    with ThreadPoolExecutor(2) as pool:
        for name, measure in rows.items():
            cells = ("" if value is None else f"{value:.{digits}f}" for value in pool.map(measure, logs.values()))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print()


def ties(logs):
    rows = {f"`{name}`": lambda log, name=name: recall(log, name, shuffle_ties=True) for name in sorted(MODELS)}
    table("Ties shuffled", logs, rows)


def seeds(logs):
    table("`auto`", logs, {f"seed {seed}": lambda log, seed=seed: recall(log, seed=seed) for seed in (1, 2, 3)}, 4)


def _without(change):
    class Ablated(Auto, frozen=True, kw_only=True):
        def build(self, store, seed):
            learner = super().build(store, seed)
            change(learner.sources, learner.blend)
            return learner

    return lambda log: recall(log, Ablated())


def _no_rows(sources, blend):
    sources.near_rows = sources.next_rows = 0


def _no_next_rows(sources, blend):
    sources.next_rows = 0


def _no_second_step(sources, blend):
    sources.second_steps = 0


def _no_sequence(sources, blend):
    sources.sequence.causes.rate = sources.sequence.effects.rate = 0.0


def _no_kinship(sources, blend):
    sources.kinship.causes.rate = 0.0


def _no_network(sources, blend):
    blend.outer[:] = 0


def _no_learning(sources, blend):
    blend.outer[:] = blend.gate_rate = 0.0


def ablation(logs):
    rows = {
        "nothing": recall,
        "all successor rows": _without(_no_rows),
        "the `next` rows": _without(_no_next_rows),
        "the second step": _without(_no_second_step),
        "the sequence embedding": _without(_no_sequence),
        "the kinship embedding": _without(_no_kinship),
        "the blend's network": _without(_no_network),
        "the blend's learning": _without(_no_learning),
        "times and sessions": lambda log: recall(log.select("user", "item")),
        "times alone": lambda log: recall(log.drop("time")) if "session" in log.columns else None,
        "sessions alone": lambda log: recall(log.drop("session")) if "session" in log.columns else None,
    }
    table("`auto` without", logs | {"simulated": driftrec.simulate_shop().events}, rows, 4)


def _own_items(log, order):
    """Recall with repeats of listing the user's own items, in an order."""
    histories, hits = defaultdict(Counter), []
    for k, (user, item) in enumerate(log.select("user", "item").iter_rows()):
        counts = histories[user]  # least recent first
        if k >= len(log) // 5 and counts:
            hits.append(item in order(counts)[:10])
        counts[item] = counts.pop(item, 0) + 1
    return np.mean(hits)


def repeats(logs):
    rows = {
        "`auto`": lambda log: recall(log, repeats=True),
        "`markov`": lambda log: recall(log, "markov", repeats=True),
        "the user's most recent": lambda log: _own_items(log, lambda counts: list(reversed(counts))),
        "the user's most frequent": lambda log: _own_items(log, lambda c: sorted(c, key=c.get)[::-1]),
    }
    table("With `--repeats`", {name: logs[name] for name in ("yoochoose", "online-retail") if name in logs}, rows)


def _first_clicks(shop, columns):
    """Recall on the first click of each new item, when the catalogue lists items as they are released."""
    recommender, hits, learned, listed = driftrec.Recommender(), [], 0, 0
    firsts = shop.events.with_row_index().filter(pl.col("item").is_first_distinct())
    for row in firsts.filter(pl.col("index") > len(shop.events) // 5).iter_rows(named=True):
        if (released := shop.items["released"].search_sorted(row["time"], "right")) > listed:
            recommender.set_items(shop.items[listed:released, columns])
        recommender.learn_many(shop.events[learned : row["index"]])
        learned, listed = row["index"], max(listed, released)
        if recommender.history(row["user"]):
            hits.append(row["item"] in [found.item for found in recommender.recommend(row["user"])])
    return np.mean(hits)


def shop(logs):
    shops = {f"shop {seed}": driftrec.simulate_shop(seed=seed) for seed in range(3)}
    rows = {
        "events alone, all types alike": lambda shop: recall(shop.events.drop("event")),
        "with the types' weights": lambda shop: recall(shop.events),
        "and the catalogue": lambda shop: recall(shop.events, items=shop.items),
        "first clicks of new items, listed by id alone": lambda shop: _first_clicks(shop, ["item"]),
        "first clicks, listed with categories": lambda shop: _first_clicks(shop, ["item", "category"]),
    }
    table("`auto` on simulated shops", shops, rows, 4)


PARTS = {part.__name__: part for part in (seeds, ties, ablation, repeats, shop)}
