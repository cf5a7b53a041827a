"""A learner around another."""

from collections.abc import Callable
from typing import Any

import polars as pl

from driftrec.compiled import State, kernel
from driftrec.models.learner import Learner
from driftrec.ranking import Query, Ranking
from driftrec.store import Event


class Wrapper(Learner):
    """Passes on whatever a subclass does not take up."""

    def __init__(self, inner: Learner) -> None:
        super().__init__(inner.window, inner.personal, inner.learning_window)
        self.inner = inner

    def new_scratch(self) -> State:
        return self.inner.new_scratch()

    def check(self, positives: Callable[[], pl.DataFrame]) -> None:
        self.inner.check(positives)

    def fit(self) -> None:
        self.inner.fit()

    def fit_if_due(self) -> None:
        self.inner.fit_if_due()

    def status(self) -> dict[str, Any]:
        return self.inner.status()

    @kernel
    def due(self) -> bool:
        return self.inner.due()

    @kernel
    def prefetch(self, user: int, item: int) -> None:
        self.inner.prefetch(user, item)

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return self.inner.reserve(event, steps)

    @kernel
    def score(self, query: Query, scratch: Any, ranking: Ranking) -> None:
        self.inner.score(query, scratch, ranking)

    @kernel
    def similar(self, item: int, scratch: Any, ranking: Ranking) -> None:
        self.inner.similar(item, scratch, ranking)

    @kernel
    def predict(self, query: Query, scratch: Any, item: int) -> float:
        return self.inner.predict(query, scratch, item)

    @kernel
    def rating_of(self, event: Event) -> float:
        return self.inner.rating_of(event)

    def merge_user(self, source: Query, target: int) -> None:
        self.inner.merge_user(source, target)

    @kernel
    def erase_user(self, user: int) -> None:
        self.inner.erase_user(user)
