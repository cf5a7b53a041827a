"""Sums for pairs of rows."""

import numpy as np

from driftrec.compiled import Axis, State, column, kernel, require
from driftrec.compiled.lanes import LANES, find
from driftrec.store.ragged import Ragged
from driftrec.store.vocabulary import ABSENT


class PairTable(State):
    """Each row has a cell for each partner, side by side in a block that doubles as it fills."""

    def __init__(self, rows: Axis, sums: int) -> None:
        self.rows = rows
        self.blocks = Ragged(rows, np.int32)  # 1 + each partner
        self.sizes = column(rows, np.int32)
        space = self.space = self.blocks.space
        self.sums = column(space, np.float64, sums)
        self.counts = column(space, np.int32)  # of the terms in the sums
        self.opened = column(space, np.int64)  # when the cell was made

    def cell_bytes(self) -> int:
        return sum(array[0].nbytes for array in (self.blocks.cells, self.sums, self.counts, self.opened))

    @kernel
    def growth(self, row: int, more: int) -> int:
        """The most space that so many more cells in a row can take."""
        size = self.sizes[row] + more
        return int(4 * size + LANES) if size > self.blocks.size(row) else 0

    @kernel
    def partner(self, cell: int) -> int:
        return int(self.blocks.cells[cell]) - 1

    @kernel
    def find(self, row: int, partner: int) -> int:
        start, size = self.blocks.starts[row], self.sizes[row]
        place = find(self.blocks.cells, start, size, partner + 1)
        return int(start + place) if place < size else ABSENT

    @kernel
    def append(self, row: int, partner: int, now: int) -> int:
        blocks, size = self.blocks, self.sizes[row]
        if size == blocks.size(row):
            start, order = blocks.starts[row], blocks.orders[row]
            blocks.assign(row, max(2 * size, LANES))
            for k in range(size):
                self._move(start + k, blocks.starts[row] + k)
            blocks.recycle(start, order)
        self.sizes[row] += 1
        self.open(blocks.starts[row] + size, partner, now)
        return int(blocks.starts[row] + size)

    @kernel
    def open(self, cell: int, partner: int, now: int) -> None:
        """Start a cell afresh."""
        self.blocks.cells[cell], self.opened[cell], self.counts[cell] = partner + 1, now, 0
        for k in range(self.sums.shape[1]):
            self.sums[cell, k] = 0

    @kernel
    def _move(self, source: int, target: int) -> None:
        self.open(target, self.partner(source), self.opened[source])
        self.counts[target] = self.counts[source]
        for k in range(self.sums.shape[1]):
            self.sums[target, k] = self.sums[source, k]
        self.open(source, ABSENT, 0)

    @kernel
    def remove(self, row: int, cell: int) -> None:
        self.sizes[row] -= 1
        self._move(self.blocks.starts[row] + self.sizes[row], cell)
        if self.sizes[row] == 0:
            self.blocks.release(row)

    def restored(self) -> None:
        sizes, blocks = self.sizes[: self.rows.size], self.blocks.sizes(slice(self.rows.size))
        require(((sizes >= 0) & (sizes <= blocks) & (blocks % LANES == 0)).all(), "the rows of a table of pairs")
        require(self._sound(), "the partners in a table of pairs")

    @kernel
    def _sound(self) -> bool:
        for row in range(self.rows.size):
            if self.sizes[row] > self.rows.size:
                return False
            for cell in range(self.blocks.starts[row], self.blocks.starts[row] + self.sizes[row]):
                if not 0 <= self.partner(cell) < self.rows.size:
                    return False
        return True
