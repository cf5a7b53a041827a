"""Incremental learning to rank."""

import math
from typing import Annotated, ClassVar

import numpy as np

from driftrec.compiled import Array, fixed, kernel, routine
from driftrec.compiled.vectors import dot
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.learner import FactorLearner
from driftrec.models.factors.steps import LearningRate, Regularization, Steps
from driftrec.models.factors.strategies import Forget, Forgets
from driftrec.models.factors.vectors import PinnedFactorCount, Vectors
from driftrec.models.learner import Learner
from driftrec.models.spec import Spec, setting
from driftrec.ranking import Query
from driftrec.store import Event, Store


class BPR(Forgets, Spec, frozen=True, kw_only=True):
    """Bayesian personalised ranking in one pass: each event's item is moved above items that the user lacks.

    For each of `negatives` items j, drawn evenly and skipped if the user had it, one step raises

        log sigmoid(p·q_i - p·q_j) - regularization * (|p|² + |q_i|² + |q_j|²) / 2.

    One coordinate of p stays 1, so that coordinate of q is the item's bias. Rendle, Freudenthaler, Gantner and
    Schmidt-Thieme, "BPR: Bayesian personalized ranking from implicit feedback", 2009.
    """

    name: ClassVar[str] = "bpr"
    factors: PinnedFactorCount = 32
    learning_rate: LearningRate = 0.1
    regularization: Regularization = 0.01
    negatives: Annotated[int, setting("items drawn at each event", 1, 1000)] = 5
    forget: Forget = ""

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(BPRLearner(self, store, seed), self.forget)


class BPRLearner(FactorLearner):
    def __init__(self, spec: BPR, store: Store, seed: int) -> None:
        super().__init__(Vectors(store, spec.factors, seed, pins=1))
        self.steps = Steps(spec.factors, 1, spec.learning_rate, spec.regularization, spec.regularization)
        self.negatives = spec.negatives
        self.drawn = fixed(np.int64, spec.negatives, saved=False)

    @kernel
    def _step(self, user: Array, item: int, other: int, both: bool) -> None:
        liked, unliked = self.vectors.items[item], self.vectors.items[other]
        self.steps.apart(1 / (1 + math.exp(dot(user, liked) - dot(user, unliked))), user, liked, unliked, both)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        vectors = self.vectors
        vectors.welcome_user(event.user)
        vectors.welcome_item(event.item)
        for k in range(self.negatives):  # All are drawn first, so that their memory is fetched side by side.
            self.drawn[k] = vectors.draw_item()
            vectors.prefetch(event.user, self.drawn[k])
            vectors.store.seen.prefetch_cell(event.user, self.drawn[k])
        for other in self.drawn:
            if vectors.is_negative(other, event.user, event.item):
                self._step(vectors.users[event.user], event.item, other, True)
                vectors.item_changed(other)
        vectors.item_changed(event.item)

    @kernel
    def teach(self, user: Array, item: int, target: float, key: int) -> None:
        for draw in range(self.negatives):
            self._step(user, item, self.vectors.other_item(item, key, draw), False)
