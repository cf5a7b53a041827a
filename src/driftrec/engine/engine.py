"""Feeds the core from Python: locks, growth, batch fits and event types."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from driftrec.compiled import Array, bind
from driftrec.engine.batch import Batch
from driftrec.engine.core import NEEDS_FIT, NEEDS_ROOM, Core, Observer
from driftrec.errors import InputError
from driftrec.events.dimensions import require_columns
from driftrec.events.rules import Meaning, Rules, type_key
from driftrec.events.spool import Spool
from driftrec.models.schedule import NEVER
from driftrec.models.spec import Spec
from driftrec.store.kinds import MOST_KINDS, UNTYPED
from driftrec.store.seen import DISLIKED, EXCLUDED, HAD
from driftrec.store.vocabulary import ABSENT, Vocabulary

TURN = 0.002  # seconds for which long work holds the state before it lets others in
LEAST_STEP = 16  # rows
BATCH_ROWS = 1 << 17  # of a table, converted at a time

Progress = Callable[[int], object]
"""Called with the number of events or users done since the last call."""


def _finish(steps: Iterator[int], progress: Progress | None) -> None:
    for rows in steps:
        if progress:
            progress(rows)


class Engine:
    """A core that several threads may use.

    `writing` is held for the whole of a change or a save, so changes happen one at a time and a save never
    stops a reader. `busy` is held while a kernel runs. A reader takes `queue` and then `busy`; long work takes
    `queue` between its turns, which lets a waiting reader in first.
    """

    def __init__(self, spec: Spec, rules: Rules, seed: int, choose: Callable[["Engine"], list[str]]) -> None:
        """`choose` picks the dimensions of context that are worth using, for a spec that asks for that."""
        self.spec, self.rules, self.seed, self._choose = spec, rules, seed, choose
        self.dimensions = spec.dimensions
        self.core = Core(spec, rules, seed)
        self.store = self.core.store
        self.writing, self.queue, self.busy = threading.Lock(), threading.Lock(), threading.Lock()
        self._kinds: dict[str | None, int] = {}

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            with self.queue:
                held.enter_context(self.busy)
            yield

    def turns(self, count: int, work: Callable[[int, int], object], seconds: float = TURN) -> Iterator[int]:
        """Call `work(start, stop)` over `count` rows, in steps of about so long. Yields the rows of each."""
        start, step = 0, max(int(64 * seconds / TURN), LEAST_STEP)
        while start < count:
            stop = min(start + step, count)
            with self.turn():
                began = time.perf_counter()
                work(start, stop)
                took = time.perf_counter() - began
            yield stop - start
            start, step = stop, max(min(4 * step, int(step * seconds / (took or seconds))), LEAST_STEP)

    def in_turns(self, count: int, work: Callable[[int, int], object], progress: Progress | None) -> None:
        _finish(self.turns(count, work), progress)

    def intern(self, vocabulary: Vocabulary, text: str) -> int:
        while (slot := vocabulary.intern(text)) == ABSENT:
            vocabulary.make_room()
        return slot

    def kind(self, event_type: str | None) -> int:
        """The code of an event type. The caller holds `writing` and `busy`."""
        if event_type not in self._kinds:
            if event_type is not None:
                self.kind(None)  # Code 0, so that a log without types stores none.
            self.check_kinds([event_type])
            kinds, meaning = self.store.kinds, self.rules.meaning(event_type)
            kind = self.intern(kinds.names, UNTYPED if event_type is None else type_key(event_type))
            marks = HAD * (meaning is Meaning.POSITIVE) | DISLIKED * (meaning is Meaning.DISLIKE)
            kinds.marks[kind] = marks | EXCLUDED * self.rules.excludes(event_type)
            kinds.positive[kind] = meaning is Meaning.POSITIVE
            kinds.weights[kind] = self.rules.weight(event_type)
            self._kinds[event_type] = kind
        return self._kinds[event_type]

    def check_kinds(self, event_types: Iterable[str | None]) -> None:
        names = self.store.kinds.names
        keys = {type_key(name) for name in event_types if name is not None and name not in self._kinds}
        if len(names) + len(keys) > MOST_KINDS and len(names) + sum(names.find(k) == ABSENT for k in keys) > MOST_KINDS:
            raise InputError(
                f"There are over {MOST_KINDS:,} event types, so these do not look like types. "
                "Choose another column with --event, or none with --event none."
            )

    def check_log(self, rows: Spool) -> None:
        """Refuse, before any change, events that this model could not learn. The caller holds `writing`."""
        require_columns(self.dimensions, rows.columns)
        if "event" in rows.columns:
            self.check_kinds(rows.distinct("event"))
        if self.spec.needs_ratings:
            count = rated = 0
            for table in map(self.rules.only_positives, rows.parts("event", "rating")):
                count, rated = count + len(table), rated + (table["rating"].count() if "rating" in table else 0)
            if rated < count:
                raise self.unrated(f"{count - rated:,} of these {count:,} events have none")
        self.core.model.check(cache(lambda: self.rules.only_positives(rows[:])))

    def unrated(self, which: str) -> InputError:
        return InputError(
            f"{self.spec} learns from ratings, and {which}. Name their column with --rating (rating= in Python), "
            "leave unrated types out with --event-type, or use feedback=binary or feedback=counts."
        )

    def dimensions_used(self) -> list[str]:
        return [name for bit, name in enumerate(self.dimensions) if self.store.context.used >> bit & 1]

    def kinds_of(self, table: pl.DataFrame) -> Array:
        """Each row's kind. The caller holds `writing`."""
        if "event" not in table.columns:
            with self.turn():
                return np.full(len(table), self.kind(None), np.int32)
        types = table["event"].cast(str)
        names = types.unique(maintain_order=True).to_list()
        self.check_kinds(names)
        with self.turn():
            codes = [self.kind(name) for name in names]
        return np.array(types.replace_strict(names, codes), np.int32)

    @cached_property
    def _learn(self) -> Callable[..., int]:
        return bind(self.core.learn, str, str, float, float, int, str)

    def learn(
        self, user: str, item: str, when: float, rating: float, event: str | None, session: str, context: Sequence[str]
    ) -> None:
        """Learn one validated event, with a value for each dimension. The caller holds `writing`."""
        with self.busy:
            if context:
                self.core.event.context.give(context)
            kind = self._kinds[event] if event in self._kinds else self.kind(event)
            while status := self._learn(user, item, when, rating, kind, session):
                self._attend(status)
                if status == NEEDS_FIT:
                    break

    def learn_table(
        self, table: pl.DataFrame, progress: Progress | None = None, observer: Observer | None = None
    ) -> None:
        """Learn validated events, or those that an observer lets by. The caller holds `writing`."""
        kinds = self.kinds_of(table)
        for first in range(0, len(table), BATCH_ROWS):
            batch = Batch(table[first : first + BATCH_ROWS], kinds[first : first + BATCH_ROWS], self.dimensions)
            _finish(self.learning(batch, observer or Observer()), progress)

    def learning(self, batch: Batch, observer: Observer, seconds: float = TURN) -> Iterator[int]:
        """Learn a batch, a turn at a time."""
        return self.turns(batch.size, partial(self._learn_batch, batch, observer), seconds)

    def _learn_batch(self, batch: Batch, observer: Observer, start: int, stop: int) -> None:
        while status := self.core.learn_batch(batch, stop, observer):
            self._attend(status)

    def _attend(self, status: int) -> None:
        core = self.core
        if status == NEEDS_ROOM:
            core.make_room()
            return
        if self.store.events == core.next_choice:
            self.store.context.used = sum(1 << self.dimensions.index(name) for name in self._choose(self))
            self.store.histories.contexts[: self.store.histories.chunks.rows.size] = 0
            core.next_choice = NEVER
        core.model.fit_if_due()
