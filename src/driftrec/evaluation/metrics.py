"""Measures of lists: how right they were, and how they spread attention over the items."""

import math

import numpy as np

from driftrec.compiled import Array
from driftrec.errors import SettingError, quoted, suggestion

ACCURACY = ("recall", "precision", "f1", "mrr", "ndcg")
EXPOSURE = ("coverage", "novelty", "gini")
LABELS = {"f1": "F1", "mrr": "MRR", "ndcg": "NDCG", "gini": "Gini"}


def metric_of(name: str) -> str:
    if (metric := str(name).lower()) not in ACCURACY:
        raise SettingError(f"Models are not compared by {quoted(name)}. {suggestion(metric, ACCURACY)}")
    return metric


def hits_of(ranks: Array, n: int) -> Array:
    return (ranks > 0) & (ranks <= n)


class Marking:
    """Questions, each with one relevant item, and the lists that they belong to, which are numbered in order.

    A metric is a mean over lists. It is split here into a credit for each question, so that any resampling can
    add them up again: the metric is the sum of the credits over the sum of the weights.
    """

    def __init__(self, lists: Array) -> None:
        opens = np.diff(lists, prepend=-1) != 0
        self.firsts, self.lists = np.flatnonzero(opens), np.cumsum(opens) - 1
        self.relevant = np.diff(self.firsts, append=len(lists))[self.lists]
        self.weights = 1 / self.relevant

    def credits(self, ranks: Array, n: int, metric: str) -> Array:
        hits = hits_of(ranks, n)
        credits: Array
        match metric:
            case "recall":
                credits = hits * self.weights
            case "precision":
                credits = hits / n
            case "f1":
                credits = 2 * hits / (n + self.relevant)
            case "mrr":
                places = np.where(hits, ranks, np.inf)
                credits = (places == np.minimum.reduceat(places, self.firsts)[self.lists]) / places
            case _:
                ideal = np.cumsum(1 / np.log2(np.arange(self.relevant.max()) + 2))
                credits = hits / np.log2(np.maximum(ranks, 1) + 1.0) / ideal[np.minimum(self.relevant, n) - 1]
        return credits


def exposure(counts: Array, surprise: Array, catalogue: int) -> dict[str, float]:
    """From how often each item was listed, and its surprise in bits."""
    listed, total = np.sort(counts[counts > 0]), counts.sum()
    if not total:
        return dict.fromkeys(EXPOSURE, 0.0)
    size = max(catalogue, len(listed))
    places = np.arange(size - len(listed), size) + 1.0  # Items that were never listed come first.
    gini = (2 * places - size - 1) @ listed / (size * total)
    return {"coverage": len(listed) / size, "novelty": math.fsum(counts * surprise) / int(total), "gini": float(gini)}
