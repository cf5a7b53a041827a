"""Learning to rank from a reservoir, on the most informative negatives."""

from typing import Annotated, ClassVar

import numpy as np

from driftrec.compiled import Array, counter, fixed, kernel, routine
from driftrec.compiled.lanes import LANES, dots, greatest, load, magnitude, padded, spread, store, total
from driftrec.compiled.vectors import dot
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.learner import RatingFactorLearner
from driftrec.models.factors.steps import LearningRate, Regularization, Steps
from driftrec.models.factors.strategies import STRATEGIES, Forget, Forgets
from driftrec.models.factors.vectors import PinnedFactorCount, Vectors
from driftrec.models.learner import Learner
from driftrec.models.spec import Spec, setting
from driftrec.ranking import Query
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

CANDIDATES = 59  # The best of so many is among the best 5% of all, 19 times in 20.
NEAREST = 1e-6  # Smaller gaps between two scores count as this.


class RMFX(Forgets, Spec, frozen=True, kw_only=True):
    """Ranking from a reservoir of events, each set against the negative that is hardest to tell from it.

    Event n enters the reservoir with probability reservoir / n. After each `every` events come `steps` steps. A step
    draws a pair (u, i) from the reservoir and 59 items that u lacks, picks one of them, j, with a probability in
    proportion to 1 / |p·q_i - p·q_j|, and lowers max(0, 1 - p·q_i + p·q_j). One coordinate of q is the item's
    bias. After Diaz-Aviles, Drumond, Schmidt-Thieme and Nejdl, "Real-time top-N recommendation in social
    streams", 2012.
    """

    name: ClassVar[str] = "rmfx"
    cannot_forget: ClassVar[dict[str, str]] = {
        name: "it learns from a sample of all events, not from a user's own as they come"
        for name in STRATEGIES
        if name not in ("unpopular", "popular", "user-fading", "recall-fading")
    }
    factors: PinnedFactorCount = 32
    learning_rate: LearningRate = 0.05
    regularization: Regularization = 0.05
    reservoir: Annotated[int, setting("pairs in the sample", 1, 10**9)] = 100_000
    every: Annotated[int, setting("events between updates", 1, 10**9)] = 10
    steps: Annotated[int, setting("steps in an update", 1, 10**6)] = 40
    forget: Forget = ""

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(RMFXLearner(self, store, seed), self.forget)


class RMFXLearner(RatingFactorLearner):
    """Its ratings are the reservoir."""

    def __init__(self, spec: RMFX, held: Store, seed: int) -> None:
        super().__init__(Vectors(held, spec.factors, seed, pins=1))
        self.keep_ratings(held)
        self.steps = Steps(spec.factors, 1, spec.learning_rate, spec.regularization, spec.regularization)
        self.reservoir, self.every, self.step_count = spec.reservoir, spec.every, spec.steps
        self.offered = counter(0)
        self.candidates = fixed(np.int32, padded(CANDIDATES), saved=False)
        self.chances = fixed(np.float32, padded(CANDIDATES), saved=False)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        ratings, random = self.ratings, self.vectors.random
        self.vectors.welcome_item(event.item)
        self.offered += 1
        if ratings.size() < self.reservoir or random.below(self.offered) < self.reservoir:
            if ratings.size() >= self.reservoir and ratings.find(event.user, event.item) == ABSENT:
                self.drop(self._any_pair())
            self.put(event, 1)
        for _ in range(self.step_count if self.offered % self.every == 0 and ratings.size() else 0):
            cell = self._any_pair()
            self._step(ratings.by_user.owners[cell], ratings.by_item.owners[cell])

    @kernel
    def _any_pair(self) -> int:
        """Where deleted users have left a gap, the oldest pair stands in."""
        cell = self.vectors.random.below(self.ratings.cells.size)
        return cell if self.ratings.stamps[cell] else self.ratings.by_age.oldest(0)

    @kernel
    def _step(self, user: int, item: int) -> None:
        vectors = self.vectors
        vectors.welcome_user(user)
        other = self._select(user, item)
        if other != ABSENT:
            self._hinge(vectors.users[user], item, other, True)
            vectors.item_changed(item)
            vectors.item_changed(other)

    @kernel
    def _select(self, user: int, item: int) -> int:
        vectors, chances = self.vectors, self.chances
        for k in range(CANDIDATES):
            self.candidates[k] = vectors.draw_item()
        own = dot(vectors.users[user], vectors.items[item])
        for at in range(0, CANDIDATES, LANES):
            gaps = magnitude(dots(vectors.items, self.candidates, at, vectors.users[user]) - own)
            store(chances, at, 1 / greatest(gaps, NEAREST))
        chances[CANDIDATES:] = 0
        for _ in range(CANDIDATES):  # Only the pick is looked up among the user's items, and struck out if it is one.
            sums = spread(0)
            for at in range(0, CANDIDATES, LANES):
                sums = sums + load(chances, at)
            mark, k = vectors.random.uniform() * total(sums), 0
            while k < CANDIDATES - 1 and mark >= chances[k]:
                mark -= chances[k]
                k += 1
            other = int(self.candidates[k])
            if vectors.is_negative(other, user, item):
                return other
            chances[k] = 0
        return ABSENT

    @kernel
    def _hinge(self, user: Array, item: int, other: int, both: bool) -> None:
        liked, unliked = self.vectors.items[item], self.vectors.items[other]
        self.steps.apart(1.0 * (dot(user, liked) - dot(user, unliked) < 1), user, liked, unliked, both)

    @kernel
    def teach(self, user: Array, item: int, target: float, key: int) -> None:
        for draw in range(4):
            self._hinge(user, item, self.vectors.other_item(item, key, draw), False)
