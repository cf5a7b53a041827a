"""Incremental matrix factorisation for positive-only feedback."""

from typing import Annotated, ClassVar

from driftrec.compiled import Array, kernel, routine
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.learner import FactorLearner
from driftrec.models.factors.steps import LearningRate, Regularization, Steps
from driftrec.models.factors.strategies import Forget, Forgets
from driftrec.models.factors.vectors import FactorCount, Vectors
from driftrec.models.learner import Learner
from driftrec.models.spec import Spec, setting
from driftrec.ranking import Query
from driftrec.store import Event, Store


class ISGD(Forgets, Spec, frozen=True, kw_only=True):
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
    forget: Forget = ""

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(ISGDLearner(self, store, seed), self.forget)


class ISGDLearner(FactorLearner):
    def __init__(self, spec: ISGD, store: Store, seed: int) -> None:
        super().__init__(Vectors(store, spec.factors, seed, peak=1.0))
        self.steps = Steps(spec.factors, 0, spec.learning_rate, spec.regularization, spec.regularization)
        self.iterations = spec.iterations

    @routine
    def learn(self, event: Event, query: Query) -> None:
        self.vectors.welcome_user(event.user)
        self.vectors.welcome_item(event.item)
        self.step(self.vectors.users[event.user], event.item, True)
        self.vectors.item_changed(event.item)

    @kernel
    def step(self, user: Array, item: int, both: bool) -> None:
        for _ in range(self.iterations):
            self.steps.toward(1.0, user, self.vectors.items[item], both)

    @kernel
    def teach(self, user: Array, item: int, target: float, key: int) -> None:
        self.step(user, item, False)
