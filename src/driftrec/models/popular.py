"""The baseline that every model has to beat."""

import math
from typing import Any, ClassVar

from driftrec.compiled import routine
from driftrec.models.learner import Learner
from driftrec.models.parts.popularity import Popularity
from driftrec.models.spec import DAVI, Spec
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store


class Impersonal(Spec, frozen=True, kw_only=True):
    def refusal(self, use: str) -> str | None:
        return "it reads none of a user's items, for a virtual one to join" if use in DAVI else None


class Popular(Impersonal, frozen=True, kw_only=True):
    """The items with the most events of all time, the same for everyone.

    An item's score is its number of events.
    """

    name: ClassVar[str] = "popular"

    def build(self, store: Store, seed: int) -> Learner:
        return PopularityLearner(store, half_life=math.inf)


class PopularityLearner(Learner):
    def __init__(self, store: Store, half_life: float) -> None:
        super().__init__(personal=False)
        self.popularity = Popularity(store.items.rows, half_life)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        self.popularity.add(event.item)

    @routine
    def score(self, query: Query, scratch: Any, ranking: Ranking) -> None:
        self.popularity.offer(ranking)
