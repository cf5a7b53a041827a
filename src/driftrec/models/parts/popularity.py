"""Counts of events by item, fading with age."""

import math

import numpy as np

from driftrec.compiled import Axis, State, column, counter, kernel, require
from driftrec.ranking import Ranking

RESCALE_AT = 2.0**512


class Popularity(State):
    """An event that is `age` events old counts 2^(-age / half_life).

    Age is counted in events, so no timestamp, however wrong, can disturb it. Old counts are never touched:
    each new event adds a larger `increment`. As a weight only ever grows, a heap keeps the items in order
    at a constant average cost, and a list costs no more in a large catalogue than in a small one.
    """

    def __init__(self, items: Axis, half_life: float) -> None:
        self.items = items
        self.growth = 2.0 ** (1 / half_life)
        self.increment = counter(1.0)
        self.weights = column(items, np.float64)
        self.heap = column(items, np.int32, points_into=items)  # heaviest first
        self.heap_size = counter(0)
        self.places = column(items, np.int32, saved=False)  # 1 + the item's place in the heap, or 0

    @kernel
    def count(self, item: int) -> float:
        return float(self.weights[item] / self.increment)

    @kernel
    def add(self, item: int) -> None:
        self.increment *= self.growth
        if self.increment > RESCALE_AT:
            for other in range(self.items.size):
                self.weights[other] /= RESCALE_AT
            self.increment /= RESCALE_AT
        weight = self.weights[item] = self.weights[item] + self.increment
        place = self.places[item]
        if place == 0:
            place = self.heap_size = self.heap_size + 1
        while place > 1 and self.weights[self.heap[(place >> 1) - 1]] < weight:
            parent = self.heap[(place >> 1) - 1]
            self.heap[place - 1], self.places[parent] = parent, place
            place >>= 1
        self.heap[place - 1], self.places[item] = item, place

    @kernel
    def offer(self, ranking: Ranking) -> None:
        """Offer the items that have had an event, each with its count."""
        if ranking.target >= 0 and ranking.count == 0 and self.places[ranking.target]:
            ranking.aim(self.count(ranking.target))
        filters = ranking.filters
        if filters.restricted and 8 * filters.choice_count < self.heap_size:
            for item in filters.choices[: filters.choice_count]:
                if self.places[item]:
                    ranking.offer(item, self.count(item))
            return
        # Depth first through the heap, skipping each subtree whose root is below the floor.
        place = min(self.heap_size, 1)
        while place and not ranking.settled:
            if place <= self.heap_size and self.count(self.heap[place - 1]) >= ranking.floor:
                ranking.offer(self.heap[place - 1], self.count(self.heap[place - 1]))
                place *= 2
            else:
                while place & 1:
                    place >>= 1
                place += place > 0

    def restored(self) -> None:
        require(0 <= self.heap_size <= self.items.size, "the count of popular items")
        require(1 <= self.increment < math.inf, "the weight of an event")
        self.places[self.heap[: self.heap_size]] = np.arange(1, self.heap_size + 1)
        require(np.count_nonzero(self.places) == self.heap_size, "the order of popular items")
