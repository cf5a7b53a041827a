"""Which items each user has had, and which of those stay out of their lists."""

import numpy as np

from driftrec.compiled import Axis, State, column, kernel, require
from driftrec.store.histories import whole_seconds
from driftrec.store.ragged import Ragged

HAD, EXCLUDED, DISLIKED = 1, 2, 4
MARK_BITS = 3
MOST_ITEMS = 2 ** (32 - MARK_BITS)


class Seen(State):
    """A small hash table for each user, at most three quarters full.

    An entry is an item with its marks in the low bits. Where exclusion ends after `exclude_for` seconds,
    the next cell holds the time of the last event that excluded the item.
    """

    def __init__(self, users: Axis, items: Axis, exclude_for: float | None) -> None:
        self.items = items
        self.tables = Ragged(users, np.uint32)
        self.counts = column(users, np.int32)
        self.exclude_for = float(exclude_for or 0)
        self.stride = 2 if exclude_for else 1

    @kernel
    def _cell(self, user: int, item: int) -> int:
        """The cell that holds the item, or the empty one where it belongs. The user has a table."""
        start, mask = self.tables.starts[user], self.tables.size(user) - 1
        at = (item * 0x9E3779B1 >> 24) * self.stride & mask
        while self.tables.cells[start + at] != 0 and self.tables.cells[start + at] >> MARK_BITS != item:
            at = (at + self.stride) & mask
        return int(start + at)

    @kernel
    def marks(self, user: int, item: int) -> int:
        if self.counts[user] == 0:
            return 0
        return int(self.tables.cells[self._cell(user, item)] & (1 << MARK_BITS) - 1)

    @kernel
    def excludes(self, user: int, item: int, time: float) -> bool:
        marks = self.marks(user, item)
        if self.exclude_for and marks & (EXCLUDED | DISLIKED) == EXCLUDED:
            return bool(time - self.tables.cells[self._cell(user, item) + 1] < self.exclude_for)
        return marks > HAD

    @kernel
    def reserve(self, user: int, more: int) -> bool:
        """Room for `more` items. `user` may be absent."""
        held = self.counts[user] if user >= 0 else 0
        return self.tables.reserve(4 * self.stride * (held + more + 1))

    @kernel
    def note(self, user: int, item: int, marks: int, time: float) -> None:
        if 4 * self.stride * (self.counts[user] + 1) > 3 * self.tables.size(user):
            self._enlarge(user)
        cells, at = self.tables.cells, self._cell(user, item)
        self.counts[user] += cells[at] == 0
        cells[at] |= item << MARK_BITS | marks
        if self.exclude_for and marks & EXCLUDED:
            cells[at + 1] = max(cells[at + 1], whole_seconds(time))

    @kernel
    def _enlarge(self, user: int) -> None:
        tables = self.tables
        start, order, size = tables.starts[user], tables.orders[user], tables.size(user)
        tables.assign(user, max(2 * size, 4 * self.stride))
        for old in range(start, start + size, self.stride):
            if tables.cells[old]:
                new = self._cell(user, tables.cells[old] >> MARK_BITS)
                for k in range(self.stride):
                    tables.cells[new + k] = tables.cells[old + k]
        tables.recycle(start, order)

    @kernel
    def copy_marks(self, source: int, target: int) -> None:
        cells, start = self.tables.cells, self.tables.starts[source]
        for at in range(start, start + self.tables.size(source), self.stride):
            if cells[at]:
                marks = cells[at] & (1 << MARK_BITS) - 1
                self.note(target, cells[at] >> MARK_BITS, marks, float(cells[at + self.stride - 1]))

    @kernel
    def erase(self, user: int) -> None:
        self.tables.release(user)
        self.counts[user] = 0

    def restored(self) -> None:
        require(self._sound(), "the sets of seen items")

    @kernel
    def _sound(self) -> bool:
        for user in range(self.tables.rows.size):
            start, size, held = self.tables.starts[user], self.tables.size(user), 0
            for at in range(start, start + size, self.stride):
                held += self.tables.cells[at] != 0
                if self.tables.cells[at] >> MARK_BITS >= self.items.size:
                    return False
            if held != self.counts[user] or 4 * self.stride * held > 3 * size or 0 < size < 4 * self.stride:
                return False
        return True
