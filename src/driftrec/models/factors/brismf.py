"""Matrix factorisation with biases, kept up to date by retraining the active user."""

from typing import Annotated, ClassVar

from driftrec.compiled import routine
from driftrec.models.factors.forgetting import forgetful
from driftrec.models.factors.mf import MF, MFLearner
from driftrec.models.factors.strategies import MOST_RETAINED
from driftrec.models.factors.vectors import PinnedFactorCount
from driftrec.models.learner import Learner
from driftrec.models.spec import RefitEvery, setting
from driftrec.ranking import Query
from driftrec.store import Event, Store


class BRISMF(MF, frozen=True, kw_only=True):
    """Biased, regularised matrix factorisation: a batch start, and then each event retrains its user.

    The start is `mf`'s fit, with one coordinate of p and another of q held at 1, which makes their partners
    biases. After it, an event takes one pass of steps on p over the user's last `history` ratings. With
    `update_items`, the event's own step is then taken on both sides. Takács, Pilászy, Németh and Tikk, "Scalable
    collaborative filtering approaches for large recommender systems", 2009.
    """

    name: ClassVar[str] = "brismf"
    cannot_forget: ClassVar[dict[str, str]] = {}
    refit_every: RefitEvery = 0
    factors: PinnedFactorCount = 32
    history: Annotated[int, setting("last ratings that a user is retrained on", 1, MOST_RETAINED)] = 10
    update_items: Annotated[bool, setting("whether items, new ones too, are learned after the start")] = True

    def build(self, store: Store, seed: int) -> Learner:
        return forgetful(BRISMFLearner(self, store, seed), self.forget)


class BRISMFLearner(MFLearner):
    def __init__(self, spec: BRISMF, store: Store, seed: int) -> None:
        super().__init__(spec, store, seed, pins=2)
        self.history, self.update_items = spec.history, spec.update_items

    @routine
    def learn(self, event: Event, query: Query) -> None:
        vectors, cell = self.vectors, self.replace(event, 1)
        if self.fitted:
            vectors.welcome_user(event.user)
            if self.update_items:
                vectors.welcome_item(event.item)
            self.rehearse(self.ratings, event.user, self.history)
            if self.update_items:
                target = self.target_of(float(self.ratings.values[cell]))
                self.step(vectors.users[event.user], event.item, target, -self.ratings.added, True)
                vectors.item_changed(event.item)
