"""Incremental matrix factorisation for positive-only feedback."""

from typing import Annotated, ClassVar

import numpy as np

from driftrec.compiled import Array, State, fixed, kernel
from driftrec.compiled.lanes import padded
from driftrec.models.learner import Learner
from driftrec.models.parts.coarse import CoarseQuery
from driftrec.models.parts.factors import FactorCount, Factors, LearningRate, Regularization, step_toward
from driftrec.models.spec import Spec, setting
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT


class ISGD(Spec, frozen=True, kw_only=True):
    """Incremental SGD: matrix factorisation with one step at each event.

    With error e = 1 - p·q for the user's vector p and the item's q, both move from their old values:

        p += learning_rate * (e * q - regularization * p)
        q += learning_rate * (e * p - regularization * q)

    The score is 1 - |1 - p·q|. Vinagre, Jorge and Gama, "Fast incremental matrix factorization for
    recommendation with positive-only feedback", 2014.
    """

    name: ClassVar[str] = "isgd"
    factors: FactorCount = 32
    learning_rate: LearningRate = 0.055
    regularization: Regularization = 0.01
    iterations: Annotated[int, setting("steps at each event", 1, 1000)] = 1

    def build(self, store: Store, seed: int) -> Learner:
        return ISGDLearner(self, store, seed)


class Visitor(State):
    """The vector of someone who is not a user, and room for a scan."""

    def __init__(self, vectors: Factors) -> None:
        self.vector = fixed(np.float32, padded(vectors.factors), saved=False)
        self.rough = CoarseQuery(vectors.coarse)


class ISGDLearner(Learner):
    def __init__(self, spec: ISGD, store: Store, seed: int) -> None:
        super().__init__()
        self.rate, self.penalty, self.iterations = spec.learning_rate, spec.regularization, spec.iterations
        self.vectors = Factors(store, spec.factors, seed)

    def new_scratch(self) -> State:
        return Visitor(self.vectors)

    @kernel
    def prefetch(self, user: int, item: int) -> None:
        self.vectors.prefetch(user, item)

    @kernel
    def learn(self, event: Event, query: Query) -> None:
        self.vectors.welcome(event, query)
        self.step(self.vectors.users[event.user], event.item, True)
        self.vectors.item_changed(event.item)

    @kernel
    def step(self, user: Array, item: int, both: bool) -> None:
        for _ in range(self.iterations):
            step_toward(1.0, user, self.vectors.items[item], self.rate, self.penalty, both)

    @kernel
    def fold_in(self, query: Query, user: Array) -> None:
        """Take the query's events on the user's side alone."""
        for back in range(query.count - 1, -1, -1):
            self.step(user, query.items[back], False)

    @kernel
    def score(self, query: Query, scratch: Visitor, ranking: Ranking) -> None:
        user = scratch.vector
        if query.user == ABSENT:
            user[:] = 0
            self.fold_in(query, user)
        else:
            user = self.vectors.users[query.user]
        self.vectors.offer_nearest_one(user, scratch.rough, ranking)

    @kernel
    def similar(self, item: int, scratch: Visitor, ranking: Ranking) -> None:
        self.vectors.offer_similar(item, ranking)

    @kernel
    def merge_user(self, source: Query, target: int) -> None:
        users = self.vectors.users
        if self.vectors.store.histories.lengths[target]:
            self.fold_in(source, users[target])
        else:
            for f in range(users.shape[1]):
                users[target, f] = users[source.user, f]

    @kernel
    def erase_user(self, user: int) -> None:
        self.vectors.users[user][:] = 0
