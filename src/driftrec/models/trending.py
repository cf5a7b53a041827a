"""Popularity that fades."""

from typing import Annotated, ClassVar

from driftrec.models.learner import Learner
from driftrec.models.popular import Impersonal, PopularityLearner
from driftrec.models.spec import setting
from driftrec.store import Store

HALF_LIFE = 1500.0


class Trending(Impersonal, frozen=True, kw_only=True):
    """The items with the most events lately, the same for everyone.

    An item's score is the sum over its events of 2^(-age / half_life), age being counted in events.
    """

    name: ClassVar[str] = "trending"
    half_life: Annotated[float, setting("events after which one counts half", 10, 1e15)] = HALF_LIFE

    def build(self, store: Store, seed: int) -> Learner:
        return PopularityLearner(store, self.half_life)
