"""An order of recency among rows."""

import numpy as np

from driftrec.compiled import Array, Axis, State, column, counter, kernel, require, routine


class Queue(State):
    """Rows in a ring, from `oldest` round to the newest."""

    def __init__(self, rows: Axis) -> None:
        self.rows = rows
        self.newer = column(rows, np.int32, points_into=rows, optional=True)
        self.older = column(rows, np.int32, points_into=rows, optional=True)
        self.oldest = counter(0)
        self.size = counter(0)

    @routine
    def remove(self, row: int) -> None:
        older, newer = self.older[row], self.newer[row]
        self.newer[older], self.older[newer] = newer, older
        self.newer[row] = self.older[row] = 0
        self.size -= 1
        if row == self.oldest:
            self.oldest = newer

    @routine
    def push(self, row: int) -> None:
        if self.size == 0:
            self.oldest = self.older[row] = row
        newest = self.older[self.oldest]
        self.older[row], self.newer[row] = newest, self.oldest
        self.newer[newest] = self.older[self.oldest] = row
        self.size += 1

    @kernel
    def rotate(self) -> int:
        """Make the oldest row the newest, and return it."""
        row, self.oldest = self.oldest, self.newer[self.oldest]
        return row

    @kernel
    def links_exactly(self, members: Array) -> bool:
        """Whether the ring holds the marked rows and no others. It clears the marks."""
        row = self.oldest
        for _ in range(self.size):
            if row >= len(members) or not members[row] or self.older[self.newer[row]] != row:
                return False
            members[row], row = False, self.newer[row]
        for member in members:
            if member:
                return False
        return row == self.oldest

    def restored(self) -> None:
        require(0 <= self.oldest < max(self.rows.size, 1), "an order of recency")
