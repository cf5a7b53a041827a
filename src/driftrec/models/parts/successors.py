"""For each item, the items that come near it in histories."""

import math

import numpy as np

from driftrec.compiled import Axis, State, column, kernel, require
from driftrec.compiled.lanes import LANES, at_least, find, highest, load, lowest_bit, padded
from driftrec.compiled.random import Random
from driftrec.compiled.words import prefetch

PRIOR = 5.0  # added to a wide row's evidence, so that a row with little of it says little
RESCALE_AT = 2.0**30


class Successors(State):
    """A row of at most `width` weighted items for each item.

    In a full row, a newcomer of weight x meets a light entry of weight w, and takes its place with
    probability x / (w + x). So frequent successors stay, and a new one gets in after a few tries.

    A row forgets all but about the last `memory` of the weight added to it: past that total, what is added
    is scaled up in step with the total.
    """

    def __init__(self, items: Axis, width: int, seed: int, memory: float = math.inf) -> None:
        self.memory = memory
        self.width = padded(width)
        self.random = Random(seed, "successors")
        self.sizes = column(items, np.int32)
        self.totals = column(items, np.float64)  # of the weights added, as they are stored
        self.evidence = column(items, np.float64)  # the same, as they were given
        self.items = column(items, np.int32, self.width, points_into=items)
        self.weights = column(items, np.float32, self.width)

    @kernel
    def prefetch(self, row: int) -> None:
        self.prefetch_keys(row)
        prefetch(self.weights, row)

    @kernel
    def prefetch_keys(self, row: int) -> None:
        prefetch(self.items, row)
        prefetch(self.sizes, row)
        prefetch(self.totals, row)
        prefetch(self.evidence, row)

    @kernel
    def place(self, row: int, item: int) -> int:
        """Where the row holds the item, or a place past its size."""
        return find(self.items[row], 0, self.sizes[row], item)

    @kernel
    def share_per_weight(self, row: int, prior: float) -> float:
        """Turns the row's stored weights into shares, of its evidence plus `prior`, so that a thin row says little."""
        return (
            float(self.evidence[row] / (self.totals[row] * (self.evidence[row] + prior))) if self.totals[row] else 0.0
        )

    @kernel
    def add(self, row: int, item: int, weight: float) -> None:
        items, weights, size = self.items[row], self.weights[row], self.sizes[row]
        self.evidence[row] += weight
        weight *= max(1.0, self.totals[row] / self.memory)
        self.totals[row] += weight
        if self.totals[row] > RESCALE_AT * self.memory:
            self.totals[row] /= RESCALE_AT
            weight /= RESCALE_AT
            for at in range(size):
                weights[at] = max(weights[at] / RESCALE_AT, 1 / RESCALE_AT)
        at = self.place(row, item)
        if at < size:
            weights[at] += weight
        elif size < self.width:
            items[size], weights[size] = item, weight
            self.sizes[row] += 1
        else:
            first = self.random.below(self.width // LANES) * LANES
            lightness = 0 - load(weights, first)
            at = first + lowest_bit(at_least(lightness, highest(lightness)) | 1 << LANES - 1)
            if self.random.uniform() * (weights[at] + weight) < weight:
                items[at], weights[at] = item, weight

    def restored(self) -> None:
        require(((self.sizes >= 0) & (self.sizes <= self.width)).all(), "the sizes of successor rows")
        require((self.totals >= 0).all() and (self.evidence >= 0).all(), "the totals of successor rows")
