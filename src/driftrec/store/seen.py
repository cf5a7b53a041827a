"""Which items each user has had, and which of those stay out of their lists."""

import numpy as np

from driftrec.compiled import Array, Axis, State, column, kernel, require, routine
from driftrec.compiled.lanes import LANES, lowest_bit, matches
from driftrec.compiled.words import prefetch
from driftrec.store.histories import whole_seconds
from driftrec.store.ragged import Ragged

HAD, EXCLUDED, DISLIKED = 1, 2, 4
MARK_BITS = 3
MARKS = (1 << MARK_BITS) - 1
MOST_ITEMS = 2 ** (32 - MARK_BITS) - 64


@kernel
def _home(item: int, size: int) -> int:
    return (item * 0x9E3779B1 >> 24) & (size - 1)


class Seen(State):
    """A hash table for each user, with linear probing, at most three quarters full.

    An entry is 1 + an item, with its marks in the low bits. Where exclusion ends after `exclude_for` seconds,
    the block is twice as long, and its second half has the time of the last event that excluded each item.
    """

    def __init__(self, users: Axis, items: Axis, exclude_for: float | None) -> None:
        self.items = items
        self.tables = Ragged(users, np.uint32)
        self.counts = column(users, np.int32)
        self.exclude_for = float(exclude_for or 0)
        self.timed = 1 if exclude_for else 0
        # These let a reader bring its copy of one user's exclusions up to date, after a single change.
        self.changes = 0
        self.last_item = 0

    @kernel
    def _size(self, user: int) -> int:
        return self.tables.size(user) >> self.timed

    @kernel
    def _cell(self, user: int, item: int) -> int:
        """The cell that holds the item, or the empty one where it belongs. The user has a table."""
        cells, start, size = self.tables.cells, self.tables.starts[user], self._size(user)
        at = _home(item, size)
        while True:
            found = matches(cells, start + at, item + 1, MARK_BITS) | matches(cells, start + at, 0, 0)
            found &= (1 << min(size - at, LANES)) - 1
            if found:
                return int(start + at + lowest_bit(found))
            at = (at + LANES) * (at + LANES < size)

    @kernel
    def prefetch_cell(self, user: int, item: int) -> None:
        at = self.tables.starts[user] + _home(item, self._size(user))
        prefetch(self.tables.cells, at)
        prefetch(self.tables.cells, at + LANES - 1)

    @kernel
    def marks(self, user: int, item: int) -> int:
        return int(self.tables.cells[self._cell(user, item)] & MARKS) if self.counts[user] else 0

    @routine
    def excludes(self, user: int, item: int, time: float) -> bool:
        marks = self.marks(user, item)
        if self.timed and marks & (EXCLUDED | DISLIKED) == EXCLUDED:
            return bool(time - self.tables.cells[self._cell(user, item) + self._size(user)] < self.exclude_for)
        return marks > HAD

    @kernel
    def stamp_excluded(self, user: int, stamps: Array, stamp: int) -> None:
        """Set `stamps[1 + item]` for each item that is excluded, regardless of age. `stamps[0]` may be set too."""
        start = self.tables.starts[user]
        for at in range(start, start + self._size(user)):
            entry = self.tables.cells[at]
            stamps[(entry >> MARK_BITS) * (entry & MARKS > HAD)] = stamp

    @kernel
    def reserve(self, user: int, more: int) -> bool:
        """Room for `more` items. `user` may be absent."""
        held = self.counts[user] if user >= 0 else 0
        return self.tables.reserve(4 * (held + more) << self.timed)

    @routine
    def note(self, user: int, item: int, marks: int, time: float) -> None:
        if 4 * (self.counts[user] + 1) > 3 * self._size(user):
            self._enlarge(user)
        cells, at = self.tables.cells, self._cell(user, item)
        self.counts[user] += cells[at] == 0
        self.changes, self.last_item = self.changes + 1, item
        cells[at] |= (item + 1) << MARK_BITS | marks
        if self.timed and marks & EXCLUDED:
            at += self._size(user)
            cells[at] = max(cells[at], whole_seconds(time))

    @kernel
    def _enlarge(self, user: int) -> None:
        """Quicker than a `_cell` for each entry: the new table is sparse, and no item is in it yet."""
        tables, cells = self.tables, self.tables.cells
        start, order, size = tables.starts[user], tables.orders[user], self._size(user)
        tables.assign(user, max(2 * size, 4) << self.timed)
        new_start, new_size = tables.starts[user], self._size(user)
        for first in range(start, start + size, LANES):
            held = ~matches(cells, first, 0, 0) & (1 << min(size, LANES)) - 1
            while held:
                old = first + lowest_bit(held)
                held &= held - 1
                at = _home((cells[old] >> MARK_BITS) - 1, new_size)
                while cells[new_start + at]:
                    at = (at + 1) & (new_size - 1)
                cells[new_start + at] = cells[old]
                if self.timed:
                    cells[new_start + at + new_size] = cells[old + size]
        tables.recycle(start, order)

    @kernel
    def copy_marks(self, source: int, target: int) -> None:
        cells, start, size = self.tables.cells, self.tables.starts[source], self._size(source)
        for at in range(start, start + size):
            if cells[at]:
                time = float(cells[at + size]) if self.timed else 0.0
                self.note(target, (cells[at] >> MARK_BITS) - 1, cells[at] & MARKS, time)

    @kernel
    def erase(self, user: int) -> None:
        self.tables.release(user)
        self.counts[user] = 0
        self.changes += 2

    def restored(self) -> None:
        require(self._sound(), "the sets of seen items")

    @kernel
    def _sound(self) -> bool:
        for user in range(self.tables.rows.size):
            start, size, held, sound = self.tables.starts[user], self._size(user), 0, 0
            cells, items = self.tables.cells[start : start + size], self.items.size
            for at in range(size):
                held += cells[at] != 0
                sound += (cells[at] > MARKS) & (cells[at] >> MARK_BITS <= items)
            if not held == sound == self.counts[user] or 4 * held > 3 * size:
                return False
        return True
