"""Which items may appear in a list."""

import numpy as np

from driftrec.compiled import Array, State, column, kernel
from driftrec.store import Store
from driftrec.store.items import SHOWN
from driftrec.store.vocabulary import ABSENT


class Filters(State):
    """Items are marked with the number of the request, so that no mark has to be cleared."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.user = ABSENT
        self.time = 0.0
        self.request = 0
        self.excluded = column(store.items.rows, np.int64, saved=False)
        # The last restriction keeps its marks, so that many requests can share one.
        self.restricted = False
        self.restriction = 0
        self.included = column(store.items.rows, np.int64, saved=False)
        self.choices = column(store.items.rows, np.int32, saved=False)  # the included items
        self.choice_count = 0

    @kernel
    def begin(self, user: int, time: float) -> None:
        self.user, self.time = user, time
        self.request += 1
        self.restricted = False

    @kernel
    def exclude(self, item: int) -> None:
        self.excluded[item] = self.request

    @kernel
    def restrict(self, items: Array) -> None:
        self.restricted = True
        self.restriction += 1
        self.choice_count = 0
        for item in items:
            if self.included[item] != self.restriction:
                self.included[item] = self.restriction
                self.choices[self.choice_count] = item
                self.choice_count += 1

    @kernel
    def allows(self, item: int) -> bool:
        if self.restricted and self.included[item] != self.restriction:
            return False
        if self.store.items.status[item] != SHOWN or self.excluded[item] == self.request:
            return False
        return self.user == ABSENT or not self.store.seen.excludes(self.user, item, self.time)
