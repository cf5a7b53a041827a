"""Which items may appear in a list."""

import numpy as np

from driftrec.compiled import Array, State, column, kernel
from driftrec.compiled.lanes import matches
from driftrec.store import Store
from driftrec.store.items import SHOWN
from driftrec.store.vocabulary import ABSENT

MOST_COPIED = 1500  # A user with more seen items is looked up item by item, so no request walks a vast history.


class Filters(State):
    """Items are marked with the number of the request, so that no mark has to be cleared."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.user = ABSENT
        self.time = 0.0
        self.request = 0
        self.excluded = column(store.items.rows, np.int64, saved=False)
        # A copy of one user's exclusions, which answers faster than their hash table: 1 + item -> `copy`.
        self.copies = column(store.items.rows, np.int32, saved=False)
        self.copy = 1
        self.copied_user = ABSENT
        self.copied_at = 0
        self.looks_up = False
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
        seen = self.store.seen
        self.looks_up = user != ABSENT and (seen.timed == 1 or seen.counts[user] > MOST_COPIED)
        self._copy_exclusions(ABSENT if self.looks_up else user)

    @kernel
    def _copy_exclusions(self, user: int) -> None:
        seen = self.store.seen
        if user != self.copied_user or seen.changes > self.copied_at + 1:
            if self.copy == 2**31 - 1:
                self.copies[:] = self.copy = 0
            self.copy += 1
            if user != ABSENT:
                seen.stamp_excluded(user, self.copies, self.copy)
        elif user != ABSENT and seen.changes > self.copied_at and seen.excludes(user, seen.last_item, self.time):
            self.copies[1 + seen.last_item] = self.copy
        self.copied_user, self.copied_at = user, seen.changes

    @kernel
    def surely_excluded(self, first: int) -> int:
        """Bit k is set for some of the items `first + k` that `allows` refuses: a shortcut for scans."""
        return int(matches(self.copies, 1 + first, self.copy))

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
        if self.looks_up and self.store.seen.excludes(self.user, item, self.time):
            return False
        shown = self.store.items.status[item] == SHOWN
        return bool(shown & (self.excluded[item] != self.request) & (self.copies[1 + item] != self.copy))
