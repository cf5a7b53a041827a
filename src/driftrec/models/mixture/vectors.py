"""A vector for each item, from the company that it keeps in sequences."""

import numpy as np

from driftrec.compiled import Array, kernel
from driftrec.compiled.lanes import LANES, load, multiply_add, padded, store
from driftrec.compiled.vectors import add_scaled, clear, dot
from driftrec.compiled.words import prefetch
from driftrec.models.mixture.sequences import Sequences

RANK = 64
ITEMS_PER_RANK = 8  # A rank near the number of items would remember single pairs.
FADING = 0.8  # the weight of a neighbour against one that is an event closer
ITERATIONS = 6
AHEAD = 8  # events


class Company:
    """`basis` has the leading eigenvectors of the matrix of co-occurrence, normalised by audience.

    An event's context is the direction of its neighbours in that basis, and an item's `sums` add up the contexts
    of its users. So any user's part of an item's vector can be taken out again.
    """

    def __init__(self, log: Sequences, random: np.random.Generator) -> None:
        self.log = log
        self.scales = (1 / np.sqrt(log.audiences + 2, dtype=np.float32))[:, None]
        self.longest = int(np.unique(log.users, return_counts=True)[1].max(initial=1))
        self.rank = int(np.clip(np.count_nonzero(log.audiences) // ITEMS_PER_RANK, 1, RANK))
        self.basis = self._eigenvectors(random)
        self.contexts = np.zeros((len(log), padded(self.rank)), np.int8)
        self.sums = self._spread(self.basis, self.contexts)

    def directions(self, rank: int) -> Array:
        """Unit vectors, from the leading coordinates."""
        return unit(self.sums[:, :rank])

    def _spread(self, vectors: Array, contexts: Array) -> Array:
        scaled = np.pad((vectors * self.scales).astype(np.float32), ((0, 0), (0, -vectors.shape[1] % LANES)))
        sums, work = np.zeros_like(scaled), np.zeros((self.longest + 1, scaled.shape[1]), np.float32)
        _add_contexts(self.log.users, self.log.items, self.log.firsts, scaled, work, sums, contexts)
        return sums

    def _times(self, vectors: Array) -> Array:
        return np.asarray(self._spread(vectors, np.zeros((0, 0), np.int8))[:, : vectors.shape[1]] * self.scales)

    def _eigenvectors(self, random: np.random.Generator) -> Array:
        """By subspace iteration. The first says only how popular an item is, and is left out."""
        space = random.normal(size=(self.log.size, self.rank + LANES)).astype(np.float32)
        for _ in range(ITERATIONS):
            space = _orthonormal(self._times(self._times(space) + space))
        _, rotation = np.linalg.eigh(space.T @ self._times(space))
        return np.asarray(space @ rotation[:, ::-1][:, 1 : self.rank + 1])


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20))


def _orthonormal(space: Array) -> Array:
    """Several times as fast as QR on a tall matrix."""
    squares, rotation = np.linalg.eigh(space.T.astype(np.float64) @ space)
    return np.asarray(space @ (rotation / np.sqrt(np.maximum(squares, 1e-12 * squares[-1] + 1e-30))), np.float32)


@kernel
def _add_contexts(
    users: Array, items: Array, firsts: Array, vectors: Array, work: Array, sums: Array, contexts: Array
) -> None:
    """Add each first event's context to its item's sum. If `contexts` has rows, they are kept, at one length."""
    start, running = 0, work[len(work) - 1]
    for stop in range(1, len(users) + 1):
        if stop == len(users) or users[stop] != users[start]:
            clear(running)
            for at in range(start, stop):
                prefetch(vectors, items[min(at + AHEAD, len(items) - 1)])
                prefetch(sums, items[min(at + AHEAD, len(items) - 1)])
                clear(work[at - start])
                _pass(running, work[at - start], vectors[items[at]], firsts[at])
            clear(running)
            for at in range(stop - 1, start - 1, -1):
                context = work[at - start]
                _pass(running, context, vectors[items[at]], firsts[at])
                if firsts[at]:
                    if len(contexts):
                        _keep(context, contexts[at])
                    add_scaled(sums[items[at]], 1.0, context)
            start = stop


@kernel
def _pass(running: Array, context: Array, vector: Array, counts: bool) -> None:
    for f in range(0, len(running), LANES):
        store(context, f, load(context, f) + load(running, f))
        # The tiny term keeps a long run of repeats from fading into subnormal numbers, which are slow.
        store(running, f, multiply_add(FADING, load(running, f), load(vector, f) * int(counts) + 1e-18))


@kernel
def _keep(context: Array, kept: Array) -> None:
    length = dot(context, context) ** 0.5
    for f in range(0, len(context), LANES):
        store(kept, f, load(context, f) * (126 / length if length > 1e-12 else 0.0))
        store(context, f, load(kept, f))
