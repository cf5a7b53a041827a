"""Items like the user's own."""

from typing import Annotated, ClassVar, Literal

from driftrec.compiled import kernel, routine
from driftrec.models.learner import Learner
from driftrec.models.neighbours.knn import KNN, KNNLearner, Workspace
from driftrec.models.spec import setting
from driftrec.ranking import Query, Ranking
from driftrec.store import Store


class ItemKNN(KNN, frozen=True, kw_only=True):
    """Item neighbours: the items that the same users had as the user's last ones.

    With F(i, j) users who had both, sim(i, j) = F(i, j) / sqrt(F(i, i) * F(j, j)). The user's last `history` items
    j have weights w(j), their ratings times decay^0, decay^1, ... Then

        sum:        score(i) = the sum of w(j) * sim(i, j), where i is among j's k nearest;
        activation: score(i) = the sum of w(j) * sim(i, j) over i's k nearest j, divided by that of sim(i, j).

    Miranda and Jorge, "Incremental collaborative filtering for binary ratings", 2008.
    """

    name: ClassVar[str] = "item-knn"
    scoring: Annotated[Literal["sum", "activation"], setting("how similarities make a score")] = "sum"
    history: Annotated[int, setting("last items that a list is made from; 0 for all", 0, 10**9)] = 8
    decay: Annotated[float, setting("the weight of each of those against the next newer", 0, 1)] = 0.7

    def build(self, store: Store, seed: int) -> Learner:
        return ItemKNNLearner(self, store, seed)


class ItemKNNLearner(KNNLearner):
    def __init__(self, spec: ItemKNN, store: Store, seed: int) -> None:
        super().__init__(spec, store, seed, True, spec.history)
        self.decay, self.activates = spec.decay, spec.scoring == "activation"

    @routine
    def score(self, query: Query, scratch: Workspace, ranking: Ranking) -> None:
        owned, near, scores = scratch.owned, scratch.near, scratch.scores
        self.own(query, self.decay, owned)
        for item in owned.touched[: owned.count]:
            if item != query.muted:
                self.similarities.gather(item, near, False)
                if not self.activates:
                    near.keep(self.k)
                into, weight = scratch.candidates if self.activates else scores, owned.sums[item]
                for k in range(near.count):
                    into.add(near.rows[k], weight * near.similarities[k])
        for item in scratch.candidates.touched[: scratch.candidates.count]:
            if ranking.filters.allows(item):
                scores.add(item, self._activation(item, query.muted, scratch))
        scores.offer(ranking)
        scores.clear()
        owned.clear()
        scratch.candidates.clear()

    @kernel
    def _activation(self, item: int, muted: int, scratch: Workspace) -> float:
        near, active = scratch.near, 0.0
        self.nearest(item, near)
        for k in range(near.count):
            active += near.similarities[k] * scratch.owned.sums[near.rows[k]] * (near.rows[k] != muted)
        return active / near.total()

    @routine
    def similar(self, item: int, scratch: Workspace, ranking: Ranking) -> None:
        near = scratch.near
        self.similarities.gather(item, near, False)
        for k in range(near.count):
            scratch.scores.add(near.rows[k], near.similarities[k])
        scratch.scores.offer(ranking)
        scratch.scores.clear()
