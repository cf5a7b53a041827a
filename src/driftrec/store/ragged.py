"""Rows of different lengths in flat arrays."""

import numpy as np
from numpy.typing import DTypeLike

from driftrec.compiled import Array, Axis, State, Text, column, fixed, kernel, require
from driftrec.compiled.words import hash_text, text_in, word_at

ORDERS = 32


class Ragged(State):
    """A block of cells for each row. Blocks come in powers of two, and are zeroed and reused once released."""

    def __init__(self, rows: Axis, dtype: DTypeLike) -> None:
        self.rows = rows
        self.space = Axis()
        self.cells = column(self.space, dtype)
        self.starts = column(rows, np.int32, optional=True)
        self.orders = column(rows, np.uint8, optional=True)  # A block has 2^(order - 1) cells; 0 is none.
        # For each order, 1 + the start of a spare block, whose first cell names the next in the same way.
        self.spare = fixed(np.int64, ORDERS)

    @kernel
    def size(self, row: int) -> int:
        return (1 << int(self.orders[row])) >> 1

    @kernel
    def reserve(self, cells: int) -> bool:
        return self.space.reserve(2 * cells)

    @kernel
    def assign(self, row: int, cells: int) -> None:
        """Give the row a zeroed block of at least `cells`. The caller recycles its old one."""
        order = 1
        while 1 << (order - 1) < cells:
            order += 1
        self.orders[row] = order
        if self.spare[order]:
            start = self.starts[row] = self.spare[order] - 1
            self.spare[order] = self.cells[start]
            self.cells[start] = 0
        else:
            self.starts[row] = self.space.size
            self.space.size += self.size(row)

    @kernel
    def recycle(self, start: int, order: int) -> None:
        if order:
            for k in range(1 << (order - 1)):
                self.cells[start + k] = 0
            self.cells[start] = self.spare[order]
            self.spare[order] = start + 1

    @kernel
    def release(self, row: int) -> None:
        self.recycle(self.starts[row], self.orders[row])
        self.starts[row] = self.orders[row] = 0

    def sizes(self, rows: Array | slice) -> Array:
        return (1 << self.orders[rows].astype(np.int64)) >> 1

    def restored(self) -> None:
        require(self._sound(np.zeros(self.space.size, np.uint8)), "blocks that overlap")

    @kernel
    def _sound(self, claimed: Array) -> bool:
        for row in range(self.rows.size):
            if self.orders[row] >= ORDERS or not _claim(claimed, self.starts[row], self.size(row)):
                return False
        for order in range(1, ORDERS):
            start, size = self.spare[order] - 1, 1 << (order - 1)
            while start != -1:
                if not _claim(claimed, start, size):
                    return False
                for k in range(1, size):
                    if self.cells[start + k]:
                        return False
                start = self.cells[start] - 1
        return True


@kernel
def _claim(claimed: Array, start: int, size: int) -> bool:
    if not 0 <= start <= len(claimed) - size:
        return False
    block, taken = claimed[start : start + size], 0
    for k in range(size):
        taken += block[k]
        block[k] = 1
    return taken == 0


class Texts(State):
    """A text for each row, empty at first."""

    def __init__(self, rows: Axis) -> None:
        self.words = Ragged(rows, np.int64)
        self.lengths = column(rows, np.int32, optional=True)

    @kernel
    def reserve(self, text: Text) -> bool:
        return self.words.reserve(len(text) // 8 + 1)

    @kernel
    def put(self, row: int, text: Text) -> None:
        self.clear(row)
        self.words.assign(row, (len(text) + 7) // 8)
        self.lengths[row] = len(text)
        for at in range(0, len(text), 8):
            self.words.cells[self.words.starts[row] + at // 8] = word_at(text, at)

    @kernel
    def clear(self, row: int) -> None:
        self.words.release(row)
        self.lengths[row] = 0

    @kernel
    def equals(self, row: int, text: Text) -> bool:
        if self.lengths[row] != len(text):
            return False
        start, at = self.words.starts[row], 0
        while at < len(text) and self.words.cells[start + (at >> 3)] == word_at(text, at):
            at += 8
        return at >= len(text)

    @kernel
    def hash(self, row: int, key: int) -> int:
        return hash_text(text_in(self.words.cells, self.words.starts[row], self.lengths[row]), key)

    def get(self, rows: Array | list[int]) -> list[str]:
        held = self.words.cells.data.cast("B")
        spans = zip(self.words.starts[rows].tolist(), self.lengths[rows].tolist(), strict=True)
        return [str(held[8 * start : 8 * start + length], "utf-8", "replace") for start, length in spans]

    def restored(self) -> None:
        lengths = self.lengths[: self.words.rows.size]
        require(((lengths >= 0) & (lengths <= 8 * self.words.sizes(slice(len(lengths))))).all(), "the length of a text")
