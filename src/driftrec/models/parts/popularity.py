"""Counts of events by item, fading with age."""

import math

import numpy as np

from driftrec.compiled import Array, Axis, State, column, counter, kernel, require, routine
from driftrec.compiled.lanes import LANES, at_least, load, lowest_bit
from driftrec.compiled.words import prefetch
from driftrec.ranking import Ranking
from driftrec.ranking.ranking import beats

RESCALE_AT = 2.0**64  # Weights stay within the range of float32, as which they are compared.
SMALLEST = 2.0**-900  # The processor is slow with numbers much smaller, so no weight fades below it.


class Popularity(State):
    """An event that is `age` events old counts 2^(-age / half_life).

    Age is counted in events, so no timestamp, however wrong, can disturb it. Old counts are not touched:
    each new event adds a larger `increment`. As a weight only grows, the largest of each 16 and of each 256
    are cheap to keep, and with them a list skips nearly all of a large catalogue.
    """

    def __init__(self, items: Axis, half_life: float) -> None:
        self.items = items
        self.growth = 2.0 ** (1 / half_life)
        self.increment = counter(1.0)
        self.weights = column(items, np.float64)
        self.best_of_16 = column(items, np.float64, saved=False)
        self.best_of_256 = column(items, np.float64, saved=False)

    @kernel
    def count(self, item: int) -> float:
        return float(self.weights[item] / self.increment)

    @kernel
    def prefetch(self, item: int) -> None:
        prefetch(self.weights, item)

    @kernel
    def add(self, item: int) -> None:
        self.increment *= self.growth
        if self.increment > RESCALE_AT:
            self._rescale(RESCALE_AT)
        self.weights[item] += self.increment
        self._promote(item)

    @kernel
    def _promote(self, item: int) -> None:
        self.best_of_16[item >> 4] = max(self.best_of_16[item >> 4], self.weights[item])
        self.best_of_256[item >> 8] = max(self.best_of_256[item >> 8], self.weights[item])

    @routine
    def _rescale(self, divisor: float) -> None:
        self.increment /= divisor
        for item in range(self.items.size):
            if item % 16 == 0:
                self.best_of_16[item >> 4] = 0
            if item % 256 == 0:
                self.best_of_256[item >> 8] = 0
            if self.weights[item]:
                self.weights[item] = max(self.weights[item] / divisor, SMALLEST)
            self._promote(item)

    @kernel
    def _reaching(self, weights: Array, first: int, ranking: Ranking) -> int:
        """Bit k is set where `weights[first + k]` may reach the floor."""
        return int(at_least(load(weights, first), ranking.floor * self.increment * (1 - 1e-6)))

    @routine
    def offer(self, ranking: Ranking) -> None:
        """Offer the items that have had an event, each with its count."""
        if ranking.target >= 0 and ranking.count == 0 and self.weights[ranking.target]:
            ranking.aim(self.count(ranking.target))
        filters = ranking.filters
        if filters.restricted and 8 * filters.choice_count < self.items.size:
            for item in filters.choices[: filters.choice_count]:
                if self.weights[item]:
                    ranking.offer(item, self.count(item))
            return
        # The best group goes first, or where later items are heavier, each would pass through the list.
        groups, best = (self.items.size + 255) >> 8, 0
        for group in range(0 if ranking.aimed else groups):
            if self.best_of_256[group] > self.best_of_256[best]:
                best = group
        for turn in range(groups):
            group = turn - (turn <= best) if turn else best
            if beats(self.best_of_256[group] / self.increment, group << 8, ranking.floor, ranking.floor_item):
                blocks = self._reaching(self.best_of_16, group * LANES, ranking)
                while blocks:
                    first = (group * LANES + lowest_bit(blocks)) * LANES
                    blocks &= blocks - 1
                    if ranking.settled:
                        return
                    if first < self.items.size:
                        self._offer_block(first, ranking)

    @kernel
    def _offer_block(self, first: int, ranking: Ranking) -> None:
        items = self._reaching(self.weights, first, ranking) & ~ranking.filters.surely_excluded(first)
        while items:
            item = first + lowest_bit(items)
            items &= items - 1
            if self.weights[item]:
                ranking.offer(item, self.count(item))

    def restored(self) -> None:
        require(1 <= self.increment < math.inf, "the weight of an event")
        self._rescale(1.0)
