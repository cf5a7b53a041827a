"""What the factor models that start from a batch share."""

import math

from driftrec.compiled import Array, counter, kernel, require
from driftrec.compiled.vectors import dot
from driftrec.models.factors.learner import RatingFactorLearner, Visitor
from driftrec.models.factors.vectors import Vectors, is_blank

FURTHEST = 100.0  # deviations from the mean


class BatchLearner(RatingFactorLearner):
    """Explicit ratings are learned as deviations from the mean of the fit, so that one setting suits any scale."""

    def __init__(self, vectors: Vectors, feedback: str) -> None:
        super().__init__(vectors)
        self.keep_ratings(vectors.store, feedback)
        self.mean, self.deviation = counter(0.0), counter(1.0)
        self.fitted = counter(0)

    def fit(self) -> None:
        users, items, values = self.ratings.held()
        if self.explicit and len(values):
            self.mean, self.deviation = values.mean(dtype=float), values.std(dtype=float) or 1.0
        self.vectors.reset()
        if len(values):
            self.fit_to(users, items, ((values.astype(float) - self.mean) / self.deviation).astype(values.dtype))
        self.vectors.all_changed()
        self.fitted = 1

    def fit_to(self, users: Array, items: Array, targets: Array) -> None:
        """All vectors are blank."""
        raise NotImplementedError

    @kernel
    def target_of(self, value: float) -> float:
        return min(max((value - self.mean) / self.deviation, -FURTHEST), FURTHEST)

    @kernel
    def estimate(self, user: int, item: int, scratch: Visitor) -> float:
        vectors = self.vectors
        if is_blank(vectors.users[user]) or not vectors.known[item]:
            return math.nan
        return self.mean + self.deviation * dot(vectors.users[user], vectors.items[item])

    def restored(self) -> None:
        require(self.deviation > 0, "the scale of ratings")
