"""Which items may appear in a list."""

import numpy as np

from driftrec.compiled import Array, State, column, kernel, routine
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
        self.request = 0  # marks a visitor's own items; one more marks those that the caller excludes
        self.listing = 0  # marks those already in the list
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

    @routine
    def begin(self, user: int, time: float) -> None:
        self.user, self.time = user, time
        self.request = self.listing = self.listing + 2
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
        return int(matches(self.copies, 1 + first, self.copy, 0))

    @kernel
    def exclude_own(self, item: int) -> None:
        self.excluded[item] = self.request

    @kernel
    def exclude(self, item: int) -> None:
        if self.excluded[item] != self.request:
            self.excluded[item] = self.request + 1

    @kernel
    def begin_list(self) -> None:
        self.listing += 2

    @kernel
    def mark_listed(self, item: int) -> None:
        if self.excluded[item] >> 1 != self.request >> 1:
            self.excluded[item] = self.listing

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
    def restrict_to(self, item: int) -> None:
        self.choices[0] = item
        self.restrict(self.choices[:1])

    @kernel
    def is_open(self, item: int) -> bool:
        """Whether the user or visitor may be shown the item, whatever the caller asks for."""
        if self.looks_up and self.store.seen.excludes(self.user, item, self.time):
            return False
        shown = self.store.items.status[item] == SHOWN
        return bool(shown & (self.excluded[item] != self.request) & (self.copies[1 + item] != self.copy))

    @kernel
    def keep_open(self, items: Array, count: int) -> int:
        """Move those of the first `count` items that are open to the front, and return how many they are."""
        kept, plain = 0, self.user != ABSENT and not self.looks_up
        status, copies, copy = self.store.items.status, self.copies, self.copy
        for k in range(count):
            item = items[kept] = items[k]
            kept += (status[item] == SHOWN) & (copies[1 + item] != copy) if plain else self.is_open(item)
        return kept

    @kernel
    def allows(self, item: int) -> bool:
        if self.restricted and self.included[item] != self.restriction:
            return False
        mark = self.excluded[item]
        return bool(self.is_open(item) & (mark != self.request + 1) & (mark != self.listing))
