"""How sure a result is. Events are not independent, so nothing here treats a whole run's as if they were."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from driftrec.compiled import Array

LEVEL = 0.05  # the chance of a false call
RESAMPLES = 1000
MOST_GROUPS = 1000  # More users than this are dealt at random into so many groups, which are resampled whole.
PERIODS = 20
MCNEMAR_CRITICAL = NormalDist().inv_cdf(1 - 0.01 / 2) ** 2  # chi-squared at 1%, with one degree of freedom


@functools.lru_cache(maxsize=2)
def _resamples(groups: int, seed: int) -> Array:
    """How often each group is drawn, in each resample."""
    draws = np.random.default_rng(seed % 2**64).integers(groups, size=(RESAMPLES, groups))
    cells = draws + groups * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)


class Bootstrap:
    """Resamples of the users who are `present`. Every model and metric gets the same ones."""

    def __init__(self, present: Array, seed: int) -> None:
        from scipy.special import stdtrit

        users = np.random.default_rng(seed % 2**64).permutation(np.flatnonzero(present))
        self.groups, self.count = np.zeros(len(present), np.int16), min(len(users), MOST_GROUPS)
        self.groups[users] = np.arange(len(users)) % MOST_GROUPS
        self.resamples = _resamples(self.count, seed)
        # With few users, plain percentiles are too narrow. These are widened as Student's t widens the normal.
        freedom = max(self.count - 1, 1)
        self.tail = NormalDist().cdf(math.sqrt(1 + 1 / freedom) * stdtrit(freedom, LEVEL / 2))

    def sums(self, blocks: Iterable[tuple[Array, Array]]) -> Array:
        """The total in each resample, of blocks of users and their values."""
        by_group = sum(np.bincount(self.groups[users], values, self.count) for users, values in blocks)
        return np.asarray(np.einsum("rg,g->r", self.resamples, by_group))

    def interval(self, credits: Array, weights: Array) -> tuple[float, float]:
        """Of the ratio of two `sums`."""
        low, high = np.quantile(credits / weights, [self.tail, 1 - self.tail])
        return float(low), float(high)


@dataclass(frozen=True)
class Comparison:
    """One model's metric less another's, on the same questions."""

    difference: float
    low: float
    high: float
    p_value: float
    different: bool


def compare(blocks: Iterable[tuple[Array, Array, Sequence[Array]]], sizes: Sequence[int]) -> Comparison:
    """A paired test. A block has its questions' differences in credit, their weights, and their cluster in each
    clustering; `sizes` has the number of clusters in each.

    The variance is the sum of those from each way of clustering the questions: by user, by item and by period.
    By user alone it is too small, because a model's luck with one item is shared by all who choose that item.
    """
    sums = [np.zeros((2, size)) for size in sizes]
    squares = largest = 0.0
    for gains, weights, clusterings in blocks:
        squares, largest = squares + float(np.square(gains).sum()), max(largest, float(np.abs(gains).max()))
        for both, clusters in zip(sums, clusterings, strict=True):
            both += [np.bincount(clusters, values, both.shape[1]) for values in (gains, weights)]
    gain, total = sums[0].sum(axis=1).tolist()
    difference = gain / total
    clustered = sum(np.square(gains - difference * weights).sum() for gains, weights in sums)
    # The floor and the correction for continuity are McNemar's, for runs too small to show their own variance.
    error, correction = math.sqrt(max(clustered, squares)) / total, largest / total
    p_value = 2 * NormalDist().cdf(-max(abs(difference) - correction, 0) / error) if error else 1.0
    margin = NormalDist().inv_cdf(1 - LEVEL / 2) * error + correction
    return Comparison(difference, difference - margin, difference + margin, p_value, p_value < LEVEL)


def holm(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """The p-values, raised so that the level holds for all of the tests together."""
    adjusted, highest = list(comparisons), 0.0
    for done, k in enumerate(sorted(range(len(comparisons)), key=lambda k: comparisons[k].p_value)):
        highest = max(highest, min((len(comparisons) - done) * comparisons[k].p_value, 1.0))
        adjusted[k] = replace(comparisons[k], p_value=highest, different=highest < LEVEL)
    return adjusted


def window_sums(marks: Array, ends: Array, window: int) -> Array:
    """How many are set of the `window` marks before each end, or of as many as there are."""
    return np.array([np.count_nonzero(marks[max(end - window, 0) : end]) for end in ends.tolist()])


def signed_mcnemar(hits: Array, other_hits: Array, ends: Array, window: int) -> Array:
    """Positive where the first model is ahead."""
    won, lost = window_sums(hits & ~other_hits, ends, window), window_sums(~hits & other_hits, ends, window)
    return np.asarray((won - lost) * np.abs(won - lost) / np.maximum(won + lost, 1))
