"""The metrics against scikit-learn's and against their definitions, on the lists that were given."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from driftrec import evaluate

pytestmark = pytest.mark.xdist_group("markov")
CUTOFFS = [10, 1, 4]


@pytest.fixture(scope="module", params=["prequential", "holdout"])
def report(request, shop):
    return evaluate(shop.events, "markov", CUTOFFS, protocol=request.param, exposure=True)


def lists_in(ranks):
    return (
        ranks.group_by("list", maintain_order=True)
        .agg("item", pl.col("listed").first())
        .select("item", "listed")
        .rows()
    )


def by_scikit_learn(lists, n):
    columns = {item: k for k, item in enumerate({item for relevant, listed in lists for item in relevant + listed})}
    truth, scores = np.zeros((2, len(lists), len(columns)))
    for row, (relevant, listed) in enumerate(lists):
        assert len(listed) == 10
        truth[row, [columns[item] for item in relevant]] = 1
        scores[row, [columns[item] for item in listed[:n]]] = np.arange(n, 0, -1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, scores > 0, average="samples")
    firsts = (
        next((k for k, item in enumerate(listed[:n], 1) if item in relevant), math.inf) for relevant, listed in lists
    )
    mrr = np.mean([1 / first for first in firsts])
    return {
        "recall": recall,
        "precision": precision,
        "f1": f1,
        "mrr": mrr,
        "ndcg": metrics.ndcg_score(truth, scores, k=n),
    }


def by_definition(lists, n, events):
    users = dict(events.group_by("item").agg(pl.col("user").n_unique()).rows())
    listed = [item for _, items in lists for item in items[:n]]
    counts = np.array([Counter(listed)[item] for item in users])
    return {
        "coverage": len(set(listed)) / len(users),
        "novelty": np.mean([-math.log2(users[item] / events["user"].n_unique()) for item in listed]),
        "gini": np.abs(counts[:, None] - counts).mean() / 2 / counts.mean(),
    }


def test_the_table(report, shop):
    assert report.table().select("model", "n").rows() == [(name, n) for name in ("markov", "popular") for n in CUTOFFS]
    for row in report.table().iter_rows(named=True):
        lists = lists_in(report.ranks().filter(model=row["model"]))
        expected = by_scikit_learn(lists, row["n"]) | by_definition(lists, row["n"], shop.events)
        assert {metric: row[metric] for metric in expected} == pytest.approx(expected, rel=1e-9)
    assert report.models[0].ndcg == report.table()["ndcg"][0]


def test_one_pass_gives_what_several_would(report, shop):
    for n in CUTOFFS:
        alone = evaluate(shop.events, "markov", n, protocol=report.protocol).table().drop("events_per_second")
        assert alone.equals(report.table().filter(n=n).select(alone.columns))


def test_splits_go_by_what_was_known_at_the_time(shop):
    events = shop.events.select("user", "item", time=1_700_000_000 + pl.int_range(pl.len()))
    report = evaluate(events, "markov", CUTOFFS, exposure=True)
    counts = events.select(
        pl.col("time").cast(float),
        history=pl.int_range(pl.len()).over("user"),
        popularity=pl.int_range(pl.len()).over("item"),
    )
    ranks = report.ranks().filter(model="markov").join(counts, "time", maintain_order="left")
    splits = report.splits().filter(model="markov", n=4)
    assert splits.group_by("by").agg(pl.col("scored").sum())["scored"].to_list() == [report.scored] * 2
    for row in splits.iter_rows(named=True):
        ends = [math.inf if end == "" else int(end) for end in row["group"].replace("+", " to ").split(" to ")]
        lists = lists_in(ranks.filter(pl.col(row["by"]).is_between(ends[0], ends[-1])))
        expected = {"scored": len(lists)} | by_scikit_learn(lists, 4) | by_definition(lists, 4, events)
        assert {metric: row[metric] for metric in expected} == pytest.approx(expected, rel=1e-9)


def test_a_list_longer_than_the_catalogue_costs_nothing(shop):
    report = evaluate(shop.events, "markov", 10**12)
    assert report.best.recall == 1 - report.new_items / report.scored
