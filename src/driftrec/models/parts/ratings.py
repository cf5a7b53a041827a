"""The ratings matrix, as it stands."""

import math

import numpy as np

from driftrec.compiled import Array, Axis, Slots, State, column, counter, kernel, require, routine
from driftrec.compiled.words import scramble
from driftrec.models.parts.lists import Lists
from driftrec.store.histories import whole_seconds
from driftrec.store.vocabulary import ABSENT

PRIOR = 5.0  # ratings at the overall mean that each user's and item's mean starts with


class Ratings(State):
    """A cell for each rating, found by its user and item, and listed by user, by item and by age.

    A cell's `stamp` numbers it among all that were ever added, from 1.
    """

    def __init__(self, users: Axis, items: Axis) -> None:
        self.slots = Slots()
        cells = self.cells = self.slots.rows
        self.values = column(cells, np.float32)
        self.counts = column(cells, np.int64)  # events of the pair
        self.times = column(cells, np.uint32, optional=True)
        self.stamps = column(cells, np.int64)
        self.added = counter(0)
        self.by_user, self.by_item, self.by_age = Lists(users, cells), Lists(items, cells), Lists(Axis(), cells)
        self.user_sums, self.item_sums = column(users, np.float64), column(items, np.float64)
        self.sum, self.lowest, self.highest = counter(0.0), counter(0.0), counter(0.0)
        # The index is a hash table whose chains, of 1 + a cell, run from the newest.
        self.table = Axis()
        self.mask = 1023
        self.buckets = column(self.table, np.int32, saved=False)
        self.chain = column(cells, np.int32, saved=False)

    @kernel
    def size(self) -> int:
        return int(self.by_age.lengths[0])

    @kernel
    def reserve(self, count: int) -> bool:
        return self.slots.reserve(count) & self.table.reserve(4 * (self.size() + count))

    @kernel
    def _bucket(self, user: int, item: int) -> int:
        return int(scramble(user << 32 | item) & self.mask)

    @kernel
    def find(self, user: int, item: int) -> int:
        """The pair's newest cell, or `ABSENT`. Either slot may be absent too."""
        cell = int(self.buckets[self._bucket(user, item)]) - 1
        while cell != ABSENT and (self.by_user.owners[cell] != user or self.by_item.owners[cell] != item):
            cell = self.chain[cell] - 1
        return cell

    @routine
    def add(self, user: int, item: int, value: float, count: int, time: float) -> int:
        cell = self.slots.take()
        self.values[cell], self.counts[cell], self.times[cell] = value, count, whole_seconds(time)
        value = self.values[cell]
        self.lowest = min(self.lowest, value) if self.added else value
        self.highest = max(self.highest, value) if self.added else value
        self.added += 1
        self.stamps[cell] = self.added
        self.user_sums[user] += value
        self.item_sums[item] += value
        self.sum += value
        self._link(cell, user, item)
        return cell

    @kernel
    def _link(self, cell: int, user: int, item: int) -> None:
        if 2 * self.size() > self.mask:
            self.mask = 2 * self.mask + 1
            self.buckets[: self.mask + 1] = 0
            each = self.by_age.oldest(0)
            while each != ABSENT:
                self._index(each)
                each = self.by_age.newer(each)
        self.by_user.append(user, cell)
        self.by_item.append(item, cell)
        self.by_age.append(0, cell)
        self._index(cell)

    @kernel
    def _index(self, cell: int) -> None:
        bucket = self._bucket(self.by_user.owners[cell], self.by_item.owners[cell])
        self.chain[cell], self.buckets[bucket] = self.buckets[bucket], cell + 1

    @routine
    def remove(self, cell: int) -> None:
        user, item, value = self.by_user.owners[cell], self.by_item.owners[cell], self.values[cell]
        links, at = self.buckets, self._bucket(user, item)
        while links[at] != cell + 1:
            links, at = self.chain, links[at] - 1
        links[at] = self.chain[cell]
        self.by_user.remove(cell)
        self.by_item.remove(cell)
        self.by_age.remove(cell)
        self.user_sums[user] = self.user_sums[user] - value if self.by_user.lengths[user] else 0.0
        self.item_sums[item] = self.item_sums[item] - value if self.by_item.lengths[item] else 0.0
        self.sum = self.sum - value if self.size() else 0.0
        self.values[cell] = self.counts[cell] = self.times[cell] = self.stamps[cell] = self.chain[cell] = 0
        self.slots.give_back(cell)

    @kernel
    def expected(self, user: int, item: int) -> float:
        """A rating from the means alone, or NaN if there are none. Either slot may be absent."""
        mean = rating = self.sum / self.size()
        if user != ABSENT:
            rating += (self.user_sums[user] + PRIOR * mean) / (self.by_user.lengths[user] + PRIOR) - mean
        if item != ABSENT:
            rating += (self.item_sums[item] + PRIOR * mean) / (self.by_item.lengths[item] + PRIOR) - mean
        return rating

    def held(self) -> tuple[Array, Array, Array]:
        """Copies of all users, items and values."""
        cells = np.flatnonzero(self.slots.in_use())
        return self.by_user.owners[cells], self.by_item.owners[cells], self.values[cells]

    def restored(self) -> None:
        cells = np.flatnonzero(self.slots.in_use())
        require(self.table.size == self.by_age.axis.size == 0, "the index of ratings")
        require(self.added >= 0 and (self.counts[cells] > 0).all(), "the counts of ratings")
        require(((self.stamps[: self.cells.size] > 0) == self.slots.in_use()).all(), "the order of ratings")
        self.table.grow(4 * len(cells))
        self._link_all(cells[np.argsort(self.stamps[cells], kind="stable")])

    @kernel
    def _link_all(self, cells: Array) -> None:
        for cell in cells:
            self._link(cell, self.by_user.owners[cell], self.by_item.owners[cell])


@kernel
def implicit_rating(count: int) -> float:
    return math.log2(1 + count)
