"""Moves users from one `auto` to another. That model knows nothing of a user but what the store does."""

import msgspec
import numpy as np

from driftrec.compiled import Array, State, kernel
from driftrec.compiled.snapshot import InMemory
from driftrec.engine.batch import TextColumn
from driftrec.engine.choice import choose_dimensions
from driftrec.engine.engine import Engine
from driftrec.engine.model_file import put_together, taken_apart
from driftrec.engine.names import Names
from driftrec.errors import InputError
from driftrec.store import Event, Store
from driftrec.store.histories import CHUNK
from driftrec.store.kinds import UNTYPED
from driftrec.store.seen import MARK_BITS, MARKS

_OF_USERS = ("store.users.", "store.histories.", "store.seen.", "store.activity.")


class Dossiers(msgspec.Struct):
    """All that is held of some users, but their ids. The tables have 64-bit numbers, and go user by user."""

    names: Names
    types: list[str]
    sizes: bytes
    """How many events and how many marks each has."""
    events: bytes
    """Item, time, rating, type and session, oldest first."""
    marks: bytes
    """Item, marks and time."""

    @classmethod
    def of(cls, store: Store, users: Array) -> "Dossiers":
        held, seen = store.histories, store.seen
        at = np.divmod(held.positions(users), CHUNK)
        sizes = seen.tables.sizes(users) >> seen.timed
        cells = np.repeat(seen.tables.starts[users] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        entries, times = seen.tables.cells[cells], seen.tables.cells[cells + np.repeat(sizes, sizes) * seen.timed]
        entries, times = entries[entries > 0].astype(np.int64), times[entries > 0]
        names, places = Names.of(store.items.ids, np.concatenate([held.items[at], (entries >> MARK_BITS) - 1]))
        kinds, types = np.unique(held.kinds[at], return_inverse=True)
        ratings = np.where(held.rated[at], held.ratings[at], np.nan)
        tables = (
            (held.lengths[users], seen.counts[users]),
            (places[: len(types)], held.times[at], ratings, types, held.sessions[at]),
            (places[len(types) :], entries & MARKS, times),
        )
        packed = (np.column_stack(table).astype(np.float64).tobytes() for table in tables)
        return cls(names, store.kinds.names.texts.get(kinds), *packed)

    def give(self, engine: Engine, users: list[str]) -> None:
        """To a model that has none of these users, under these ids. The caller holds `busy`."""
        arriving = _Arriving(self, engine, users)
        while not arriving.enter(engine.store):
            engine.store.make_room()


def _kind(engine: Engine, name: str) -> int:
    try:
        return engine.kind(None if name == UNTYPED else name)
    except InputError:  # The model has as many types as it may.
        return engine.kind(None)


class _Arriving(State):
    def __init__(self, dossiers: Dossiers, engine: Engine, users: list[str]) -> None:
        self.users, self.event = TextColumn(users), Event()
        self.items = dossiers.names.slots_in(engine.store.items.ids)
        self.kinds = np.array([_kind(engine, name) for name in dossiers.types], np.int64)
        self.ends = np.cumsum([[0, 0], *np.frombuffer(dossiers.sizes).reshape(-1, 2)], axis=0).astype(np.int64)
        self.events = np.frombuffer(dossiers.events).reshape(-1, 5)
        self.marks = np.frombuffer(dossiers.marks).reshape(-1, 3)
        self.done = 0

    @kernel
    def enter(self, store: Store) -> bool:
        """False if the rest take more room."""
        event, users, ends = self.event, self.users, self.ends
        for k in range(self.done, len(ends) - 1):
            name = users.bytes[users.ends[k] : users.ends[k + 1]]
            room = store.users.reserve(name) & store.histories.chunks.reserve(
                (ends[k + 1, 0] - ends[k, 0]) // CHUNK + 1
            )
            if not room & store.seen.reserve(-1, 2 * (ends[k + 1, 1] - ends[k, 1]) + 1):
                return False
            event.user = store.users.add(name)
            store.mark_active(event.user, True)
            for at in range(ends[k, 0], ends[k + 1, 0]):
                row = self.events[at]
                event.item, event.time, event.rating = self.items[int(row[0])], row[1], row[2]
                event.kind, event.session = self.kinds[int(row[3])], int(row[4])
                store.histories.append(event)
            for at in range(ends[k, 1], ends[k + 1, 1]):
                row = self.marks[at]
                store.seen.note(event.user, self.items[int(row[0])], int(row[1]), row[2])
            self.done = k + 1
        return True


def without_users(engine: Engine) -> Engine:
    """A copy of all that it knows of items."""
    header, arrays = taken_apart(engine, "text")
    nobody, empty = taken_apart(Engine(engine.spec, engine.rules, engine.seed, choose_dimensions), "text")
    header.numbers |= {name: value for name, value in nobody.numbers.items() if name.startswith(_OF_USERS)}
    kept = {name: array for name, array in arrays.items() if not name.startswith(_OF_USERS)}
    return put_together(header, InMemory(kept | {name: a for name, a in empty.items() if name.startswith(_OF_USERS)}))


def order_by_activity(store: Store) -> None:
    """Under a cap, users leave in the order of their last events, from whichever model they came."""
    users = np.flatnonzero(store.users.slots.in_use())
    last = store.histories.times.ravel()[store.histories.newest[users]] * (store.histories.lengths[users] > 0)
    _mark_active(store, users[np.argsort(last, kind="stable")])


@kernel
def _mark_active(store: Store, users: Array) -> None:
    for user in users:
        store.mark_active(user, False)
