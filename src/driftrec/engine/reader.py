"""The one reading path: a query, the model's candidates, the fallback, and whatever is left."""

import math
from collections.abc import Sequence

import numpy as np

from driftrec.compiled import Array, State, Text, kernel, routine
from driftrec.engine.batch import TextColumn, session_code
from driftrec.engine.core import Core
from driftrec.ranking import Query, Ranking
from driftrec.ranking.variety import Variety
from driftrec.store import Event
from driftrec.store.context import value_code
from driftrec.store.vocabulary import ABSENT

NO_SCORE = 0.0  # of an item that has had no event
FOR_QUERY = -2


class Reader(State):
    """The scratch space of one thread. Nothing here writes to the core."""

    def __init__(self, core: Core, repeats: bool, scratch: State | None = None) -> None:
        self.core = core
        self.repeats = repeats
        self.query = Query(core.store)
        self.ranking = Ranking(core.store)
        self.scratch = core.model.new_scratch() if scratch is None else scratch
        self.variety = Variety(core.store)

    @kernel
    def ask(self, user: int, time: float, session: int) -> None:
        """Start a request. `user` may be absent, and `time` NaN."""
        if math.isnan(time):
            time = self.core.store.clock.now
        self.query.recall(user, self.core.model.window, time, session)
        self.query.context.codes[:] = 0
        self.ranking.filters.begin(user, time)
        self.variety.share = 1.0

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
                self.ranking.filters.exclude_own(item)
            if items.counts[item]:
                self.query.add_earlier(item)

    @kernel
    def add_later(self, event: Event) -> None:
        """Extend the history by an event that has not been learned."""
        if event.item != ABSENT:
            if not self.repeats:
                self.ranking.filters.exclude_own(event.item)
            if self.core.store.items.counts[event.item]:
                self.query.add_later(event)

    @kernel
    def exclude(self, items: Array) -> None:
        for item in items:
            self.ranking.filters.exclude(item)

    @routine
    def make_list(self, n: int, like: int) -> int:
        """Make the list for the query or, unless it is `FOR_QUERY`, of items like `like`. Returns its length."""
        capped = self.variety.share < 1
        depth = 4 * n + 24 if capped else n
        while True:
            count = self.rank(depth, ABSENT) if like == FOR_QUERY else self._rank_similar(like, depth)
            if not capped or self.variety.rearrange(self.ranking, n):
                return min(count, n)
            depth *= 8

    @routine
    def rank(self, n: int, target: int) -> int:
        model, ranking = self.core.model, self.ranking
        ranking.begin(n, target)
        informed = self._informed()
        if informed or not model.personal:
            model.score(self.query, self.scratch, ranking)
        return self._complete(ranking.count if informed else 0)

    @kernel
    def _informed(self) -> bool:
        """Whether the query has a history or a context that was learned."""
        self.query.find_context()
        return self.query.length > 0 or self.query.context.known

    @kernel
    def predict(self, item: int) -> float:
        """`item` may be absent."""
        self.query.find_context()
        return self.core.model.predict(self.query, self.scratch, item)

    @kernel
    def _rank_similar(self, item: int, n: int) -> int:
        ranking = self.ranking
        ranking.begin(n, ABSENT)
        if item != ABSENT:
            ranking.filters.exclude(item)
            self.core.model.similar(item, self.scratch, ranking)
        return self._complete(ranking.count)

    @kernel
    def appraise(self, item: int, muted: int) -> float:
        """The model's score for one item, with no evidence from the history's item `muted`; or NaN."""
        self.query.muted = muted
        self.ranking.begin(1, ABSENT)
        if self._informed():
            return self.core.model.appraise(self.query, self.scratch, self.ranking, item)
        return math.nan

    @kernel
    def _complete(self, own: int) -> int:
        ranking = self.ranking
        if ranking.close_section():
            self.core.fallback.offer(ranking)
            if ranking.close_section():
                self._offer_unlearned()
                ranking.close_section()
        for at in range(0 if ranking.aimed else ranking.count):
            ranking.own[at] = at < own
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
            self.query.context.take(lists.context)
            ranking.filters.restricted, self.variety.share = lists.restricted, lists.share
            self.exclude(lists.excluded)
            count = lists.lengths[k] = max(
                self.make_list(lists.offset + lists.items.shape[1], FOR_QUERY) - lists.offset, 0
            )
            for at in range(count):
                lists.items[k, at] = ranking.items[lists.offset + at]
                lists.scores[k, at] = ranking.scores[lists.offset + at]
                lists.own[k, at] = ranking.own[lists.offset + at]


class Lists(State):
    """A request for many users, and room for its answers."""

    def __init__(self, users: int, n: int, offset: int, time: float, context: Sequence[str], excluded: Array) -> None:
        self.context = np.array([value_code(value) for value in context], np.int64)
        self.offset, self.time, self.excluded = offset, time, excluded
        self.restricted = False
        self.share = 1.0
        self.items = np.zeros((users, n), np.int32)
        self.scores = np.zeros((users, n), np.float64)
        self.lengths = np.zeros(users, np.int32)
        self.own = np.zeros((users, n), np.uint8)
