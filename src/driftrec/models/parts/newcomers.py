"""Scores for items that the catalogue describes and nobody has had yet."""

import math

import numpy as np

from driftrec.compiled import Array, State, fixed, kernel
from driftrec.compiled.lanes import LANES, Lanes, dots, lane
from driftrec.compiled.vectors import add_scaled, clear
from driftrec.store import Store
from driftrec.store.profiles import PROFILE, UNIT

FRESH_FOR = 5000  # events after its listing
RATE = 0.1


class Likeness(State):
    """The mean profile of a history's last items, by category and by vector."""

    def __init__(self, store: Store) -> None:
        self.profiles = store.items.profiles
        self.by_category = fixed(np.float32, PROFILE, saved=False)
        self.by_vector = fixed(np.float32, PROFILE, saved=False)

    @kernel
    def take(self, items: Array, weights: Array, count: int) -> None:
        clear(self.by_category)
        clear(self.by_vector)
        scale = 1e-9
        for k in range(count):
            scale += weights[k] * UNIT * UNIT
        for k in range(count):
            add_scaled(self.by_category, weights[k] / scale, self.profiles.categories[items[k]])
            add_scaled(self.by_vector, weights[k] / scale, self.profiles.vectors[items[k]])

    @kernel
    def of(self, items: Array, at: int) -> Lanes:
        """The mean cosines of 16 items with the history's: by category, and by vector."""
        profiles = self.profiles
        return dots(profiles.categories, items, at, self.by_category), dots(profiles.vectors, items, at, self.by_vector)


class Newcomers(State):
    """The odds of a newcomer against all known candidates together, by online logistic regression:

        log2 odds = a + b * likeness by category + c * likeness by vector - log2(the number of newcomers)

    Freshly listed items have weights of their own, so that stock which nobody wants does not hold them down.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.waiting = store.items.profiles.waiting
        self.weights = fixed(np.float64, 2, 3)  # for fresh items, and for the others
        self.gradient = fixed(np.float64, 2, 3, saved=False)

    def start(self) -> None:
        self.weights[:] = (-9, 7, 7), (-12, 6, 6)

    @kernel
    def first_fresh(self) -> int:
        """Items wait in the order of their listing, so the fresh ones are those from this place on."""
        place = self.waiting.count
        while place and self.store.events - self.waiting.since[place - 1] < FRESH_FOR:
            place -= 1
        return place

    @kernel
    def log_odds(self, stale: bool, first_fresh: int, category: float, vector: float) -> float:
        weights = self.weights[1 if stale else 0]
        rivals = first_fresh if stale else self.waiting.count - first_fresh
        # Categories and vectors tell much the same, so together they count for no more than the better one can.
        likeness = min(weights[1] * category + weights[2] * vector, max(weights[1], weights[2], 0.0))
        return float(weights[0] + likeness - math.log2(max(rivals, 1)))

    @kernel
    def learn(self, likeness: Likeness, item: int) -> None:
        waiting, first_fresh, gradient = self.waiting, self.first_fresh(), self.gradient
        gradient[:] = 0
        for at in range(0, waiting.count, LANES):
            categories, vectors = likeness.of(waiting.items, at)
            for k in range(min(LANES, waiting.count - at)):
                category, vector, stale = float(lane(categories, k)), float(lane(vectors, k)), at + k < first_fresh
                chance = 1 / (1 + math.exp(-math.log(2) * self.log_odds(stale, first_fresh, category, vector)))
                error, row = chance - (waiting.items[at + k] == item), gradient[1 if stale else 0]
                row[0], row[1], row[2] = row[0] + error, row[1] + error * category, row[2] + error * vector
        for group in range(2):
            for k in range(3):
                self.weights[group, k] -= RATE * min(max(gradient[group, k], -1.0), 1.0)
