"""Events without their users: what `auto` needs in order to learn about items from users who are held elsewhere."""

from collections.abc import Iterator

import msgspec
import numpy as np

from driftrec.compiled import State, kernel
from driftrec.engine.core import Core, Observer
from driftrec.engine.engine import Engine
from driftrec.engine.judge import Judge
from driftrec.engine.names import Names
from driftrec.errors import SettingError
from driftrec.models.auto import Auto
from driftrec.models.auto.situation import TASTE_WINDOW, same_visit
from driftrec.models.spec import Spec
from driftrec.store import Event
from driftrec.store.vocabulary import ABSENT

# An example's facts. Bit k of BREAKS is set where a visit ended after the k-th last event. Its context's codes follow.
RECENT, LENGTH, BREAKS, REPEAT, CODES = range(5)


def require_shardable(spec: Spec) -> None:
    if not isinstance(spec, Auto):
        raise SettingError(
            f"{spec.name} cannot be sharded. Shards teach each other by examples that name no user, which only auto "
            "learns from: the other models need each event's user, or have no such step. Use auto, or one server."
        )
    if spec.dimensions and spec.context_use != "davi":
        raise SettingError(
            f"auto cannot be sharded with context_use={spec.context_use}, which needs the events of every user. "
            "Use context_use=davi."
        )


class Examples(msgspec.Struct):
    """Each has an item, the items that its user had last, and its time. The first `skip` are not to be learned."""

    names: Names
    items: bytes
    """For each: its item and then the recent ones, newest first, as places among `names` in 32 bits."""
    facts: bytes
    measures: bytes
    """For each: its time and the weight of its type, in 64 bits."""
    skip: int = 0

    def __len__(self) -> int:
        return len(self.measures) // 16 - self.skip

    def learning(self, engine: Engine, seconds: float) -> Iterator[int]:
        """Learn them, a turn at a time."""
        with engine.turn():
            lessons = _Lessons(self, engine)

        def work(start: int, stop: int) -> None:
            while not lessons.teach(engine.core, self.skip + stop):
                engine.core.make_room()

        return engine.turns(len(self), work, seconds)


class Drafts(State):
    """Up to `most` examples, with this model's own slots."""

    def __init__(self, core: Core, most: int) -> None:
        self.core, self.count, self.used = core, 0, 0
        self.items = np.zeros(most * (1 + TASTE_WINDOW), np.int32)
        self.facts = np.zeros((most, CODES + core.store.context.dimensions), np.int64)
        self.measures = np.zeros((most, 2))

    @kernel
    def note(self, event: Event) -> None:
        """Of an event that is about to be learned."""
        store, query, facts = self.core.store, self.core.query, self.facts[self.count]
        query.recall(event.user, TASTE_WINDOW, event.time, event.session)
        self.items[self.used] = store.items.rows.size if event.item == ABSENT else event.item
        breaks, session, time = 0, event.session, event.time
        for k in range(query.count):
            self.items[self.used + 1 + k] = query.items[k]
            breaks |= (not same_visit(session, time, query.sessions[k], query.times[k])) << k
            session, time = query.sessions[k], query.times[k]
        facts[RECENT], facts[LENGTH], facts[BREAKS] = query.count, query.length, breaks
        facts[REPEAT] = event.user != ABSENT and event.item != ABSENT and store.seen.marks(event.user, event.item) != 0
        for dimension, code in enumerate(event.context.codes):
            facts[CODES + dimension] = code
        self.measures[self.count, 0], self.measures[self.count, 1] = event.time, store.kinds.weights[event.kind]
        self.count, self.used = self.count + 1, self.used + 1 + query.count
        self.core.told += 1

    def take(self) -> Examples:
        """The caller holds `busy`."""
        names, places = Names.of(self.core.store.items.ids, self.items[: self.used])
        facts, measures = self.facts[: self.count].tobytes(), self.measures[: self.count].tobytes()
        self.items[: self.used] = self.facts[: self.count] = self.measures[: self.count] = 0
        self.count = self.used = 0
        return Examples(names, places.astype(np.int32).tobytes(), facts, measures)


class Drafter(Observer):
    """Makes an example of each event that the model will learn from."""

    def __init__(self, judge: Judge, drafts: Drafts) -> None:
        self.judge, self.drafts = judge, drafts

    @kernel
    def observe(self, event: Event) -> bool:
        self.judge.observe(event)
        if self.drafts.core.is_positive() and not self.drafts.core.is_deleted():
            self.drafts.note(event)
        return True


class _Lessons(State):
    def __init__(self, examples: Examples, engine: Engine) -> None:
        self.items = examples.names.slots_in(engine.store.items.ids)[np.frombuffer(examples.items, np.int32)]
        self.facts = np.frombuffer(examples.facts, np.int64).reshape(-1, CODES + len(engine.dimensions))
        times, weights = np.frombuffer(examples.measures).reshape(len(self.facts), 2).T
        self.times, self.weights = times.copy(), weights.astype(np.float32)
        self.starts = np.concatenate([[0], np.cumsum(1 + self.facts[:, RECENT])])
        self.done = examples.skip

    @kernel
    def teach(self, core: Core, stop: int) -> bool:
        """False if the rest take more room."""
        store, event = core.store, core.event
        for k in range(self.done, stop):
            self._imagine(core, k)
            last = core.query.items[0] if core.query.count else ABSENT
            if not (store.context.admit(event.context, event.time, last) and core.model.reserve(event, 1)):
                return False
            if not core.is_deleted():
                core.model.learn_example(event, core.query, self.weights[k], self.facts[k, REPEAT] != 0)
                core.fallback.add(event.item)
                store.count(event)
                store.examples += 1
                store.clock.observe(event.time)
            self.done = k + 1
        return True

    @kernel
    def _imagine(self, core: Core, k: int) -> None:
        """Make up an event and a history whose sessions tell the same visits apart."""
        event, query, facts = core.event, core.query, self.facts[k]
        event.user, event.item, event.time, event.session = ABSENT, self.items[self.starts[k]], self.times[k], 1
        event.context.take(facts[CODES:])
        query.recall(ABSENT, 0, event.time, 0)
        query.count, query.length, session = facts[RECENT], facts[LENGTH], 1
        for back in range(query.count):
            session += facts[BREAKS] >> back & 1
            query.items[back], query.sessions[back] = self.items[self.starts[k] + 1 + back], session
            query.times[back], query.weights[back] = event.time, 1
