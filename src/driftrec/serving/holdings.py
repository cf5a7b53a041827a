"""An open data folder: its log and its models, and how they are recovered and saved."""

import asyncio
import contextlib
import logging
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from driftrec.engine.atomic import replacing
from driftrec.engine.recommender import Recommender, load
from driftrec.errors import DriftrecError, InputError, ModelFileError
from driftrec.serving.changes import Stretch
from driftrec.serving.config import Config, Setup
from driftrec.serving.folder import Folder
from driftrec.serving.live import Tally
from driftrec.serving.log import Log
from driftrec.serving.replica import Replica
from driftrec.serving.requests import MAIN

logger = logging.getLogger("driftrec")

KEPT = 2  # snapshots of each model, so that one may be damaged
NICENESS = 10
STORAGE_ERRORS = (OSError, sqlite3.Error, ModelFileError, pl.exceptions.PolarsError)

Result = TypeVar("Result")


def _give_way() -> None:
    if sys.platform == "linux":  # Elsewhere, the whole process would.
        os.nice(NICENESS)


_snapshots = ThreadPoolExecutor(2, "snapshot", _give_way)


async def _unhurried(work: Callable[[], Result]) -> Result:
    """Where the cores are few, copying a model must not take one from the requests."""
    return await asyncio.get_running_loop().run_in_executor(_snapshots, work)


class Holdings:
    setup: Setup

    def __init__(self, config: Config, folder: Folder, log: Log, thread: ThreadPoolExecutor) -> None:
        self.config, self.folder, self.log, self._thread = config, folder, log, thread
        self.replicas: dict[str, Replica] = {}
        self.following = asyncio.Lock()
        """Held while a shadow reads and learns a stretch, and while the set of models or the log's past changes."""

    @property
    def main(self) -> Replica:
        return self.replicas[MAIN]

    async def call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run a method of the log, on the one thread that may."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def new_replica(self, name: str, spec: str) -> Replica:
        return self.replica_of(name, self.setup.new_model(spec), 0)

    def replica_of(self, name: str, model: Recommender, position: int, tally: Tally | None = None) -> Replica:
        return Replica(name, model, position, self.config.sample, tally)

    async def deliver(self) -> None:
        """For a shard: return once the others have all that it has learned so far."""

    async def settle(self) -> None:
        """For a shard: return once every shard has all that any has learned so far."""

    async def recover(self) -> None:
        """Load each model's newest sound snapshot, and replay the log into the one that serves."""
        shadows = await self.call(self.log.get, "shadows", {})
        tallies = await self.call(self.log.get, "scores", {}, dict[str, Tally])
        main = await self._loaded(MAIN, tallies.get(MAIN))
        if main is None:
            raise InputError(
                f"{self.folder.path} has no sound snapshot of its model. Restore a backup, or learn the log again with "
                "`driftrec rebuild`."
            )
        self.replicas[MAIN], self.setup = main, Setup.of(main.model)
        self.config.require(self.setup, self.folder.path)
        for name, spec in shadows.items():
            shadow = await self._loaded(name, tallies.get(name))
            alike = shadow and Setup.of(shadow.model) == Setup(spec, self.setup.seed, self.setup.rules)
            self.replicas[name] = shadow if shadow and alike else self.new_replica(name, spec)  # as after a rebuild
        self.remove_strays()
        await self.catch_up(main)

    async def _loaded(self, name: str, tally: Tally | None) -> Replica | None:
        damaged, head = [], (await self.call(self.log.head))[0]
        for snapshot in self.folder.snapshots(name):
            if snapshot.position > head:
                raise InputError(f"{self.folder.database} is older than {snapshot.path.name}. Restore a whole backup.")
            try:
                model = await asyncio.to_thread(load, snapshot.path)
            except ModelFileError as error:
                logger.error("%s", error)
                damaged.append(snapshot.path)
                continue
            for path in damaged:
                path.unlink()
            replica = self.replica_of(name, model, snapshot.position, tally)
            replica.saved_at = snapshot.path.stat().st_mtime
            return replica
        return None

    def remove_strays(self) -> None:
        for snapshot in self.folder.snapshots():
            if snapshot.name not in self.replicas:
                snapshot.path.unlink()

    async def catch_up(self, replica: Replica, fresh: Stretch | None = None) -> None:
        """To the end of the log, or of a stretch that was just written and need not be read back."""
        end = fresh.through if fresh else (await self.call(self.log.head))[0]
        while replica.position < end and not replica.broken:
            at_hand = fresh and fresh.after == replica.position
            stretch = fresh if fresh and at_hand else await self.call(self.log.read, replica.position)
            await replica.apply(stretch, on_loop=fresh is not None)
        replica.caught_up = True

    async def snapshot(self, replica: Replica, copies: int = 1) -> None:
        """Learning waits while the file is written, but not while it is synced. Reads never wait."""

        def write() -> Path:
            path, began = self.folder.next_snapshot(replica.name, replica.position), time.monotonic()
            replica.dump(unfinished.enter_context(replacing(path, 0o600)))
            replica.saving_took = time.monotonic() - began
            return path

        def finish() -> None:
            unfinished.close()
            for _ in range(copies - 1):
                with replacing(self.folder.next_snapshot(replica.name, position), 0o600) as draft:
                    shutil.copyfile(path, draft)
            for old in self.folder.snapshots(replica.name)[KEPT:]:
                old.path.unlink()

        with contextlib.ExitStack() as unfinished:
            async with replica.lock:
                if replica.broken:
                    raise DriftrecError(f"The model {replica.name} failed, and is not saved.")
                position, unsaved, path = replica.position, replica.unsaved, await _unhurried(write)
            await self.deliver()  # A restart could no longer make again what the snapshot covers.
            await _unhurried(finish)
        replica.unsaved, replica.saved_at = replica.unsaved - unsaved, time.time()


@contextlib.asynccontextmanager
async def opened(config: Config, kind: Callable[..., Holdings] = Holdings) -> AsyncIterator[Holdings]:
    """Lock a folder and open its log. No model is loaded yet."""
    folder = Folder(config.data)
    with folder.held(), ThreadPoolExecutor(1, "log") as thread:
        try:
            folder.require_single()
            if folder.snapshots() and not (folder.database.is_file() and folder.database.stat().st_size):
                raise InputError(
                    f"{folder.path} has snapshots, but its {folder.database.name} is gone. Restore a backup, or start "
                    "a new folder with --from and the newest snapshot."
                )
            with contextlib.closing(Log(folder)) as log:
                try:
                    yield kind(config, folder, log, thread)
                finally:
                    thread.shutdown()
        except (OSError, sqlite3.Error, pl.exceptions.PolarsError) as error:
            raise InputError(f"Cannot use {folder.path}: {getattr(error, 'strerror', None) or error}.") from None
