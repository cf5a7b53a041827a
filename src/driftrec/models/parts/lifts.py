"""How items fare in each context."""

import numpy as np

from driftrec.compiled import State, column, fixed, kernel, require
from driftrec.models.parts.ratings import Ratings
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

PRIOR = 10.0  # events that an item starts with, spread over the values as everyone's are


class NoLifts(State):
    """Stands in where there is no context, so that none of its code is compiled."""

    @kernel
    def reserve(self) -> bool:
        return True

    @kernel
    def add(self, event: Event) -> None:
        pass

    @kernel
    def of(self, item: int, dimension: int, virtual: int) -> float:
        return 1.0


class Lifts(NoLifts):
    def __init__(self, store: Store) -> None:
        self.context = store.context
        items, dimensions = store.items.rows, store.context.dimensions
        self.pairs = Ratings(items, items)  # of a virtual item and a real one
        self.by_item = column(items, np.int64, dimensions, optional=True)  # events that had a value
        self.overall = fixed(np.int64, dimensions)

    @kernel
    def reserve(self) -> bool:
        return self.pairs.reserve(self.context.dimensions)

    @kernel
    def add(self, event: Event) -> None:
        for dimension, virtual in enumerate(event.context.items):
            if virtual != ABSENT:
                cell = self.pairs.find(virtual, event.item)
                if cell == ABSENT:
                    self.pairs.add(virtual, event.item, 1.0, 1, 0.0)
                else:
                    self.pairs.counts[cell] += 1
                self.by_item[event.item, dimension] += 1
                self.overall[dimension] += 1

    @kernel
    def of(self, item: int, dimension: int, virtual: int) -> float:
        """The value's share of the item's events, over its share of all events. `virtual` may be absent."""
        if virtual == ABSENT or self.context.events[virtual] <= 0 or self.overall[dimension] == 0:
            return 1.0
        cell, share = self.pairs.find(virtual, item), self.context.events[virtual] / self.overall[dimension]
        together = 0 if cell == ABSENT else self.pairs.counts[cell]
        return float((together / share + PRIOR) / (self.by_item[item, dimension] + PRIOR))

    def restored(self) -> None:
        require((self.by_item >= 0).all() and (self.overall >= 0).all(), "the counts of contexts")
