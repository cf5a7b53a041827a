"""Rows threaded into a list for each owner."""

import numpy as np

from driftrec.compiled import Axis, State, column, kernel
from driftrec.store.vocabulary import ABSENT


class Lists(State):
    """Doubly linked, in order of arrival. Only `owners` is saved: whoever loads it links the rows again.

    A link is 1 + a row, so that zeros are empty lists.
    """

    def __init__(self, owners: Axis, rows: Axis) -> None:
        self.axis = owners
        self.owners = column(rows, np.int32, points_into=owners, optional=True)
        self.lengths = column(owners, np.int32, saved=False)
        self.ends = column(owners, np.int32, 2, saved=False)  # the newest and the oldest
        self.before = column(rows, np.int32, saved=False)
        self.after = column(rows, np.int32, saved=False)

    @kernel
    def newest(self, owner: int) -> int:
        return int(self.ends[owner, 0]) - 1

    @kernel
    def oldest(self, owner: int) -> int:
        return int(self.ends[owner, 1]) - 1

    @kernel
    def older(self, row: int) -> int:
        return int(self.before[row]) - 1

    @kernel
    def newer(self, row: int) -> int:
        return int(self.after[row]) - 1

    @kernel
    def first_of_last(self, owner: int, count: int) -> int:
        """The oldest of the owner's newest `count` rows."""
        if self.lengths[owner] <= count:
            return self.oldest(owner)
        row = self.newest(owner)
        for _ in range(count - 1):
            row = self.older(row)
        return row

    @kernel
    def append(self, owner: int, row: int) -> None:
        newest = self.newest(owner)
        if owner:  # Where there is one owner, the column stays unwritten.
            self.owners[row] = owner
        self.before[row] = newest + 1
        if newest == ABSENT:
            self.ends[owner, 1] = row + 1
        else:
            self.after[newest] = row + 1
        self.ends[owner, 0] = row + 1
        self.lengths[owner] += 1

    @kernel
    def remove(self, row: int) -> None:
        owner, older, newer = self.owners[row], self.older(row), self.newer(row)
        if older == ABSENT:
            self.ends[owner, 1] = newer + 1
        else:
            self.after[older] = newer + 1
        if newer == ABSENT:
            self.ends[owner, 0] = older + 1
        else:
            self.before[newer] = older + 1
        if owner:
            self.owners[row] = 0
        self.before[row] = self.after[row] = 0
        self.lengths[owner] -= 1
