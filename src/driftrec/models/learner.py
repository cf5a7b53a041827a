"""What a model supplies. Ids, filters, the fallback, ties, saving and evaluation are the engine's."""

import math
from collections.abc import Callable
from typing import Any

import polars as pl

from driftrec.compiled import State, kernel
from driftrec.ranking import Query, Ranking
from driftrec.store import Event
from driftrec.store.vocabulary import ABSENT


class Learner(State):
    """The state and kernels of one model.

    `score` and `similar` may run on several threads at once. They write only to `scratch` and `ranking`.
    """

    def __init__(self, window: int = 0, personal: bool = True, learning_window: int | None = None) -> None:
        self.window = window  # how many of a user's last events its queries hold
        self.learning_window = window if learning_window is None else learning_window
        self.personal = personal  # If so, it is not asked about a visitor who has no history.

    def new_scratch(self) -> State:
        """Working space for one reader."""
        return State()

    def scratch_for_evaluation(self) -> State:
        """Working space for a reader that shares its thread with learning, which may then reuse its work."""
        return self.new_scratch()

    def attribute(self, query: Query, scratch: Any, item: int, score: float) -> dict[str, float]:
        """Optional: split the score that `appraise` just gave among named sources."""
        return {}

    def neighbours(self, scratch: Any, item: int) -> dict[int, float]:
        """Optional: split that score among other users."""
        return {}

    def check(self, positives: Callable[[], pl.DataFrame]) -> None:
        """Optional: refuse a log before any of it is learned."""

    def fit(self) -> None:
        """Learn all that is held at once. Called as a `BatchSpec` says."""

    def fit_if_due(self) -> None:
        """Called once `due` has said so. Only a learner that keeps others' schedules needs either."""

    def status(self) -> dict[str, Any]:
        """Optional: what `info` and an evaluation should say of its present state."""
        return {}

    @kernel
    def due(self) -> bool:
        return False

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        """Whether axes of the model's own have room for so many events like this, whose slots may be absent."""
        return True

    @kernel
    def prefetch(self, user: int, item: int) -> None:
        """Optional: start to fetch the rows that an event of this user and item will need soon."""

    @kernel
    def learn(self, event: Event, query: Query) -> None:
        """Learn a positive event. The store, and the query with its defaults, are as they were just before it."""

    @kernel
    def learn_example(self, event: Event, query: Query, weight: float, repeat: bool) -> None:
        """For a model that can be sharded: learn from a user who is held elsewhere. `weight` is the event's type's."""

    @kernel
    def score(self, query: Query, scratch: Any, ranking: Ranking) -> None:
        """Offer each candidate to the ranking. The fallback fills what is left."""

    @kernel
    def appraise(self, query: Query, scratch: Any, ranking: Ranking, item: int) -> float:
        """One item's score, or NaN if the model would not offer it."""
        ranking.filters.restrict_to(item)
        ranking.begin(1, ABSENT)
        self.score(query, scratch, ranking)
        return float(ranking.scores[0]) if ranking.count else math.nan

    @kernel
    def similar(self, item: int, scratch: Any, ranking: Ranking) -> None:
        """Offer the items that are like this one."""

    @kernel
    def predict(self, query: Query, scratch: Any, item: int) -> float:
        """The user's rating of an item, which may be absent; or NaN."""
        return math.nan

    @kernel
    def rating_of(self, event: Event) -> float:
        """What `predict` should have said before this event."""
        return math.nan

    def merge_user(self, source: Query, target: int) -> None:
        """The source's events are about to become the target's. The item side has learned them already."""

    @kernel
    def erase_user(self, user: int) -> None:
        """Zero all that is held about a user, whose slot will be reused."""
