"""Scratch space for summing scores over a few items of a large catalogue."""

import numpy as np

from driftrec.compiled import Axis, State, column, kernel
from driftrec.ranking import Ranking


class Tally(State):
    def __init__(self, items: Axis) -> None:
        self.sums = column(items, np.float64, saved=False)
        self.touched = column(items, np.int32, saved=False)
        self.count = 0

    @kernel
    def add(self, item: int, amount: float) -> None:
        """Only a positive amount counts."""
        if amount > 0:  # Whether the item is new is too hard to foresee for a branch.
            count, held = self.count, self.sums[item]
            self.touched[count], self.sums[item], self.count = item, held + amount, count + (held == 0)

    @kernel
    def offer(self, ranking: Ranking) -> None:
        """Offer every item with its sum."""
        if ranking.target >= 0 and self.sums[ranking.target]:
            ranking.aim(self.sums[ranking.target])
        for item in self.touched[: self.count]:
            if self.sums[item] >= ranking.floor:
                ranking.offer(item, self.sums[item])
                if ranking.settled:
                    return

    @kernel
    def clear(self) -> None:
        for item in self.touched[: self.count]:
            self.sums[item] = 0
        self.count = 0
