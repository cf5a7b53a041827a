"""Batch matrix factorisation."""

from typing import Annotated, ClassVar

from driftrec.compiled import Array, kernel
from driftrec.models.factors.batch import BatchLearner
from driftrec.models.factors.epochs import Epochs
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.steps import LearningRate, Steps
from driftrec.models.factors.strategies import STRATEGIES, Forget, Forgets
from driftrec.models.factors.vectors import NO_PEAK, FactorCount, Vectors
from driftrec.models.learner import Learner
from driftrec.models.rater import Feedback, Rated
from driftrec.models.spec import DOUBLING, BatchSpec, RefitEvery, setting
from driftrec.store import Store


class MF(Forgets, Rated, BatchSpec, frozen=True, kw_only=True):
    """Batch matrix factorisation by SGD: shuffled epochs over all ratings, and nothing learned between fits.

    It lowers the sum over the ratings r of

        (r - p·q)² + user_regularization * |p|² + item_regularization * |q|².

    Unless the ratings are explicit, each also brings `negatives` random items with r = 0. Binary data with no
    negatives is ranked by |1 - p·q|, nearest first; anything else by p·q.
    """

    name: ClassVar[str] = "mf"
    cannot_forget: ClassVar[dict[str, str]] = {
        name: "its vectors change only at a fit" for name in STRATEGIES if name not in ("last-n", "recent-n")
    }
    refit_every: RefitEvery = DOUBLING
    feedback: Feedback = "binary"
    factors: FactorCount = 32
    learning_rate: LearningRate = 0.05
    user_regularization: Annotated[float, setting("the pull of users' vectors toward zero", 0, 1e30)] = 0.05
    item_regularization: Annotated[float, setting("the pull of items' vectors toward zero", 0, 1e30)] = 0.05
    negatives: Annotated[int, setting("random items that each rating is set against, unless explicit", 0, 1000)] = 3
    epochs: Annotated[int, setting("the most passes in a fit", 1, 10**6)] = 30
    tolerance: Annotated[float, setting("a fit stops once a pass lowers the error by a smaller share", 0, 1)] = 0.001
    forget: Forget = ""

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(MFLearner(self, store, seed, pins=0), self.forget, retrains=False)


class MFLearner(BatchLearner):
    def __init__(self, spec: MF, store: Store, seed: int, pins: int) -> None:
        negatives = 0 if spec.needs_ratings else spec.negatives
        peak = NO_PEAK if spec.predicts or negatives else 1.0
        super().__init__(Vectors(store, spec.factors, seed, pins, peak), spec.feedback)
        self.steps = Steps(spec.factors, pins, spec.learning_rate, spec.user_regularization, spec.item_regularization)
        self.negatives, self.epochs, self.tolerance = negatives, spec.epochs, spec.tolerance

    def fit_to(self, users: Array, items: Array, targets: Array) -> None:
        Epochs(self.vectors, self.steps, self.negatives, users, items, targets).run(self.epochs, self.tolerance)

    @kernel
    def step(self, user: Array, item: int, target: float, key: int, both: bool) -> None:
        vectors = self.vectors
        self.steps.toward(target, user, vectors.items[item], both)
        for draw in range(self.negatives):
            other = vectors.other_item(item, key, draw)
            if other != item:
                self.steps.toward(0.0, user, vectors.items[other], both)
                if both:
                    vectors.item_changed(other)

    @kernel
    def teach(self, user: Array, item: int, target: float, key: int) -> None:
        self.step(user, item, target, key, False)
