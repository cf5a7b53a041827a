"""Deals a stopped service's users, and their part of its log, among another number of shards."""

import contextlib
import heapq
from collections.abc import Callable, Iterator
from operator import attrgetter

import msgspec
import numpy as np

from driftrec.engine.dossiers import Dossiers, order_by_activity, without_users
from driftrec.engine.engine import Engine
from driftrec.engine.examples import require_shardable
from driftrec.engine.recommender import holding, load
from driftrec.errors import InputError, SettingError
from driftrec.models import parse_spec
from driftrec.serving import upkeep
from driftrec.serving.changes import EVENTS, MERGE, STOCK, Entry
from driftrec.serving.config import MOST_SHARDS, Config, Setup
from driftrec.serving.folder import Folder
from driftrec.serving.founding import Origin, prepare
from driftrec.serving.holdings import KEPT, opened
from driftrec.serving.log import Log
from driftrec.serving.offline import require_stopped_cleanly
from driftrec.serving.requests import MAIN
from driftrec.serving.shards.outbox import FIRST, NO_SHADOWS, Seat
from driftrec.serving.streams import POSITION


def require_no_shadows(shadows: object) -> None:
    if shadows:
        raise SettingError(NO_SHADOWS)


def _at(folder: Folder, config: Config | None = None) -> Config:
    return msgspec.structs.replace(config or Config(), data=str(folder.path))


def setup_of(folder: Folder, config: Config) -> Setup:
    with contextlib.closing(Log(folder.shards()[FIRST].require())) as log:
        setup: Setup = log.get("setup", None, Setup)
    config.require(setup, folder.path)
    return setup


async def found(config: Config, origin: Origin, count: int) -> Setup:
    """Give a new, locked folder its shards, by way of one model."""
    folder = Folder(config.data)
    folder.require_free()
    single = Folder(folder.staging / "single")
    if not origin.model_file:
        require_shardable(parse_spec(config.setup().model))
    async with opened(_at(single, config)) as holdings:
        await prepare(holdings, origin)
        setup = holdings.setup
    del holdings  # and its model
    await deal([single], folder, count)
    return setup


async def reshard(folder: Folder, count: int) -> int:
    """Returns the number of shards that it had."""
    if not 1 <= count <= MOST_SHARDS:
        raise SettingError(f"A service has from 1 to {MOST_SHARDS} shards, not {count}.")
    olds = folder.shards() or [folder.require()]
    if len(olds) == count:
        return count
    if len(olds) == 1:
        folder.require_free(folder.sharded)
        await _bring_up_to_date(folder)
    with folder.locked(), contextlib.ExitStack() as stack:
        for old in folder.shards():
            stack.enter_context(old.require().locked())
        await deal(olds, folder, count)
    return len(olds)


async def _bring_up_to_date(folder: Folder) -> None:
    async with opened(_at(folder)) as holdings:
        require_shardable(parse_spec(holdings.log.get("setup", None, Setup).model))
        require_no_shadows(holdings.log.get("shadows"))
        await holdings.recover()
        await upkeep.purge(holdings)
        if holdings.main.unsaved:
            await holdings.snapshot(holdings.main)


async def deal(olds: list[Folder], folder: Folder, count: int) -> None:
    """The new shards are made beside the old ones, and then take their place."""
    staged = Folder(folder.staging / "dealt")
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(contextlib.closing(Log(old))) for old in olds]
        _require_settled(olds, logs)
        notes = {key: logs[FIRST].get(key) for key in ("setup", *logs[FIRST].notes(POSITION))}
        notes["whole"] = all(log.get("whole") for log in logs)
        require_shardable(parse_spec(notes["setup"]["model"]))
        left = sum(log.head()[1] for log in logs)  # The first shard counts the events that the logs no longer hold.
        for seat in (Seat(number, count) for number in reversed(range(count))):
            async with opened(_at(staged.shard(*seat) if count > 1 else staged)) as holdings:
                position, events = _archived(_entries(logs, seat), holdings.log.archive.add)
                first = seat.number == FIRST
                head = position, left if first else events, logs[FIRST].head()[2] * first
                left -= events
                for number, old in enumerate(olds):
                    holdings.log.inherit(old.database, head[1], set_aside=first and number == FIRST)
                holdings.log.put(notes | {"head": head})
                await holdings.snapshot(holdings.replica_of(MAIN, holding(_model(olds, seat), "text"), position), KEPT)
    folder.replace_by(staged)


def _require_settled(olds: list[Folder], logs: list[Log]) -> None:
    for old, log in zip(olds, logs, strict=True):
        require_stopped_cleanly(old, log)
        if log.notes(POSITION) != logs[FIRST].notes(POSITION):
            raise InputError(
                "The shards stopped at different places in a stream. Pause its producers, let the service read to the "
                "end, stop it, and try again."
            )


def _entries(logs: list[Log], seat: Seat) -> Iterator[Entry]:
    """Every shard has the catalogue and all merges, so each is taken from one: a merge from where it took effect."""

    def taken(log: Log, old: Seat) -> Iterator[Entry]:
        for entry in log.everything():
            if entry.kind == EVENTS:
                if events := [event for event in entry.change() if seat.owns(event.user)]:
                    yield Entry.of(0, entry.time, events)
            elif (
                old.number == FIRST if entry.kind == STOCK else entry.kind == MERGE and old.owns(entry.change().source)
            ):
                yield entry

    return heapq.merge(*(taken(log, Seat(k, len(logs))) for k, log in enumerate(logs)), key=attrgetter("time"))


def _archived(entries: Iterator[Entry], add: Callable[[list[Entry]], None]) -> tuple[int, int]:
    """Returns the last position, and the number of events."""
    position = events = added = 0
    waiting: list[Entry] = []
    for position, entry in enumerate(entries, 1):
        waiting.append(entry._replace(position=position))
        if (events := events + entry.events) - added >= upkeep.ARCHIVED:
            add(waiting)
            waiting, added = [], events
    if waiting:
        add(waiting)
    return position, events


def _model(olds: list[Folder], seat: Seat) -> Engine:
    """What the first old shard knew of items, and this seat's users from all. One old model is loaded at a time."""
    new = None
    for old in olds:
        engine = load(old.snapshots(MAIN)[0].path)._engine
        new = new or without_users(engine)
        store = engine.store
        for users in store.histories.in_groups(np.flatnonzero(store.users.slots.in_use())):
            ids = store.users.texts.get(users)
            own = [k for k, user in enumerate(ids) if seat.owns(user)]
            Dossiers.of(store, users[own]).give(new, [ids[k] for k in own])
        del engine, store
    assert new
    order_by_activity(new.store)
    new.core.told = 0
    return new
