"""Stochastic gradient descent over a batch of ratings, on every core."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from driftrec.compiled import Array, State, kernel
from driftrec.compiled.machine import cores
from driftrec.compiled.random import hashed_below
from driftrec.compiled.words import prefetch, scramble
from driftrec.models.factors.steps import Steps
from driftrec.models.factors.vectors import Vectors

BLOCK = 16_000  # ratings, at least; fewer are not worth a thread
MOST_PARTS = 16
RUN_BITS = 5  # Slots are dealt in runs, or a core that fetches ahead would take vectors from under another.
AHEAD = 12  # ratings whose vectors are on their way from memory
CACHED = 4000  # vectors; fewer stay in the processor's cache
WARMING = 5  # epochs. Vectors start near zero, where the error falls slowly, so the stopping rule waits.


class Epochs(State):
    """Users and items are each dealt into `parts`, which cuts the ratings into blocks.

    The blocks of one diagonal share no user and no item, so threads take them side by side without locks. The
    cuts depend on the data alone, and so does the result. Gemulla, Nijkamp, Haas and Sismanis, 2011.
    """

    def __init__(
        self, vectors: Vectors, steps: Steps, negatives: int, users: Array, items: Array, targets: Array
    ) -> None:
        self.vectors, self.steps, self.negatives = vectors, steps, negatives
        self.parts = 1 << int(math.log2(np.clip(math.isqrt(len(users) // BLOCK), 1, MOST_PARTS)))
        self.ratings = np.empty((len(users), 3), np.int32)  # user, item, and the bits of the target
        self.targets = self.ratings.view(np.float32)
        self.starts = np.zeros(self.parts**2 + 1, np.int64)
        self.errors = np.zeros(self.parts**2)
        roster = np.flatnonzero(np.bincount(items))
        parts = roster >> RUN_BITS & self.parts - 1
        self.choices = roster[np.argsort(parts, kind="stable")]  # the items, part by part
        self.first_choices = np.concatenate([[0], np.bincount(parts, minlength=self.parts).cumsum()])
        self.threads = min(cores(), self.parts)
        # With each diagonal, the items' vectors have to come from another core's cache.
        self.fetches = self.threads > 1 or vectors.store.users.rows.size + len(roster) > CACHED
        self.given = users, items, targets

    def start(self) -> None:
        self._deal(*self.given)
        del self.given

    @kernel
    def _block_of(self, user: int, item: int) -> int:
        return int((user >> RUN_BITS & self.parts - 1) * self.parts + (item >> RUN_BITS & self.parts - 1))

    @kernel
    def _deal(self, users: Array, items: Array, targets: Array) -> None:
        vectors = self.vectors
        for k in range(len(users)):
            vectors.welcome_user(users[k])
            vectors.welcome_item(items[k])
            self.starts[self._block_of(users[k], items[k])] += 1
        for block in range(self.parts**2):
            self.starts[block + 1] += self.starts[block]
        for k in range(len(users)):
            block = self._block_of(users[k], items[k])
            at = self.starts[block] = self.starts[block] - 1
            self.ratings[at, 0], self.ratings[at, 1], self.targets[at, 2] = users[k], items[k], targets[k]

    def run(self, most: int, tolerance: float) -> None:
        """Stop after `most` epochs, or after one that lowers the squared error by less than a share `tolerance`."""
        threads, last = self.threads, math.inf
        with ThreadPoolExecutor(threads) as pool:
            for epoch in range(most):
                for shift in range(self.parts):
                    key = self.vectors.random.bits()
                    others = [pool.submit(self._diagonal, shift, k, threads, key) for k in range(1, threads)]
                    self._diagonal(shift, 0, threads, key)
                    for other in others:
                        other.result()
                if tolerance and epoch >= WARMING and self.errors.sum() > last * (1 - tolerance):
                    break
                last = self.errors.sum()

    @kernel
    def _diagonal(self, shift: int, first: int, stride: int, key: int) -> None:
        for part in range(first, self.parts, stride):
            block = part * self.parts + (part + shift) % self.parts
            block_key = scramble(key * MOST_PARTS + part) >> 2
            self._shuffle(self.starts[block], self.starts[block + 1], block_key)
            self.errors[block] = self._descend(block, block_key + (1 << 32))

    @kernel
    def _shuffle(self, start: int, stop: int, key: int) -> None:
        ratings = self.ratings
        for k in range(start + 1, stop):
            other = start + hashed_below(key + k, k - start + 1)
            for f in range(3):
                ratings[k, f], ratings[other, f] = ratings[other, f], ratings[k, f]

    @kernel
    def _descend(self, block: int, key: int) -> float:
        """Negatives come from the block's own part of the items."""
        vectors, ratings, squares = self.vectors, self.ratings, 0.0
        part, stop = block % self.parts, self.starts[block + 1]
        choices = self.choices[self.first_choices[part] : self.first_choices[part + 1]]
        fetch_until = stop - AHEAD if self.fetches else 0
        for k in range(self.starts[block], stop):
            if k < fetch_until:
                prefetch(vectors.users, ratings[k + AHEAD, 0])
                prefetch(vectors.items, ratings[k + AHEAD, 1])
            user, item = vectors.users[ratings[k, 0]], ratings[k, 1]
            squares += self.steps.toward(float(self.targets[k, 2]), user, vectors.items[item], True) ** 2
            for _ in range(self.negatives):
                key += 1
                other = choices[hashed_below(key, len(choices))]
                if other != item:
                    squares += self.steps.toward(0.0, user, vectors.items[other], True) ** 2
        return squares
