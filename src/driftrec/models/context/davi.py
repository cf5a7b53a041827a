"""Dimensions as virtual items. Domingues, Jorge and Soares, 2013."""

from typing import Any

from driftrec.compiled import kernel, routine
from driftrec.models.learner import Learner
from driftrec.models.wrapper import Wrapper
from driftrec.ranking import Query
from driftrec.store import Event
from driftrec.store.vocabulary import ABSENT


class Davi(Wrapper):
    """Before each event, the model learns that its user had each virtual item. Queries carry those too."""

    def __init__(self, inner: Learner) -> None:
        super().__init__(inner)
        self.step = Event()

    def neighbours(self, scratch: Any, item: int) -> dict[int, float]:
        return self.inner.neighbours(scratch, item)

    @kernel
    def _take(self, event: Event, number: int) -> bool:
        """Make `step` the event of one virtual item or, after the last, the real one. False if there is none."""
        step, virtual = self.step, event.context.virtual
        step.user, step.time, step.rating = event.user, event.time, event.rating
        step.kind, step.session = event.kind, event.session
        step.item = virtual[number] if number < len(virtual) else event.item
        return step.item != ABSENT or number == len(virtual)

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        count, room = len(event.context.virtual) + 1, True
        for number in range(count):
            room = room and (not self._take(event, number) or self.inner.reserve(self.step, steps * count))
        return room

    @routine
    def learn(self, event: Event, query: Query) -> None:
        for number in range(len(event.context.virtual) + 1):
            if self._take(event, number):
                self.inner.learn(self.step, query)
