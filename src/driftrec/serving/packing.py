"""The pack that visitors' browsers download. It is built in a process of its own, so that lists do not wait."""

import asyncio
import contextlib
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from driftrec.answers import ServiceError
from driftrec.engine.recommender import load
from driftrec.errors import DriftrecError, InputError
from driftrec.events.catalogue import read_items
from driftrec.serving.founding import stock_in
from driftrec.serving.holdings import Holdings
from driftrec.serving.requests import MAIN

FRESH_FOR = 86_400  # seconds. Two packs from moments apart would tell what was done between them.
RETRY_AFTER = 10  # seconds, if none could be built
REFUSED = 3  # the builder's exit status for that


class Packer:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings, self.path = holdings, holdings.folder.pack
        self.building: asyncio.Task[ServiceError | None] | None = None
        self.process: asyncio.subprocess.Process | None = None
        self.ended = -float("inf")
        self.stopped = False

    async def pack(self) -> bytes:
        """Only the first request waits. Later ones get the last pack while the next is built."""
        stale = not self.path.exists() or time.time() - self.path.stat().st_mtime >= FRESH_FOR
        last = self.building
        resting = last and (not last.done() or (last.result() and time.monotonic() - self.ended < RETRY_AFTER))
        if stale and not resting:
            self.building = asyncio.create_task(self._build())
        if not self.path.exists() and self.building and (error := await asyncio.shield(self.building)):
            raise ServiceError(error.status, str(error))
        return await asyncio.to_thread(self.path.read_bytes)

    async def _build(self) -> ServiceError | None:
        holdings = self.holdings
        try:
            async with holdings.following:
                if holdings.main.unsaved:
                    await holdings.snapshot(holdings.main)
                snapshot = holdings.folder.snapshots(MAIN)[0].path.open("rb")  # It may be pruned before it is read.
            with snapshot:
                if self.stopped:
                    return ServiceError(503, "The server is stopping. Try again.")
                line = [sys.executable, "-P", "-m", __name__, "/dev/stdin", str(self.path)]
                pipe = asyncio.subprocess.PIPE
                self.process = await asyncio.create_subprocess_exec(
                    *line, stdin=snapshot, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
                )
            said, _ = await self.process.communicate()
        except (OSError, DriftrecError) as error:
            return ServiceError(503, f"The pack could not be built: {error}.")
        finally:
            self.ended = time.monotonic()
        if self.process.returncode == REFUSED:
            return ServiceError(409, f"There is no pack yet. {said.decode().strip()}")
        return ServiceError(503, "The pack could not be built.") if self.process.returncode else None

    async def stop(self) -> None:
        self.stopped = True
        if self.process and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()
        if self.building:
            await self.building


def build(snapshot: Path, output: Path) -> None:
    """From the histories and the catalogue that a model holds."""
    from driftrec.private import build_pack

    model = load(snapshot)
    items, held = model._store.items, model._store.histories.everything()
    slots = np.unique(held.items)
    names = pl.Series(items.ids.texts.get(slots), dtype=pl.String).gather(np.searchsorted(slots, held.items))
    stock = stock_in(model)
    events = pl.DataFrame({"user": held.users, "item": names, "place": held.places()}).sort("place").drop("place")
    events = events.filter(~pl.col("item").is_in(stock.deleted))
    if events.is_empty() and not stock.rows:
        raise InputError("The model holds no events and no catalogue.")
    catalogue = read_items(stock.rows, item="item") if stock.rows else None
    build_pack(events.with_columns(user="u" + pl.col("user").cast(pl.String)) if len(events) else None, catalogue).save(
        output
    )


if __name__ == "__main__":
    try:
        build(Path(sys.argv[1]), Path(sys.argv[2]))
    except InputError as refusal:
        print(refusal)
        sys.exit(REFUSED)
