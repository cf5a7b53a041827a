"""What like users had."""

import math
from typing import Annotated, ClassVar

from driftrec.compiled import kernel, routine
from driftrec.models.learner import Learner
from driftrec.models.neighbours.knn import KNN, KNNLearner, Links, Neighbours, Reach, Workspace
from driftrec.models.neighbours.near import Near
from driftrec.models.spec import setting
from driftrec.ranking import Query, Ranking
from driftrec.store import Store
from driftrec.store.vocabulary import ABSENT


class UserKNN(KNN, frozen=True, kw_only=True):
    """User neighbours: what the users most like this one had.

    With F(u, v) items that both had, sim(u, v) = F(u, v) / sqrt(F(u, u) * F(v, v)). Over the k nearest users v, and
    with r(v, i) = 0 unless i is among the last `history` that v rated,

        score(i) = the sum of sim(u, v) * r(v, i), divided by that of sim(u, v).

    Papagelis, Rousidis, Plexousakis and Theoharopoulos, "Incremental collaborative filtering for highly-scalable
    recommendation algorithms", 2005.
    """

    name: ClassVar[str] = "user-knn"
    neighbours: Neighbours = 64
    reach: Reach = 32
    links: Links = 64
    history: Annotated[int, setting("last items of each neighbour that count; 0 for all", 0, 10**9)] = 100

    def build(self, store: Store, seed: int) -> Learner:
        return UserKNNLearner(self, store, seed, False, self.history)


class UserKNNLearner(KNNLearner):
    def neighbours(self, scratch: Workspace, item: int) -> dict[int, float]:
        near = scratch.near
        users, similarities = near.rows[: near.count].tolist(), near.similarities[: near.count].tolist()
        parts = (
            weight * self._given(user, item) / near.total() for user, weight in zip(users, similarities, strict=True)
        )
        return {user: part for user, part in zip(users, parts, strict=True) if part > 0}

    @kernel
    def _given(self, user: int, item: int) -> float:
        ratings, cell = self.ratings, self.ratings.find(user, item)
        if cell == ABSENT or ratings.stamps[cell] < ratings.stamps[ratings.by_user.first_of_last(user, self.history)]:
            return 0.0
        return float(ratings.values[cell])

    @routine
    def score(self, query: Query, scratch: Workspace, ranking: Ranking) -> None:
        has_row = query.user != ABSENT
        for virtual in query.context.virtual:
            has_row &= virtual == ABSENT or self.ratings.find(query.user, virtual) != ABSENT
        if has_row:
            self.nearest(query.user, scratch.near)
        else:
            self.own(query, 1.0, scratch.owned)
            self._search(query.user, scratch)
        total = scratch.near.total()
        if query.muted != ABSENT:
            self._mute(query, scratch.near)
        self._offer(total, scratch, ranking)

    @routine
    def similar(self, item: int, scratch: Workspace, ranking: Ranking) -> None:
        scratch.owned.add(item, 1.0)
        self._search(ABSENT, scratch)
        self._offer(scratch.near.total(), scratch, ranking)

    @kernel
    def _search(self, asker: int, scratch: Workspace) -> None:
        """Neighbours for items that no row describes, by the binary cosine with the last who had each."""
        ratings, owned, shared, near = self.ratings, scratch.owned, scratch.candidates, scratch.near
        for item in owned.touched[: owned.count]:
            cell, left = ratings.by_item.newest(item), self.similarities.reach
            while cell != ABSENT and left:
                shared.add(ratings.by_user.owners[cell], 1.0)
                cell, left = ratings.by_item.older(cell), left - 1
        near.count = 0
        for user in shared.touched[: shared.count]:
            if user != asker:
                near.add(user, shared.sums[user] / math.sqrt(owned.count * ratings.by_user.lengths[user]))
        near.keep(self.k)
        shared.clear()
        owned.clear()

    @kernel
    def _mute(self, query: Query, near: Near) -> None:
        """Each of the query's items that a neighbour shares accounts for an equal part of their similarity."""
        for k in range(near.count):
            if self.ratings.find(near.rows[k], query.muted) != ABSENT:
                shared = muted = 0
                for item in query.items[: query.count]:
                    shared += self.ratings.find(near.rows[k], item) != ABSENT
                    muted += item == query.muted
                near.similarities[k] *= 1 - muted / shared

    @kernel
    def _offer(self, total: float, scratch: Workspace, ranking: Ranking) -> None:
        ratings, near = self.ratings, scratch.near
        for k in range(near.count):
            user, weight = near.rows[k], near.similarities[k] / total
            cell, left = ratings.by_user.newest(user), self.history
            while cell != ABSENT and left:
                scratch.scores.add(ratings.by_item.owners[cell], weight * ratings.values[cell])
                cell, left = ratings.by_user.older(cell), left - 1
        scratch.scores.offer(ranking)
        scratch.scores.clear()
