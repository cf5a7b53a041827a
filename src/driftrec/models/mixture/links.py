"""Turns evidence into one table of links, by weights that are fitted to held-out moves.

A move from i to j has a probability in proportion to emphasis(j) * (1 + lift(i, j)). The logarithm of emphasis
is linear in the item's popularity at several ages, and that of lift in the pair's features.
"""

from dataclasses import dataclass

import numpy as np

from driftrec.compiled import Array
from driftrec.models.mixture.evidence import Evidence
from driftrec.models.mixture.table import Table, rounded

# Where a fit starts, and what it is pulled toward while it has few moves to go by.
USUAL_POPULARITY = (0.1, 0.6, 0.1, 0.0)
USUAL_LIFT = (3.0, 2.5, 0.3, 0.5, 0.0, 0.0, 0.3, 0.2, 3.5, 1.4, -1.0, 0.0, 0.0, -0.8, -0.6, -0.3, -0.3)
PULL = 4.0  # in moves
MOST_SOURCES = 3000  # whose moves a fit reads
ROWS_AT_ONCE = 4096


def _exp(logs: Array) -> Array:
    return np.asarray(np.exp(np.clip(logs, -20, 20)))


@dataclass(frozen=True)
class Weights:
    popularity: Array
    lift: Array

    @classmethod
    def fitted(cls, evidence: Evidence, sources: Array, targets: Array, random: np.random.Generator) -> "Weights":
        """Those under which the moves from `sources` to `targets` are likeliest."""
        from scipy.optimize import minimize

        usual = cls(np.array(USUAL_POPULARITY), np.array(USUAL_LIFT))
        rows = np.sort(random.permutation(np.unique(sources))[:MOST_SOURCES])
        if not len(rows):
            return usual
        read = np.isin(sources, rows)
        likelihood = _Likelihood(evidence, rows, sources[read], targets[read], usual)
        start = np.zeros(len(USUAL_POPULARITY) + len(USUAL_LIFT))
        found = minimize(likelihood.loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 50, "ftol": 1e-6})
        return likelihood.weights(found.x)

    def emphasis(self, evidence: Evidence) -> Array:
        return _exp(evidence.popularity @ self.popularity)

    def table(self, evidence: Evidence) -> Table:
        """Each item keeps the links that add most to the odds of their targets."""
        size, emphasis = evidence.log.size, self.emphasis(evidence)
        items, lifts = np.zeros((size, evidence.width), np.int32), np.zeros((size, evidence.width))
        for start in range(0, len(evidence.known), ROWS_AT_ONCE):
            sources, targets, features = evidence.candidates(evidence.known[start : start + ROWS_AT_ONCE])
            lift = _exp(features @ self.lift.astype(np.float32))
            order = np.lexsort((-lift * emphasis[targets], sources))
            places = np.arange(len(order)) - np.searchsorted(sources, sources)
            kept, places = order[places < evidence.width], places[places < evidence.width]
            items[sources[kept], places], lifts[sources[kept], places] = targets[kept], lift[kept]
        return Table.of_rows(np.ones(size), items, rounded(lifts, 8))


class _Likelihood:
    """Of moves, as a function of a step from the usual weights. Features are whitened, for the optimiser's sake."""

    def __init__(self, evidence: Evidence, rows: Array, sources: Array, targets: Array, usual: Weights) -> None:
        size, self.usual, self.count = evidence.log.size, usual, len(sources)
        self.popularity, self.known = evidence.popularity, evidence.log.audiences > 0
        self.sources, self.targets, self.features = evidence.candidates(rows)
        squares, rotation = np.linalg.eigh(self.features.T.astype(float) @ self.features / max(len(self.sources), 1))
        self.whitening = rotation / np.sqrt(squares + 0.05)
        self.leaving, self.arriving = np.bincount(sources, minlength=size), np.bincount(targets, minlength=size)
        moves, pairs = np.sort(sources.astype(np.int64) * size + targets), self.sources * size + self.targets
        taken = np.searchsorted(moves, pairs, "right") - np.searchsorted(moves, pairs)
        self.taken_at = np.flatnonzero(taken)
        self.taken = taken[self.taken_at]

    def weights(self, step: Array) -> Weights:
        popularity, lift = np.split(step, [len(USUAL_POPULARITY)])
        return Weights(self.usual.popularity + popularity, self.usual.lift + self.whitening @ lift)

    def loss(self, step: Array) -> tuple[float, Array]:
        """Minus the mean log likelihood, with the pull toward the usual weights; and its gradient."""
        weights, size = self.weights(step), len(self.known)
        logs = self.popularity @ weights.popularity
        emphasis, lift = _exp(logs) * self.known, _exp(self.features @ weights.lift.astype(np.float32))
        linked, lifted = emphasis[self.targets] * lift, lift[self.taken_at].astype(float)
        totals = emphasis.sum() - emphasis + np.bincount(self.sources, linked, size) + 1e-30
        likelihood = self.arriving @ logs + self.taken @ np.log1p(lifted) - self.leaving @ np.log(totals)
        rates = self.leaving / totals
        expected = rates[self.sources] * linked
        by_item = self.arriving - emphasis * (rates.sum() - rates) - np.bincount(self.targets, expected, size)
        expected[self.taken_at] -= self.taken * lifted / (1 + lifted)
        slope = np.concatenate(
            [by_item @ self.popularity, -expected.astype(np.float32) @ self.features @ self.whitening]
        )
        return float(PULL * step @ step / 2 - likelihood) / self.count, (PULL * step - slope) / self.count
