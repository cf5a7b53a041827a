"""Caps each category's share of a list."""

import math

import numpy as np

from driftrec.compiled import State, column, kernel, routine
from driftrec.ranking.ranking import Ranking
from driftrec.store import Store

FURTHEST = 10_000  # places down the ranking that are searched for an item that fits


class Variety(State):
    """Of a list's first k items, a category may have `share` * k, rounded up. So pages still make up one list."""

    def __init__(self, store: Store) -> None:
        self.categories = store.items.categories
        self.names = store.items.category_names.rows
        self.used = column(self.names, np.int32, saved=False)
        self.share = 1.0

    @kernel
    def _count(self, item: int, change: int) -> int:
        """Add `change` to each of the item's categories, and return the count of the fullest."""
        start, fullest = self.categories.starts[item], 0
        for category in self.categories.cells[start : start + self.categories.size(item)]:
            if 0 < category <= self.names.size:
                self.used[category - 1] += change
                fullest = max(fullest, self.used[category - 1])
        return fullest

    @routine
    def rearrange(self, ranking: Ranking, n: int) -> bool:
        """Give each of the first `n` places to the best item that fits, or if none does, to the best.

        False if the ranking was cut off before one that fits could be found.
        """
        items, scores, own, placed = ranking.items, ranking.scores, ranking.own, 0
        while placed < min(n, ranking.count):
            cap, pick, end = math.ceil(self.share * (placed + 1) - 1e-9), placed, min(placed + FURTHEST, ranking.count)
            while pick < end and self._count(items[pick], 0) >= max(cap, 1):
                pick += 1
            if pick == ranking.n < placed + FURTHEST:
                break
            pick = placed if pick == end else pick
            moved = items[pick], scores[pick], own[pick]
            for at in range(pick, placed, -1):
                items[at], scores[at], own[at] = items[at - 1], scores[at - 1], own[at - 1]
            items[placed], scores[placed], own[placed] = moved
            if placed:
                scores[placed] = min(scores[placed], scores[placed - 1])
            self._count(items[placed], 1)
            placed += 1
        for item in items[:placed]:
            self._count(item, -1)
        return placed == min(n, ranking.count)
