"""Reorders a model's list by how its items fare in the context."""

import numpy as np

from driftrec.compiled import State, fixed, kernel, routine
from driftrec.models.learner import Learner
from driftrec.models.parts.lifts import Lifts
from driftrec.models.wrapper import Wrapper
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

DEPTH = 100  # items that are reordered
POOR = 0.5  # An item with a lower lift is dropped.


class Shortlist(State):
    def __init__(self, inner: State) -> None:
        self.inner = inner
        self.items = fixed(np.int32, DEPTH, saved=False)


class PostFilter(Wrapper):
    """The item at rank r scores lift / r, the lift being a product over the dimensions.

    If it `drops`, the order stays, but poor items go beneath the rest.
    """

    def __init__(self, inner: Learner, store: Store, drops: bool) -> None:
        super().__init__(inner)
        self.drops = drops
        self.lifts = Lifts(store)

    def new_scratch(self) -> State:
        return Shortlist(self.inner.new_scratch())

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return self.lifts.reserve() & self.inner.reserve(event, steps)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        self.inner.learn(event, query)
        self.lifts.add(event)

    @kernel
    def _reweighted(self, query: Query, item: int, rank: int) -> float:
        lift = 1.0
        for dimension, virtual in enumerate(query.context.items):
            lift *= self.lifts.of(item, dimension, virtual)
        return 1 / (rank + DEPTH * (lift < POOR)) if self.drops else lift / rank

    @kernel
    def _shortlist(self, query: Query, scratch: Shortlist, ranking: Ranking) -> int:
        ranking.begin(DEPTH, ABSENT)
        self.inner.score(query, scratch.inner, ranking)
        ranking.close_section()
        for k in range(ranking.count):
            scratch.items[k] = ranking.items[k]
        return ranking.count

    @routine
    def score(self, query: Query, scratch: Shortlist, ranking: Ranking) -> None:
        if not query.context.known:
            return self.inner.score(query, scratch.inner, ranking)
        n, target = ranking.n, ranking.target
        count = self._shortlist(query, scratch, ranking)
        ranking.begin(n, ABSENT)
        for k in range(count):
            ranking.offer(scratch.items[k], self._reweighted(query, scratch.items[k], k + 1))
        if count == DEPTH and ranking.close_section():
            self.inner.score(query, scratch.inner, ranking)
        ranking.target = target
        return None

    @kernel
    def appraise(self, query: Query, scratch: Shortlist, ranking: Ranking, item: int) -> float:
        ranking.filters.restricted = False
        for k in range(self._shortlist(query, scratch, ranking) if query.context.known else 0):
            if scratch.items[k] == item:
                return self._reweighted(query, item, k + 1)
        return self.inner.appraise(query, scratch.inner, ranking, item)

    @routine
    def similar(self, item: int, scratch: Shortlist, ranking: Ranking) -> None:
        self.inner.similar(item, scratch.inner, ranking)

    @kernel
    def predict(self, query: Query, scratch: Shortlist, item: int) -> float:
        return self.inner.predict(query, scratch.inner, item)
