"""A sample of past events' items, to draw negatives from."""

import numpy as np

from driftrec.compiled import Axis, State, counter, fixed, kernel, require
from driftrec.compiled.random import Random


class Reservoir(State):
    """Holds `size` items: a uniform sample of all events so far or, if `recent`, the last ones."""

    def __init__(self, items: Axis, size: int, random: Random, recent: bool = False) -> None:
        self.random = random
        self.recent = recent
        self.items = fixed(np.int32, size, points_into=items)
        self.offered = counter(0)

    @kernel
    def add(self, item: int) -> None:
        size = len(self.items)
        at = self.offered % size if self.recent or self.offered < size else self.random.below(self.offered + 1)
        if at < size:
            self.items[at] = item
        self.offered += 1

    @kernel
    def draw(self) -> int:
        return int(self.items[self.random.bits() * min(self.offered, len(self.items)) >> 32])

    def restored(self) -> None:
        require(self.offered >= 0, "the count of sampled events")
