"""A model for each value of a dimension."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftrec.compiled import column, counter, kernel, require, routine
from driftrec.compiled.several import Several
from driftrec.models.learner import Learner
from driftrec.models.wrapper import Wrapper
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store
from driftrec.store.context import Values
from driftrec.store.vocabulary import ABSENT

MOST_VALUES = 32
GENERAL = 0


class PreFilter(Wrapper):
    """The first values to occur get a model that learns from their events alone.

    The general model learns every event. It serves other queries, and goes on where a value's own list ends.
    """

    def __init__(self, general: Learner, others: Sequence[Learner], store: Store) -> None:
        super().__init__(general)
        self.learners = [general, *others]
        self.models = Several(self.learners)
        self.numbers = column(store.items.rows, np.uint8, optional=True)  # of each virtual item's model
        self.count = counter(0)

    def fit(self) -> None:
        for learner in self.learners:
            learner.fit()

    @kernel
    def _number(self, context: Values) -> int:
        return GENERAL if context.items[0] == ABSENT else int(self.numbers[context.items[0]])

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        number = self._number(event.context) or min(self.count + 1, MOST_VALUES)
        return bool(self.models.at(GENERAL).reserve(event, steps) & self.models.at(number).reserve(event, steps))

    @routine
    def learn(self, event: Event, query: Query) -> None:
        if event.context.known and not self._number(event.context) and self.count < MOST_VALUES:
            self.count += 1
            self.numbers[event.context.items[0]] = self.count
        self.inner.learn(event, query)
        if self._number(event.context):
            self.models.at(self._number(event.context)).learn(event, query)

    @routine
    def score(self, query: Query, scratch: Any, ranking: Ranking) -> None:
        number = self._number(query.context)
        self.models.at(number).score(query, scratch, ranking)
        if number != GENERAL and ranking.close_section():
            self.inner.score(query, scratch, ranking)

    @kernel
    def predict(self, query: Query, scratch: Any, item: int) -> float:
        rating: float = self.models.at(self._number(query.context)).predict(query, scratch, item)
        return rating if rating == rating else self.inner.predict(query, scratch, item)

    def merge_user(self, source: Query, target: int) -> None:
        for learner in self.learners[: self.count + 1]:
            learner.merge_user(source, target)

    @kernel
    def erase_user(self, user: int) -> None:
        for number in range(self.count + 1):
            self.models.at(number).erase_user(user)

    def restored(self) -> None:
        require(self.numbers.max() <= self.count <= MOST_VALUES, "the models of contexts")
