"""A copy of item vectors at half the size.

A scan of many items waits on memory. So it reads this copy, and the true vectors only where the copy says, to
within its rounding, that an item might make the list. The list is the same either way.
"""

import numpy as np

from driftrec.compiled import Array, Axis, State, column, fixed, kernel, routine
from driftrec.compiled.lanes import LANES, Lanes, dots, greatest, highest, load, magnitude, spread, store, total

COARSE_FROM = 8192  # items; fewer fit in the processor's cache
STEP = 2.0**-12
MOST_STEPS = 32_767
STRIDE = 4 * LANES  # items that a scan scores before it looks at any, which spares it most wrong guesses at branches


class CoarseQuery(State):
    def __init__(self, coarse: "Coarse") -> None:
        self.vector = fixed(np.int16, coarse.values.shape[1], saved=False)
        self.scores = fixed(np.float32, STRIDE, saved=False)
        self.unit = 0.0  # what one step of a product is worth
        self.error = 0.0  # how far a product may be from the true one


class Coarse(State):
    def __init__(self, items: Axis, factors: int) -> None:
        self.items = items
        self.values = column(items, np.int16, -(-factors // (2 * LANES)) * 2 * LANES, saved=False)
        self.kept = False
        self.largest = 0.0  # of any coordinate so far

    @kernel
    def update(self, vectors: Array, item: int) -> None:
        """To be called after each change to an item's vector."""
        if self.kept:
            self._copy(vectors, item)
        elif self.items.size >= COARSE_FROM:
            self.kept = True
            for each in range(self.items.size):
                self._copy(vectors, each)

    @routine
    def _copy(self, vectors: Array, item: int) -> None:
        for f in range(0, vectors.shape[1], LANES):
            exact = load(vectors[item], f)
            self.largest = max(self.largest, highest(magnitude(exact)))
            if self.usable():
                store(self.values[item], f, exact * (1 / STEP))

    @kernel
    def usable(self) -> bool:
        return self.kept and self.largest < MOST_STEPS * STEP

    @kernel
    def prepare(self, vector: Array, query: CoarseQuery) -> None:
        sizes = peaks = spread(1e-20)
        for f in range(0, len(vector), LANES):
            sizes, peaks = sizes + magnitude(load(vector, f)), greatest(magnitude(load(vector, f)), peaks)
        step = highest(peaks) / (MOST_STEPS - 1)
        for f in range(0, len(vector), LANES):
            store(query.vector, f, load(vector, f) / step)
        query.unit = step * STEP
        # The items' rounding, the query's, and float32's own.
        rounding = total(sizes) * STEP / 2 + 0.51 * step * len(vector) * (self.largest + STEP)
        query.error = rounding + total(sizes) * (len(vector) + 64) * 2.0**-23 + 2.0**-21

    @kernel
    def products(self, first: int, query: CoarseQuery) -> Lanes:
        return dots(self.values, None, first, query.vector) * query.unit
