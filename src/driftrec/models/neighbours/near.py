"""Room for the neighbours of one item, user or session."""

import numpy as np

from driftrec.compiled import Array, Axis, State, column, kernel

TIE = 1e-9  # Similarities that differ by a smaller share are equal but for rounding.


@kernel
def _select(values: Array, count: int, place: int) -> float:
    """The value that would be at `place` if the first `count` were in falling order. It reorders them."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = values[place], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < place else low, right if place < left else high
    return float(values[place])


class Near(State):
    def __init__(self, rows: Axis) -> None:
        self.rows = column(rows, np.int32, saved=False)
        self.similarities = column(rows, np.float64, saved=False)
        self.sizes = column(rows, np.float64, saved=False)
        self.count = 0

    @kernel
    def add(self, row: int, similarity: float) -> None:
        self.rows[self.count], self.similarities[self.count] = row, similarity
        self.count += 1

    @kernel
    def keep(self, most: int) -> None:
        """Keep those whose similarities are largest in size, and any that tie with the last of them."""
        if self.count > most:
            for k in range(self.count):
                self.sizes[k] = abs(self.similarities[k])
            least, kept = _select(self.sizes, self.count, most - 1) * (1 - TIE), 0
            for k in range(self.count):
                similarity = self.similarities[k]
                self.rows[kept], self.similarities[kept] = self.rows[k], similarity
                kept += abs(similarity) >= least
            self.count = kept

    @kernel
    def total(self) -> float:
        total = 0.0
        for similarity in self.similarities[: self.count]:
            total += abs(similarity)
        return total
