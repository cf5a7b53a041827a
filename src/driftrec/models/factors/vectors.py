"""A vector for each user and item, and the scans over them."""

import math
from typing import Annotated

import numpy as np

from driftrec.compiled import Array, State, column, counter, kernel, require, routine
from driftrec.compiled.lanes import LANES, Lanes, at_least, dots, lane, least, lowest_bit, padded, store
from driftrec.compiled.random import Random, hashed_below
from driftrec.compiled.vectors import dot
from driftrec.compiled.words import prefetch
from driftrec.models.factors.coarse import STRIDE, Coarse, CoarseQuery
from driftrec.models.factors.steps import ITEM_PIN, USER_PIN
from driftrec.models.spec import setting
from driftrec.ranking import Ranking
from driftrec.store import Store
from driftrec.store.seen import HAD

FactorCount = Annotated[int, setting("the length of each vector", 1, 4096)]
PinnedFactorCount = Annotated[int, setting("the length of each vector, biases included", 2, 4096)]

DEVIATION = 0.1  # of a new vector's coordinates
NO_PEAK = 1e30


@kernel
def is_blank(vector: Array) -> bool:
    return vector[0] == 0 and dot(vector, vector) == 0


class Vectors(State):
    """Vectors are padded with zeros to whole lanes, and are blank until their owner is learned.

    A score is the dot product, which past a `peak` falls again.
    """

    def __init__(self, held: Store, factors: int, seed: int, pins: int = 0, peak: float = NO_PEAK) -> None:
        self.store = held
        self.factors, self.pins, self.peak = factors, pins, peak
        self.random = Random(seed, "factors")
        self.users = column(held.users.rows, np.float32, padded(factors))
        self.items = column(held.items.rows, np.float32, padded(factors))
        self.roster = column(held.items.rows, np.int32, points_into=held.items.rows)  # the items that are learned
        self.learned = counter(0)
        self.known = column(held.items.rows, np.uint8, saved=False)  # whether each is on the roster
        self.coarse = Coarse(held.items.rows, factors)

    def restored(self) -> None:
        require(0 <= self.learned <= self.store.items.rows.size, "the count of items with vectors")
        self.known[self.roster[: self.learned]] = 1
        require(np.count_nonzero(self.known) == self.learned, "the items with vectors")
        self.all_changed()

    def reset(self) -> None:
        """Blank all vectors."""
        if self.learned:
            items = self.store.items.rows.size
            self.users[: self.store.users.rows.size] = self.items[:items] = self.known[:items] = 0
            self.roster[:items] = self.learned = 0

    def all_changed(self) -> None:
        self.coarse.kept, self.coarse.largest = False, 0.0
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
    def pin_user(self, vector: Array) -> None:
        if self.pins:
            vector[USER_PIN] = 1

    @kernel
    def pin_item(self, vector: Array) -> None:
        if self.pins == 2:
            vector[ITEM_PIN] = 1

    @kernel
    def enlist(self, item: int) -> None:
        self.roster[self.learned], self.known[item] = item, 1
        self.learned += 1

    @kernel
    def welcome_user(self, user: int) -> None:
        """Give a new user a random vector."""
        if is_blank(self.users[user]):
            self.random.fill_normal(self.users[user], self.factors, DEVIATION)
            self.pin_user(self.users[user])

    @kernel
    def welcome_item(self, item: int) -> None:
        if not self.known[item]:
            self.enlist(item)
            self.random.fill_normal(self.items[item], self.factors, DEVIATION)
            self.pin_item(self.items[item])
            self.item_changed(item)

    @kernel
    def draw_item(self) -> int:
        """A learned item, drawn evenly."""
        return int(self.roster[self.random.below(self.learned)])

    @kernel
    def is_negative(self, other: int, user: int, item: int) -> bool:
        """Whether `other` may be set against a user's item."""
        return other != item and not self.store.seen.marks(user, other) & HAD

    @kernel
    def other_item(self, item: int, key: int, draw: int) -> int:
        """A learned item to set against this one: as good as random, but always the same for the same arguments."""
        return int(self.roster[hashed_below((key << 40) + (item << 10) + draw, self.learned)])

    @kernel
    def _scores(self, products: Lanes) -> Lanes:
        """peak - |peak - x|, without the rounding."""
        return least(products, 2 * self.peak - products)

    @routine
    def offer(self, user: Array, rough: CoarseQuery, ranking: Ranking) -> None:
        """Offer every learned item, with its score for this vector."""
        known, size, target = self.known, self.store.items.rows.size, ranking.target
        if target >= 0 and known[target]:
            ranking.aim(float(lane(self._scores(dots(self.items, None, target & -LANES, user)), target % LANES)))
        filters = ranking.filters
        if filters.restricted and 4 * filters.choice_count < size:
            for first in range(0, filters.choice_count, LANES):
                scores = self._scores(dots(self.items, filters.choices, first, user))
                for k in range(min(LANES, filters.choice_count - first)):
                    if known[filters.choices[first + k]]:
                        ranking.offer(filters.choices[first + k], float(lane(scores, k)))
            return
        coarse = self.coarse.usable() and not ranking.aimed
        if coarse:
            self.coarse.prepare(user, rough)
        scores = rough.scores
        for first in range(0, size, STRIDE):
            hopeful = 0
            for at in range(first, min(first + STRIDE, size), LANES):
                if not coarse or at_least(self._scores(self.coarse.products(at, rough)), ranking.floor - rough.error):
                    found = self._scores(dots(self.items, None, at, user))
                    store(scores, at - first, found)
                    hopeful |= (at_least(found, ranking.floor) & ~filters.surely_excluded(at)) << (at - first)
            while hopeful and not ranking.settled:
                k = lowest_bit(hopeful)
                hopeful &= hopeful - 1
                if known[first + k]:
                    ranking.offer(first + k, float(scores[k]))
            if ranking.settled:
                return

    @kernel
    def _likeness(self, first: Array, second: Array) -> float:
        product = dot(first, second)
        for f in range(self.pins):
            product -= first[f] * second[f]
        return product

    @routine
    def offer_similar(self, item: int, ranking: Ranking) -> None:
        """Offer every learned item, scored by the cosine of its vector and this item's, without their biases."""
        vector = self.items[item]
        own = self._likeness(vector, vector)
        for other in range(self.store.items.rows.size if own > 0 else 0):
            squares = own * self._likeness(self.items[other], self.items[other])
            if squares > 0:
                ranking.offer(other, self._likeness(vector, self.items[other]) / math.sqrt(squares))
