"""The service of one shard: it answers for its own users, and asks the others for theirs."""

import asyncio
import contextlib
import os
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import msgspec

from driftrec.answers import Second, ServiceError, ShardMap, ShardStats, Stats, shard_of
from driftrec.errors import DriftrecError, InputError
from driftrec.serving.exporting import stretch_of_events
from driftrec.serving.log import Write
from driftrec.serving.requests import Event, Plan, Shadow
from driftrec.serving.service import Service
from driftrec.serving.shards import totals
from driftrec.serving.shards.exchange import Exchange
from driftrec.serving.shards.outbox import FIRST, NO_SHADOWS, Letter
from driftrec.serving.shards.peers import Peer

UNSENT = 10  # times `most_waiting`: the examples that are kept for a shard that is down or slow
RETRY, RETRY_FOR = 0.1, 20.0  # seconds, for part of a batch whose other parts may be stored
GLANCE = 2.0  # seconds that stats wait for a shard

_events = msgspec.json.Decoder(list[Event]).decode


class ShardService(Service):
    def __init__(self, exchange: Exchange, url: str) -> None:
        super().__init__(exchange)
        self.exchange, self.seat, self.peers, self.url = exchange, exchange.seat, exchange.peers, url
        self.first = self.seat.number == FIRST
        self._last_stats: dict[int, Stats] = {}
        self._in_order = asyncio.Lock()

    def _jobs(self) -> list[Awaitable[None]]:
        return [*super()._jobs(), *map(self._keep_telling, self.peers.values())]

    async def _keep_telling(self, peer: Peer) -> None:
        while await self.pause(self.holdings.config.exchange_seconds):
            try:
                await self.exchange.send(peer)
                self.problems.pop(f"shard {peer.number}", None)
            except ServiceError as error:
                self.problems[f"shard {peer.number}"] = str(error)

    async def hear(self, sender: int, had: int, through: int, letters: list[Letter]) -> None:
        await self.exchange.hear(self.intake, sender, had, through, letters)

    async def deliver(self) -> None:
        await self.exchange.deliver()

    async def at(self, number: int, method: str, *arguments: Any) -> Any:
        """Call a method of any shard's service, this one's included."""
        peer = self.peers.get(number)
        return await (peer.call(method, *arguments) if peer else getattr(self, method)(*arguments))

    @contextlib.asynccontextmanager
    async def in_order(self) -> AsyncIterator[None]:
        """On the first shard, around a change that concerns all. Each is complete everywhere before the next."""
        async with self._in_order:
            try:
                await self.exchange.settle()
            except ConnectionError as error:
                raise ServiceError(503, str(error)) from None
            yield
            try:
                await self.exchange.settle()
            except ConnectionError as error:
                raise ServiceError(504, f"It is stored, and will reach every shard. {error}") from None

    def owns(self, user: object) -> bool:
        return self.seat.owns(user)

    async def knows(self, user: str) -> bool:
        owner = self.peers.get(shard_of(user, self.seat.shards))
        return bool(await (owner.call("knows", user) if owner else super().knows(user)))

    async def store(self, write: Write) -> int:
        self._require_room(write)
        return await super().store(write)

    def _require_room(self, write: Write) -> None:
        self.intake.require_room(write)
        if self.exchange.unsent() > UNSENT * self.holdings.config.most_waiting:
            raise ServiceError(429, "Another shard has fallen too far behind this one. Try again shortly.")

    async def accept(self, events: list[Event]) -> int:
        self.intake.check_events(events)
        parts: defaultdict[int, list[Event]] = defaultdict(list)
        for event in events:
            parts[shard_of(str(event.user), self.seat.shards)].append(event)
        if parts.keys() <= {self.seat.number}:
            return await self.store(Write(events)) if events else 0
        self._require_room(Write(events))
        for number in parts.keys() & self.peers.keys():
            await self.peers[number].require_up()
        counts = await asyncio.gather(*(self._place(*part) for part in parts.items()), return_exceptions=True)
        for failure in counts:
            if isinstance(failure, DriftrecError):
                raise ServiceError(
                    504, f"Some of the batch may be stored; with ids, it is safe to send again. {failure}"
                )
            if isinstance(failure, BaseException):
                raise failure
        return sum(count for count in counts if isinstance(count, int))

    async def _place(self, number: int, events: list[Event]) -> int:
        """The rest of the batch is on its way, so a shard that is busy or restarting is waited for."""
        token, deadline = secrets.token_hex(16), time.monotonic() + RETRY_FOR
        while True:
            try:
                if number == self.seat.number:
                    return await self.store(Write(events))
                return int(await self.peers[number].call("take", msgspec.json.encode(events), token))
            except ServiceError as error:
                if error.status not in (429, 503) or time.monotonic() > deadline or not await self.pause(RETRY):
                    raise

    async def take(self, encoded: bytes, token: str) -> int:
        self.intake.check_events(events := _events(encoded))
        return await self.store(Write(events, token=token))

    async def add_shadow(self, shadow: Shadow) -> None:
        raise InputError(NO_SHADOWS)

    async def begin_experiment(self, plan: Plan) -> None:
        raise InputError(NO_SHADOWS)

    async def export(self, user: str | None) -> AsyncIterator[bytes]:
        for number in range(self.seat.shards) if user is None else [shard_of(user, self.seat.shards)]:
            position, end = 0, await self.at(number, "head")
            while position < end:
                lines, position = await self.at(number, "export_from", position, user)
                yield lines

    async def head(self) -> int:
        return (await self.holdings.call(self.holdings.log.head))[0]

    async def export_from(self, position: int, user: str | None) -> tuple[bytes, int]:
        return await self.holdings.call(stretch_of_events, self.holdings.log, position, user)

    async def _glance(self, method: str) -> list[Any]:
        """Each shard's answer, or None."""

        async def ask(number: int) -> Any:
            with contextlib.suppress(ServiceError, TimeoutError):
                return await asyncio.wait_for(self.at(number, method), GLANCE)

        return await asyncio.gather(*map(ask, range(self.seat.shards)))

    async def address(self) -> str:
        return self.url

    async def shard_map(self) -> ShardMap:
        return ShardMap(await self._glance("address"))

    async def own_seconds(self) -> list[Second]:
        return await super().seconds()

    async def seconds(self) -> list[Second]:
        return totals.of_seconds(list(filter(None, await self._glance("own_seconds"))))

    async def own_stats(self) -> Stats:
        stats = await super().own_stats()
        own = ShardStats(self.seat.number, self.url, os.getpid(), stats.events, stats.users, self.exchange.unsent())
        return msgspec.structs.replace(stats, shards=[own])

    async def stats(self) -> Stats:
        """A shard that does not answer counts as it last did."""
        answers = dict(enumerate(await self._glance("own_stats")))
        self._last_stats |= {number: stats for number, stats in answers.items() if stats}
        total = totals.of_stats([self._last_stats[number] for number in sorted(self._last_stats)])
        total.problems |= {f"shard {number}": "It does not answer." for number, stats in answers.items() if not stats}
        return total
