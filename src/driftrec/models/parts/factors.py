"""A vector for each user and item, and the steps and scans that factor models share."""

import math
from typing import Annotated

import numpy as np

from driftrec.compiled import Array, State, column, kernel
from driftrec.compiled.lanes import (
    LANES,
    Lanes,
    at_least,
    dots,
    greatest,
    lane,
    least,
    load,
    lowest_bit,
    padded,
    store,
)
from driftrec.compiled.random import Random
from driftrec.compiled.vectors import dot
from driftrec.compiled.words import prefetch
from driftrec.models.parts.coarse import Coarse, CoarseQuery
from driftrec.models.spec import setting
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store

FactorCount = Annotated[int, setting("the length of each vector", 1, 4096)]
LearningRate = Annotated[float, setting("the size of a step", 0, 1e30)]
Regularization = Annotated[float, setting("the pull of each vector toward zero", 0, 1e30)]

DEVIATION = 0.1  # of a new vector's coordinates
LARGEST = 1e3  # No coordinate passes this, so scores stay finite under any learning rate.


@kernel
def _moved(own: Lanes, other: Lanes, error: float, rate: float, penalty: float) -> Lanes:
    return greatest(least(own + rate * (error * other - penalty * own), LARGEST), -LARGEST)


@kernel
def step_toward(target: float, user: Array, item: Array, rate: float, penalty: float, both: bool) -> None:
    """Move the user's vector, or `both`, so that their dot product approaches `target`."""
    error = target - dot(user, item)
    for f in range(0, len(user), LANES):
        old_user, old_item = load(user, f), load(item, f)
        store(user, f, _moved(old_user, old_item, error, rate, penalty))
        if both:
            store(item, f, _moved(old_item, old_user, error, rate, penalty))


@kernel
def _closeness_to_one(products: Lanes) -> Lanes:
    """1 - |1 - x|, without the rounding."""
    return least(products, 2 - products)


class Factors(State):
    """Vectors are padded with zeros to whole lanes, and stay zero until their owner's first positive."""

    def __init__(self, held: Store, factors: int, seed: int) -> None:
        self.store = held
        self.factors = factors
        self.random = Random(seed, "factors")
        self.users = column(held.users.rows, np.float32, padded(factors))
        self.items = column(held.items.rows, np.float32, padded(factors))
        self.coarse = Coarse(held.items.rows, factors)

    def restored(self) -> None:
        self.item_changed(0)

    @kernel
    def item_changed(self, item: int) -> None:
        """To be called after each change to an item's vector."""
        self.coarse.update(self.items, item)

    @kernel
    def prefetch(self, user: int, item: int) -> None:
        prefetch(self.users, user)
        prefetch(self.items, item)
        prefetch(self.coarse.values, item)

    @kernel
    def welcome(self, event: Event, query: Query) -> None:
        """Give random vectors to the event's user and item, if they are new."""
        if query.length == 0:
            self.random.fill_normal(self.users[event.user], self.factors, DEVIATION)
        if self.store.items.counts[event.item] == 0:
            self.random.fill_normal(self.items[event.item], self.factors, DEVIATION)

    @kernel
    def offer_nearest_one(self, user: Array, rough: CoarseQuery, ranking: Ranking) -> None:
        """Offer every learned item, scored by how close its product with `user` is to 1."""
        counts, size, target = self.store.items.counts, self.store.items.rows.size, ranking.target
        if target >= 0 and counts[target]:
            scores = _closeness_to_one(dots(self.items, None, target & -LANES, user))
            ranking.aim(float(lane(scores, target % LANES)))
        filters = ranking.filters
        if filters.restricted and 4 * filters.choice_count < size:
            for first in range(0, filters.choice_count, LANES):
                scores = _closeness_to_one(dots(self.items, filters.choices, first, user))
                for k in range(min(LANES, filters.choice_count - first)):
                    if counts[filters.choices[first + k]]:
                        ranking.offer(filters.choices[first + k], float(lane(scores, k)))
            return
        coarse = self.coarse.usable() and not ranking.aimed
        if coarse:
            self.coarse.prepare(user, rough)
        for first in range(0, size, LANES):
            if coarse and not at_least(
                _closeness_to_one(self.coarse.products(first, rough)), ranking.floor - rough.error
            ):
                continue
            scores = _closeness_to_one(dots(self.items, None, first, user))
            hopeful = at_least(scores, ranking.floor) & ~filters.surely_excluded(first)
            while hopeful:
                k = lowest_bit(hopeful)
                hopeful &= hopeful - 1
                if counts[first + k]:
                    ranking.offer(first + k, float(lane(scores, k)))
            if ranking.settled:
                return

    @kernel
    def offer_similar(self, item: int, ranking: Ranking) -> None:
        """Offer every learned item, scored by the cosine of its vector and this item's."""
        vector = self.items[item]
        own = dot(vector, vector)
        for other in range(self.store.items.rows.size):
            squares = own * dot(self.items[other], self.items[other])
            if squares > 0:
                ranking.offer(other, dot(vector, self.items[other]) / math.sqrt(squares))
