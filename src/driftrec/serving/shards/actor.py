"""One shard's process. Ray starts it again if it dies, and calls `run` again."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
from typing import Any

import msgspec
import ray

from driftrec.errors import InputError
from driftrec.serving import server
from driftrec.serving.config import Config
from driftrec.serving.folder import Folder, Keys
from driftrec.serving.gate import Gate, refusal
from driftrec.serving.holdings import opened
from driftrec.serving.shards import routes
from driftrec.serving.shards.exchange import Exchange
from driftrec.serving.shards.outbox import Seat
from driftrec.serving.shards.peers import Peer
from driftrec.serving.shards.service import ShardService
from driftrec.serving.streams import consume, open_streams

log = logging.getLogger("driftrec")


class _News(logging.Handler):
    """Lines of the log, until the command that runs the service fetches them."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.loop, self.lines = number, asyncio.get_running_loop(), asyncio.Queue[str]()

    def emit(self, record: logging.LogRecord) -> None:
        record.shard = self.number
        self.loop.call_soon_threadsafe(self.lines.put_nowait, self.format(record))


class Shard:
    def __init__(self, seat: Seat, config: Config, keys: Keys) -> None:
        self.seat, self.config, self.keys = seat, config, keys
        self.service: ShardService | None = None
        self.listener: socket.socket | None = None
        self.listening, self.quiet, self.released = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.asked_to_stop = False

    @functools.cached_property
    def _news(self) -> _News:
        return _News(self.seat.number)

    async def news(self) -> list[str]:
        lines = self._news.lines
        return [await lines.get(), *(lines.get_nowait() for _ in range(lines.qsize()))]

    async def bind(self, port: int) -> int:
        self.listener = self.listener or server.bound(self.config.host, port)
        return int(self.listener.getsockname()[1])

    async def run(self, port: int, actors: list[Any]) -> None:
        os.umask(0o077)
        server.log_as_json(self._news)
        log.setLevel(logging.INFO)
        server.tune_process()
        with server.discreetly(f"Shard {self.seat.number}"):
            await self._run(await self.bind(port), actors)

    async def _run(self, port: int, actors: list[Any]) -> None:
        folder = Folder(self.config.data).shard(*self.seat)
        if not folder.database.is_file():
            raise InputError(f"{folder.database} is not there. Every machine of the cluster must see --data alike.")
        peers = {number: Peer(number, actor) for number, actor in enumerate(actors) if number != self.seat.number}
        config, node = msgspec.structs.replace(self.config, data=str(folder.path)), ray.util.get_node_ip_address()
        everywhere = config.host in ("0.0.0.0", "::") and node != "127.0.0.1"
        async with opened(config, functools.partial(Exchange, self.seat, peers)) as exchange:
            assert isinstance(exchange, Exchange) and self.listener
            await exchange.recover()
            service = ShardService(exchange, server.url_of(node if everywhere else config.host, port))
            with contextlib.ExitStack() as stack:
                jobs: list[Any] = [consume(service, stream) for stream in open_streams(config, stack)]
                async with service.running():
                    self.service, gate = service, Gate(service, self.keys, list(routes.ROUTES.values()))
                    await server.listen(gate, self.listener, jobs, self._announce)
                    self.quiet.set()
                    if self.asked_to_stop:
                        await self.released.wait()

    def _announce(self) -> None:
        assert self.service
        log.info("Listening on %s, as process %d.", self.service.url, os.getpid())
        self.listening.set()

    async def ready(self) -> str:
        await self.listening.wait()
        assert self.service
        return self.service.url

    async def quieten(self) -> None:
        """The first step of a stop: take no more requests, but go on hearing the others."""
        await self.listening.wait()
        assert self.service
        self.asked_to_stop = True
        self.service.stopping.set()
        await self.quiet.wait()

    async def settle(self) -> None:
        if self.service:
            with contextlib.suppress(ConnectionError):
                await self.service.exchange.settle()
                self.service.exchange.alone = True

    async def release(self) -> None:
        self.released.set()

    async def call(self, method: str, calls: list[tuple[Any, ...]]) -> list[Any] | None:
        """For a `Peer`. None until the model is loaded."""
        return await asyncio.gather(*(self._call(method, each) for each in calls)) if self.service else None

    async def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """Errors go back as values, as Ray would write their text to its own logs."""
        work = functools.partial(routes.answer, self.service) if method == "answer" else getattr(self.service, method)  # type: ignore[arg-type]
        try:
            return await work(*arguments)
        except Exception as error:
            return refusal(error, "A call from another shard")
