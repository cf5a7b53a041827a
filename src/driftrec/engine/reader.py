"""The one reading path: a query, the model's candidates, the fallback, and whatever is left."""

import math

import numpy as np

from driftrec.compiled import Array, State, Text, kernel
from driftrec.engine.batch import TextColumn, session_code
from driftrec.engine.core import Core
from driftrec.ranking import Query, Ranking
from driftrec.store.vocabulary import ABSENT

NO_SCORE = 0.0  # of an item that has had no event


class Reader(State):
    """The scratch space of one thread. Nothing here writes to the core."""

    def __init__(self, core: Core, repeats: bool) -> None:
        self.core = core
        self.repeats = repeats
        self.query = Query(core.store)
        self.ranking = Ranking(core.store)
        self.scratch = core.model.new_scratch()
        self.own = 0  # how many of the list's first items are the model's own, for this query

    @kernel
    def ask(self, user: int, time: float, session: int) -> None:
        """Start a request. `user` may be absent, and `time` NaN."""
        if math.isnan(time):
            time = self.core.store.clock.now
        self.query.recall(user, self.core.model.window, time, session)
        self.ranking.filters.begin(user, time)

    @kernel
    def ask_by_id(self, user_id: Text, time: float, session: Text) -> None:
        self.ask(self.core.store.users.find(user_id), time, session_code(session))

    @kernel
    def add_earlier(self, item_id: Text) -> None:
        """Extend an anonymous history into the past."""
        items = self.core.store.items
        item = items.find(item_id)
        if item != ABSENT:
            if not self.repeats:
                self.ranking.filters.exclude(item)
            if items.counts[item]:
                self.query.add_earlier(item)

    @kernel
    def exclude(self, items: Array) -> None:
        for item in items:
            self.ranking.filters.exclude(item)

    @kernel
    def rank(self, n: int, target: int) -> int:
        """Make the list, and return its length."""
        model, ranking = self.core.model, self.ranking
        ranking.begin(n, target)
        if self.core.fitted() and (self.query.length or not model.personal):
            model.score(self.query, self.scratch, ranking)
        self.own = ranking.count if self.query.length else 0
        return self._complete()

    @kernel
    def rank_similar(self, item_id: Text, n: int) -> int:
        item, ranking = self.core.store.items.find(item_id), self.ranking
        ranking.begin(n, ABSENT)
        if item != ABSENT:
            ranking.filters.exclude(item)
            if self.core.fitted():
                self.core.model.similar(item, self.scratch, ranking)
        self.own = ranking.count
        return self._complete()

    @kernel
    def _complete(self) -> int:
        ranking = self.ranking
        if ranking.close_section():
            self.core.fallback.offer(ranking)
            if ranking.close_section():
                self._offer_unlearned()
                ranking.close_section()
        return ranking.count

    @kernel
    def _offer_unlearned(self) -> None:
        ranking, filters = self.ranking, self.ranking.filters
        for k in range(filters.choice_count if filters.restricted else self.core.store.items.rows.size):
            ranking.offer(filters.choices[k] if filters.restricted else k, NO_SCORE)

    @kernel
    def rank_many(self, users: TextColumn, lists: "Lists", start: int, stop: int) -> None:
        ranking = self.ranking
        for k in range(start, stop):
            user = self.core.store.users.find(users.bytes[users.ends[k] : users.ends[k + 1]])
            self.ask(user, lists.time, 0)
            ranking.filters.restricted = lists.restricted
            self.exclude(lists.excluded)
            count = lists.lengths[k] = max(self.rank(lists.offset + lists.items.shape[1], ABSENT) - lists.offset, 0)
            lists.own[k] = self.own - lists.offset
            for at in range(count):
                lists.items[k, at] = ranking.items[lists.offset + at]
                lists.scores[k, at] = ranking.scores[lists.offset + at]


class Lists(State):
    """A request for many users, and room for its answers."""

    def __init__(self, users: int, n: int, offset: int, time: float, excluded: Array) -> None:
        self.offset, self.time, self.excluded = offset, time, excluded
        self.restricted = False
        self.items = np.zeros((users, n), np.int32)
        self.scores = np.zeros((users, n), np.float64)
        self.lengths = np.zeros(users, np.int32)
        self.own = np.zeros(users, np.int32)
