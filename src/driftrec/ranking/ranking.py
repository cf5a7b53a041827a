"""The one top-N selection."""

import math

import numpy as np

from driftrec.compiled import State, column, kernel, routine
from driftrec.ranking.filters import Filters
from driftrec.store import Store
from driftrec.store.vocabulary import ABSENT


@kernel
def beats(score: float, item: int, other_score: float, other: int) -> bool:
    """Of two equal scores, the item that the model met first wins."""
    return (score > other_score) | (score == other_score) & (item < other)


class Ranking(State):
    """Keeps the best `n` eligible items of those offered, each offered at most once.

    A list is made of sections, such as the model's items and then the fallback's. The open section is a
    heap with its worst item at the root, and `floor` is the score below which an offer is pointless.

    Evaluation wants only the rank of one `target`. A model may then `aim` at it before offering anything,
    and stop as soon as the ranking is `settled`.
    """

    def __init__(self, store: Store) -> None:
        self.filters = Filters(store)
        self.items = column(store.items.rows, np.int32, saved=False)
        self.scores = column(store.items.rows, np.float64, saved=False)
        self.own = column(store.items.rows, np.uint8, saved=False)  # 1 for the model's items, 0 for the fallback's
        self.n = 0
        self.count = 0
        self.closed = 0  # items in finished sections
        self.floor = 0.0
        self.floor_item = 0
        self.target = ABSENT
        self.aimed = False
        self.settled = False

    @classmethod
    def among(cls, items: int) -> "Ranking":
        """A ranking of so many numbered items, for work outside an engine."""
        store = Store()
        store.items.rows.resize(items)
        ranking = cls(store)
        ranking.filters.request = ranking.filters.listing = 2  # as `begin` would leave them
        return ranking

    @kernel
    def begin(self, n: int, target: int) -> None:
        self.filters.begin_list()
        self.n, self.target = min(n, len(self.items)), target
        self.count = self.closed = 0
        self.floor, self.floor_item = -math.inf, 0
        self.aimed = self.settled = False

    @kernel
    def aim(self, score: float) -> None:
        """Say what the target scores. From here on, only the items that beat it are counted."""
        self.floor, self.floor_item = score, self.target
        self.aimed = True

    @kernel
    def offer(self, item: int, score: float) -> None:
        if beats(score, item, self.floor, self.floor_item):
            allowed = self.filters.allows(item)
            if self.aimed:
                self.count += allowed
                self.settled = self.count >= self.n
            elif allowed:
                self._admit(item, score)

    @routine
    def _admit(self, item: int, score: float) -> None:
        root = self.closed
        if self.count == self.n:
            self._sink(item, score, self.count)
        else:
            at = self.count
            self.count += 1
            while at > root:
                parent = root + (at - root - 1) // 2
                if beats(score, item, self.scores[parent], self.items[parent]):
                    break
                self.items[at], self.scores[at] = self.items[parent], self.scores[parent]
                at = parent
            self.items[at], self.scores[at] = item, score
        if self.count == self.n:
            self.floor, self.floor_item = self.scores[root], self.items[root]

    @kernel
    def _sink(self, item: int, score: float, end: int) -> None:
        """Put an item in the root's place, and move it down to where it belongs before `end`."""
        items, scores, at = self.items, self.scores, self.closed
        while 2 * at - self.closed + 1 < end:
            child = 2 * at - self.closed + 1
            if child + 1 < end:
                child += beats(scores[child], items[child], scores[child + 1], items[child + 1])
            if beats(scores[child], items[child], score, item):
                break
            items[at], scores[at] = items[child], scores[child]
            at = child
        items[at], scores[at] = item, score

    @routine
    def close_section(self) -> bool:
        """Sort the open section, and say whether the list needs another.

        Its scores are capped by those above it, so that none rises down a list.
        """
        if self.aimed:
            return False
        root = self.closed
        for end in range(self.count - 1, root, -1):
            item, score = self.items[end], self.scores[end]
            self.items[end], self.scores[end] = self.items[root], self.scores[root]
            self._sink(item, score, end)
        for at in range(root, self.count):
            if root:
                self.scores[at] = min(self.scores[at], self.scores[root - 1])
            if self.count < self.n:
                self.filters.mark_listed(self.items[at])
        self.closed = self.count
        return self.count < self.n

    @kernel
    def target_rank(self) -> int:
        """From 1 to `n`, or 0 if the target is not in the list."""
        if self.aimed:
            return 0 if self.settled else self.count + 1
        for at in range(self.count):
            if self.items[at] == self.target:
                return at + 1
        return 0
