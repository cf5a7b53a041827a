"""The way of a change: checked, written with whatever else is waiting, learned, and only then acknowledged."""

import asyncio
import logging
import re
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any

import polars as pl

from driftrec.answers import ServiceError
from driftrec.engine.stock import Rows
from driftrec.errors import InputError
from driftrec.events.catalogue import read_items
from driftrec.events.ids import id_text
from driftrec.events.rules import type_key
from driftrec.serving.changes import Stock, Stretch, size_of
from driftrec.serving.holdings import STORAGE_ERRORS, Holdings
from driftrec.serving.log import Write
from driftrec.serving.requests import Event
from driftrec.store.kinds import MOST_KINDS

log = logging.getLogger("driftrec")

GROUP = 2000  # events to a commit, unless one batch has more
MOST_SHAPES = 500
LEAST_WEIGHT = 10  # in events, of a write: even the smallest holds a connection and a task


def _weight(write: Write) -> int:
    return max(sum(map(size_of, (write.change, *write.relayed))), LEAST_WEIGHT)


def _checked(rows: list[dict[str, Any]]) -> tuple[Stock, set[int]]:
    """As the log will hold them, and the lengths of their vectors. Like rows are put together, to be read at once."""
    earlier: Counter[str] = Counter()
    keys = []
    for k, row in enumerate(rows):
        try:
            item = row["item"] = id_text(row.get("item"), "item")
        except InputError as error:
            raise InputError(f"{error} - at `$[{k}]`") from None
        keys.append((earlier[item], sorted(row)))  # Two rows of one item keep their order.
        earlier[item] += 1
    if len({tuple(names) for _, names in keys}) > MOST_SHAPES or max(earlier.values()) > MOST_SHAPES:
        raise InputError(f"A batch may have {MOST_SHAPES} different sets of fields, and as many rows of one item.")
    order = sorted(range(len(rows)), key=keys.__getitem__)
    try:
        catalogue = read_items([rows[k] for k in order], item="item")
        stock = Stock.of(catalogue)
        return stock, {catalogue.vector_length(), *(Rows(each).vector_length for each in stock.catalogues())}
    except InputError as error:
        raise InputError(
            re.sub(r"^the table, index (\d+)", lambda at: f"`$[{order[int(at[1])]}]`", str(error))
        ) from None
    except (pl.exceptions.PolarsError, TypeError, OverflowError):
        raise InputError("These items have values that fit no column. Use text, numbers and flat lists.") from None


class Intake:
    """One group of writes is synced while the one before it is learned."""

    def __init__(self, holdings: Holdings, learn: Callable[[Stretch], Awaitable[None]]) -> None:
        self.holdings, self.learn = holdings, learn
        self.queue: deque[tuple[Write, asyncio.Future[int]]] = deque()
        self.arrived = asyncio.Event()
        self.waiting = 0  # events
        self.closed = False
        self.failure: str | None = None  # of the last commit
        # These run ahead of the model, so that batches which would only be refused together are refused too.
        names = holdings.main.engine.store.kinds.names
        self.types = set(names.texts.get(list(range(names.rows.size))))
        self.vector_length = holdings.main.engine.store.items.profiles.vector_length

    def check_events(self, events: list[Event], sent: float | None = None) -> None:
        """Refuse what the model could not learn, and stamp the events that have no time."""
        engine, now = self.holdings.main.engine, sent or time.time()
        types = {type_key(str(name)) for name in {event.event for event in events} - {None}}
        if len(self.types) + len(types - self.types) >= MOST_KINDS and types - self.types:
            first = next(k for k, e in enumerate(events) if e.event and type_key(str(e.event)) not in self.types)
            raise InputError(f"The model holds at most {MOST_KINDS:,} types of event - at `$[{first}].event`")
        for k, event in enumerate(events if engine.spec.needs_ratings else ()):
            if event.lacks_rating(engine.rules):
                raise InputError(f"{engine.spec} learns from ratings, and this event has none - at `$[{k}]`")
        self.types |= types
        for event in events:
            if event.time is None:
                event.time = now

    async def checked_items(self, rows: list[dict[str, Any]]) -> Stock:
        stock, lengths = await asyncio.to_thread(_checked, rows)
        if len((lengths | {self.vector_length}) - {0}) > 1:
            raise InputError(f"These vectors have {max(lengths)} numbers, and the model's have {self.vector_length}.")
        self.vector_length = self.vector_length or max(lengths)
        return stock

    def require_room(self, write: Write) -> None:
        """Other shards relay one batch at a time, and must never wait behind new events."""
        if self.closed:
            raise ServiceError(503, "The server is stopping. Try again.")
        if self.waiting and not write.from_shard and self.waiting + _weight(write) > self.holdings.config.most_waiting:
            raise ServiceError(429, "Changes are coming faster than they can be learned. Try again shortly.")

    async def submit(self, write: Write) -> int:
        """Returns how many of its events were new, once they are on disk and every list reflects them."""
        self.require_room(write)
        done = asyncio.get_running_loop().create_future()
        self.queue.append((write, done))
        self.waiting += _weight(write)
        self.arrived.set()
        return await done  # type: ignore[no-any-return]

    def close(self) -> None:
        self.closed = True
        self.arrived.set()

    async def run(self) -> None:
        """Until it is closed and nothing waits."""
        learning: asyncio.Task[None] | None = None
        while self.queue or not self.closed:
            if not self.queue:
                self.arrived.clear()
                await self.arrived.wait()
                continue
            group, size = [], 0
            while self.queue and size < GROUP:
                group.append(self.queue.popleft())
                size += _weight(group[-1][0])
            try:
                stretch, counts = await self.holdings.call(self.holdings.log.append, [write for write, _ in group])
            except STORAGE_ERRORS as error:
                if self.failure != str(error):
                    log.error("Cannot write to the log: %s.", error)
                self.failure = str(error)
                self._answer(group, None)
                continue
            self.failure = None
            if learning:
                await learning
            learning = asyncio.create_task(self._learn(group, stretch, counts))
        if learning:
            await learning

    async def _learn(self, group: list[tuple[Write, asyncio.Future[int]]], stretch: Stretch, counts: list[int]) -> None:
        await self.learn(stretch)
        self._answer(group, counts)

    def _answer(self, group: list[tuple[Write, asyncio.Future[int]]], counts: list[int] | None) -> None:
        for k, (write, done) in enumerate(group):
            self.waiting -= _weight(write)
            if done.cancelled():
                continue
            if counts is None:
                done.set_exception(
                    ServiceError(503, f"Nothing was stored, as the log cannot be written: {self.failure}.")
                )
            else:
                done.set_result(counts[k])
