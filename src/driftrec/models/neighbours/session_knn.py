"""What came near the same items in recent sessions."""

import math
from typing import Annotated, ClassVar

import numpy as np

from driftrec.compiled import State, column, fixed, kernel, routine
from driftrec.compiled.words import prefetch
from driftrec.models.learner import Learner
from driftrec.models.neighbours.knn import Neighbours
from driftrec.models.neighbours.near import Near
from driftrec.models.parts.tally import Tally
from driftrec.models.rater import Rater
from driftrec.models.spec import Spec, setting
from driftrec.ranking import LONGEST_WINDOW, Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

FAINT = 0.05  # An item that is so far from the shared one as to weigh less is left out.
# With more cells, a walk along a list waits for memory at each step. So several are first walked side by side.
CACHED_CELLS = 200_000
ABREAST, SCOUTED_STEPS = 32, 12


class SessionKNN(Spec, frozen=True, kw_only=True):
    """Session neighbours (STAN): what lay near the user's last items in the most recent sessions that have them.

    The item d events from the end of the user's history weighs exp(-d / recency). For a session s,

        sim(s) = the weights of the items that it shares, over sqrt(its length), times exp(-age / lifetime)

    with its age in events. Over the k nearest sessions, an item at distance d from the newest shared one adds
    sim(s) * exp(-d / spread). A session is a run of a user's events with one session id, or with none. Garg,
    Gupta, Malhotra, Vig and Shroff, "Sequence and time aware neighborhood for session-based recommendations", 2019.
    """

    name: ClassVar[str] = "session-knn"
    neighbours: Neighbours = 100
    sample: Annotated[int, setting("most recent sessions that are read for each item", 1, 10**6)] = 100
    history: Annotated[int, setting("last items that a list is made from", 1, LONGEST_WINDOW)] = 8
    recency: Annotated[float, setting("events back at which one of those weighs 1/e", 0.01, 1e9)] = 2.0
    lifetime: Annotated[float, setting("events after which a session weighs 1/e", 1, 1e15)] = 50_000.0
    spread: Annotated[float, setting("the distance in a session at which an item weighs 1/e", 0.01, 1000)] = 4.0

    def build(self, store: Store, seed: int) -> Learner:
        return SessionKNNLearner(self, store)


class Workspace(State):
    def __init__(self, learner: "SessionKNNLearner") -> None:
        cells = learner.ratings.cells
        self.shared, self.near = Tally(cells), Near(cells)
        self.anchors = column(cells, np.int32, saved=False)  # each session's cell of the newest shared item
        self.cursors = fixed(np.int64, ABREAST, saved=False)
        self.owned, self.scores = Tally(learner.ratings.by_item.axis), Tally(learner.ratings.by_item.axis)


class SessionKNNLearner(Rater):
    """It has a cell for each item of each session. A session is known by its first cell."""

    def __init__(self, spec: SessionKNN, store: Store) -> None:
        super().__init__(window=spec.history, learning_window=0)
        self.keep_ratings(store)
        self.k, self.sample, self.history = spec.neighbours, spec.sample, spec.history
        self.step_back, self.step_aside = math.exp(-1 / spec.recency), math.exp(-1 / spec.spread)
        self.lifetime = spec.lifetime
        cells = self.ratings.cells
        self.sessions = column(cells, np.int32, points_into=cells)
        self.codes = column(cells, np.int32, optional=True)  # of session ids
        self.lengths = column(cells, np.int32)  # of the session that starts here
        self.ended = column(cells, np.int64)  # the stamp of its last cell

    def new_scratch(self) -> State:
        return Workspace(self)

    def neighbours(self, scratch: Workspace, item: int) -> dict[int, float]:
        near, parts = scratch.near, dict[int, float]()
        for session, similarity in zip(near.rows[: near.count].tolist(), near.similarities.data, strict=False):
            self._add_session(int(scratch.anchors[session]), similarity, scratch.scores)
            if part := float(scratch.scores.sums[item]):
                user = int(self.ratings.by_user.owners[session])
                parts[user] = parts.get(user, 0.0) + part
            scratch.scores.clear()
        return parts

    @kernel
    def put(self, event: Event, count: int) -> None:
        ratings = self.ratings
        last, same = ratings.by_user.newest(event.user), ratings.find(event.user, event.item)
        goes_on = last != ABSENT and self.codes[last] == event.session
        if not (goes_on and same != ABSENT and self.sessions[same] == self.sessions[last]):
            cell = ratings.add(event.user, event.item, 1.0, 1, 0.0)
            session = self.sessions[cell] = self.sessions[last] if goes_on else cell
            self.codes[cell], self.ended[session] = event.session, ratings.added
            self.lengths[session] += 1

    @kernel
    def drop(self, cell: int) -> None:
        """Cells only ever go with all of their user's."""
        self.sessions[cell] = self.codes[cell] = self.lengths[cell] = self.ended[cell] = 0
        self.ratings.remove(cell)

    @kernel
    def recount(self, cell: int, event: Event) -> None:
        event.item, event.session = self.ratings.by_item.owners[cell], self.codes[cell]

    @routine
    def score(self, query: Query, scratch: Workspace, ranking: Ranking) -> None:
        weight = 1.0
        for item in query.items[: min(query.count, self.history)]:
            if item != query.muted and not scratch.owned.sums[item]:
                scratch.owned.add(item, weight)
            weight *= self.step_back
        for virtual in query.context.virtual:
            if virtual != ABSENT:
                scratch.owned.add(virtual, 1.0)
        self._offer(query.user, scratch, ranking)

    @routine
    def similar(self, item: int, scratch: Workspace, ranking: Ranking) -> None:
        scratch.owned.add(item, 1.0)
        self._offer(ABSENT, scratch, ranking)

    @kernel
    def _offer(self, asker: int, scratch: Workspace, ranking: Ranking) -> None:
        near = scratch.near
        self._search(asker, scratch)
        for k in range(near.count):
            if k % (ABREAST // 2) == 0 and self.ratings.cells.size > CACHED_CELLS:
                self._scout_sessions(k, scratch)
            self._add_session(scratch.anchors[near.rows[k]], near.similarities[k], scratch.scores)
        scratch.scores.offer(ranking)
        scratch.scores.clear()

    @kernel
    def _scout_items(self, scratch: Workspace) -> None:
        cells, count = scratch.cursors, min(scratch.owned.count, ABREAST)
        for k in range(count):
            cells[k] = self.ratings.by_item.newest(scratch.owned.touched[k])
        for _ in range(self.sample):
            walking = 0
            for cell in cells[:count]:
                if cell != ABSENT:
                    prefetch(self.sessions, cell)
                    cells[walking] = self.ratings.by_item.older(cell)
                    walking += 1
            count = walking
            if not count:
                break

    @kernel
    def _scout_sessions(self, first: int, scratch: Workspace) -> None:
        cells, own, count = scratch.cursors, self.ratings.by_user, min(2 * (scratch.near.count - first), ABREAST)
        for k in range(count):
            cells[k] = scratch.anchors[scratch.near.rows[first + k // 2]]
        for _ in range(SCOUTED_STEPS):
            for k in range(count):
                if cells[k] != ABSENT:
                    prefetch(self.sessions, cells[k])
                    prefetch(self.ratings.by_item.owners, cells[k])
                    cells[k] = own.older(cells[k]) if k & 1 else own.newer(cells[k])

    @kernel
    def _search(self, asker: int, scratch: Workspace) -> None:
        """The nearest sessions, other than the one that the asker is in."""
        ratings, owned, shared, near = self.ratings, scratch.owned, scratch.shared, scratch.near
        last = ABSENT if asker == ABSENT else ratings.by_user.newest(asker)
        current = ABSENT if last == ABSENT else self.sessions[last]
        if ratings.cells.size > CACHED_CELLS:
            self._scout_items(scratch)
        for item in owned.touched[: owned.count]:
            cell, left = ratings.by_item.newest(item), self.sample
            while cell != ABSENT and left:
                session = self.sessions[cell]
                if session != current:
                    if not shared.sums[session]:
                        scratch.anchors[session] = cell
                    shared.add(session, owned.sums[item])
                    left -= 1
                cell = ratings.by_item.older(cell)
        near.count = 0
        for session in shared.touched[: shared.count]:
            freshness = math.exp(-min(max(ratings.added - self.ended[session], 0) / self.lifetime, 600))
            near.add(session, shared.sums[session] * freshness / math.sqrt(max(self.lengths[session], 1)))
        near.keep(self.k)
        shared.clear()
        owned.clear()

    @kernel
    def _add_session(self, anchor: int, similarity: float, scores: Tally) -> None:
        own, items, session = self.ratings.by_user, self.ratings.by_item.owners, self.sessions[anchor]
        scores.add(items[anchor], similarity)
        before, after, weight = own.older(anchor), own.newer(anchor), self.step_aside
        while weight >= FAINT and (before != ABSENT or after != ABSENT):
            before = before if before != ABSENT and self.sessions[before] == session else ABSENT
            after = after if after != ABSENT and self.sessions[after] == session else ABSENT
            if before != ABSENT:
                scores.add(items[before], similarity * weight)
                before = own.older(before)
            if after != ABSENT:
                scores.add(items[after], similarity * weight)
                after = own.newer(after)
            weight *= self.step_aside
