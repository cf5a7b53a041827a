"""ISGD with negative examples chosen by recency."""

from typing import Annotated, ClassVar

from driftrec.compiled import Array, routine
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.isgd import ISGD, ISGDLearner
from driftrec.models.factors.steps import LearningRate
from driftrec.models.learner import Learner
from driftrec.models.spec import setting
from driftrec.ranking import Query
from driftrec.store import Event, Store
from driftrec.store.queue import Queue


class RAISGD(ISGD, frozen=True, kw_only=True):
    """Recency-adjusted ISGD: the items untouched for longest serve as negative examples.

    Before each ISGD step, the user's vector alone steps toward a product of 0 with each of the `negatives`
    oldest items of a global queue, which then rejoin it as the newest. Vinagre, Jorge and Gama,
    "Collaborative filtering with recency-based negative feedback", 2015.
    """

    name: ClassVar[str] = "raisgd"
    learning_rate: LearningRate = 0.1
    negatives: Annotated[int, setting("negative steps at each event", 0, 1000)] = 5

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(RAISGDLearner(self, store, seed), self.forget)


class RAISGDLearner(ISGDLearner):
    def __init__(self, spec: RAISGD, store: Store, seed: int) -> None:
        super().__init__(spec, store, seed)
        self.negatives = spec.negatives
        self.queue = Queue(store.items.rows)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        if self.vectors.known[event.item]:
            self.queue.remove(event.item)
        self.vectors.welcome_user(event.user)
        self.vectors.welcome_item(event.item)
        user: Array = self.vectors.users[event.user]
        for _ in range(min(self.negatives, self.queue.size)):
            self.steps.toward(0.0, user, self.vectors.items[self.queue.rotate()], False)
        self.step(user, event.item, True)
        self.vectors.item_changed(event.item)
        self.queue.push(event.item)
