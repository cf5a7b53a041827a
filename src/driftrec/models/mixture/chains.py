"""A set of Markov chains, laid out for kernels."""

import itertools
from collections.abc import Sequence

import numpy as np

from driftrec.compiled import Array, Axis, State, column, fixed, kernel, require
from driftrec.compiled.lanes import LANES, padded
from driftrec.models.mixture.table import Family, Table
from driftrec.models.parts.sparse import Sparse, stacked


class Chains(State):
    """Activity k moves from i to j with probability table(i, j) * emphasis[j, k] * scales[i, k].

    `sizes` has the number of activities in each family. An item without emphasis is unknown to the chains.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.count = sum(sizes)
        self.firsts = np.cumsum([0, *sizes])  # each family's first activity
        self.items = Axis()
        self.grouped = fixed(np.uint8, len(sizes))
        self.floors = column(self.items, np.float64, len(sizes))
        self.emphasis = column(self.items, np.float32, padded(self.count))
        self.rows_of = Sparse()  # row `family * items.size + item` names the item's rows of `links`
        self.links = Sparse()
        self.scales = column(self.items, np.float64, self.count, saved=False)
        self.masses = fixed(np.float64, self.count, saved=False)  # the sums of emphasis
        self.known = column(self.items, np.uint8, saved=False)
        # The known items in blocks of like emphasis, and each block's highest, by which a list skips most blocks.
        self.order = column(self.items, np.int32, saved=False)
        self.known_count = 0
        self.blocks = Axis()
        self.peaks = column(self.blocks, np.float32, padded(self.count), saved=False)

    def fill(self, families: Sequence[Family]) -> None:
        tables = [family.table for family in families]
        size = len(tables[0].floors)
        self.items.resize(size)
        self.grouped[:] = [table.groups is not None for table in tables]
        self.floors[:size] = np.column_stack([table.floors for table in tables])
        self.emphasis[:size, : self.count] = np.hstack([family.emphasis for family in families])
        self.rows_of.fill(stacked([table.rows_of_items() for table in tables], diagonally=True))
        self.links.fill(stacked([table.links for table in tables]))
        self.restored()

    def restored(self) -> None:
        size = self.items.size
        if not size:
            return self.blocks.resize(0)
        emphasis, links = self.emphasis[:size, : self.count], self.links.matrix(size)
        rows_of = self.rows_of.matrix(links.shape[0])
        require(rows_of.shape[0] == size * len(self.grouped), "the rows of a mixture")
        for family, (first, stop) in enumerate(itertools.pairwise(self.firsts)):
            rows, floors = rows_of[family * size : (family + 1) * size], self.floors[:size, family]
            table = Table(floors, links, rows) if self.grouped[family] else Table(floors, rows @ links)
            totals = table.totals(emphasis[:, first:stop])
            self.scales[:size, first:stop] = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 1e-200)
        return self._arrange(emphasis)

    def _arrange(self, emphasis: Array) -> None:
        size = len(emphasis)
        self.masses[:] = emphasis.sum(axis=0, dtype=np.float64)
        self.known[:size] = (emphasis > 0).any(axis=1)
        known = np.flatnonzero(self.known[:size])
        shares = emphasis[known] / np.maximum(self.masses, 1e-200)
        order = known[np.lexsort((-shares.max(axis=1), shares.argmax(axis=1)))]
        order = order[np.lexsort((order, np.arange(len(order)) // LANES))]  # so a block starts with its lowest item
        self.order[:] = 0
        self.order[: len(order)], self.known_count = order, len(order)
        self.blocks.resize(-(-len(order) // LANES))
        self.peaks[: self.blocks.size] = np.maximum.reduceat(self.emphasis[order], np.arange(0, len(order), LANES))

    @kernel
    def knows(self, item: int) -> bool:
        return 0 <= item < self.items.size and self.known[item] != 0

    @kernel
    def probabilities(self, source: int, target: int, out: Array) -> None:
        """Each activity's probability of a move between two different items."""
        rows_of = self.rows_of
        for family in range(len(self.grouped)):
            weight, row = self.floors[source, family], family * self.items.size + source
            for at in range(rows_of.starts[row], rows_of.starts[row + 1]):
                weight += self.links.value(rows_of.places[at], target)
            for k in range(self.firsts[family], self.firsts[family + 1]):
                out[k] = weight * self.emphasis[target, k] * self.scales[source, k]
