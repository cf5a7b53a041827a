"""For each item, the items that come near it in histories."""

import numpy as np

from driftrec.compiled import Axis, State, column, kernel, require
from driftrec.compiled.lanes import LANES, lowest_bit, matches, padded
from driftrec.compiled.random import Random


class Successors(State):
    """A row of at most `width` weighted items for each item.

    In a full row, a newcomer of weight x meets a light entry of weight w, and takes its place with
    probability x / (w + x). So frequent successors stay, and a new one gets in after a few tries.
    """

    def __init__(self, items: Axis, width: int, seed: int) -> None:
        self.width = padded(width)
        self.random = Random(seed, "successors")
        self.sizes = column(items, np.int32)
        self.totals = column(items, np.float64)  # all the weight ever added to the row
        self.items = column(items, np.int32, self.width, points_into=items)
        self.weights = column(items, np.float32, self.width)

    @kernel
    def place(self, row: int, item: int) -> int:
        """Where the row holds the item, or a place past its size."""
        for at in range(0, self.sizes[row], LANES):
            found = matches(self.items[row], at, item)
            if found:
                return int(at + lowest_bit(found))
        return self.width

    @kernel
    def add(self, row: int, item: int, weight: float) -> None:
        items, weights, size = self.items[row], self.weights[row], self.sizes[row]
        self.totals[row] += weight
        at = self.place(row, item)
        if at < size:
            weights[at] += weight
        elif size < self.width:
            items[size], weights[size] = item, weight
            self.sizes[row] += 1
        else:
            first = at = self.random.below(self.width // LANES) * LANES
            for other in range(first + 1, first + LANES):
                at = other if weights[other] < weights[at] else at
            if self.random.uniform() * (weights[at] + weight) < weight:
                items[at], weights[at] = item, weight

    def restored(self) -> None:
        require(((self.sizes >= 0) & (self.sizes <= self.width)).all(), "the sizes of successor rows")
        require((self.totals >= 0).all(), "the totals of successor rows")
