"""How sure a result is. Events are not independent, so nothing here treats a whole run's as if they were."""

import functools
import math
from collections.abc import Sequence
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
    """Resamples of the users. Every model and metric gets the same ones."""

    def __init__(self, users: Array, weights: Array, seed: int) -> None:
        from scipy.special import stdtrit

        present = np.random.default_rng(seed % 2**64).permutation(np.flatnonzero(np.bincount(users)))
        groups = np.zeros(users.max() + 1, np.int64)
        groups[present] = np.arange(len(present)) % MOST_GROUPS
        self.groups, self.resamples = groups[users], _resamples(min(len(present), MOST_GROUPS), seed)
        self.totals = self._sums(weights)
        # With few users, plain percentiles are too narrow. These are widened as Student's t widens the normal.
        freedom = max(min(len(present), MOST_GROUPS) - 1, 1)
        self.tail = NormalDist().cdf(math.sqrt(1 + 1 / freedom) * stdtrit(freedom, LEVEL / 2))

    def _sums(self, values: Array) -> Array:
        return np.asarray(np.einsum("rg,g->r", self.resamples, np.bincount(self.groups, values)))

    def interval(self, credits: Array) -> tuple[float, float]:
        low, high = np.quantile(self._sums(credits) / self.totals, [self.tail, 1 - self.tail])
        return float(low), float(high)


@dataclass(frozen=True)
class Comparison:
    """One model's metric less another's, on the same questions."""

    difference: float
    low: float
    high: float
    p_value: float
    different: bool


def compare(gains: Array, weights: Array, clusterings: Sequence[Array]) -> Comparison:
    """A paired test of the differences in credit.

    The variance is the sum of those from each way of clustering the questions: by user, by item and by period.
    By user alone it is too small, because a model's luck with one item is shared by all who choose that item.
    """
    total = float(weights.sum())
    difference = float(gains.sum()) / total
    residuals = gains - difference * weights
    clustered = sum(np.square(np.bincount(clusters, residuals)).sum() for clusters in clusterings)
    # The floor and the correction for continuity are McNemar's, for runs too small to show their own variance.
    error = math.sqrt(max(clustered, np.square(gains).sum())) / total
    correction = float(np.abs(gains).max()) / total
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


def window_sums(values: Array, ends: Array, window: int) -> Array:
    """Of the `window` values before each end, or of as many as there are."""
    running = np.concatenate([[0], np.cumsum(values)])
    return np.asarray(running[ends] - running[np.maximum(ends - window, 0)])


def signed_mcnemar(hits: Array, other_hits: Array, ends: Array, window: int) -> Array:
    """Positive where the first model is ahead."""
    won, lost = window_sums(hits & ~other_hits, ends, window), window_sums(~hits & other_hits, ends, window)
    return np.asarray((won - lost) * np.abs(won - lost) / np.maximum(won + lost, 1))
