"""Gives a new folder its first model: empty, from a model file, or from a log."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from driftrec.engine.recommender import Recommender, load
from driftrec.engine.stock import details_of
from driftrec.events.catalogue import Catalogue
from driftrec.events.log import FIELDS, Events
from driftrec.serving.changes import Change, Stock
from driftrec.serving.config import Setup
from driftrec.serving.holdings import KEPT, Holdings
from driftrec.serving.log import Write
from driftrec.serving.requests import LARGEST_BATCH, MAIN, Event
from driftrec.serving.upkeep import archive
from driftrec.store.items import DELETED

log = logging.getLogger("driftrec")


@dataclass(frozen=True)
class Origin:
    """Files are read only if the folder is new. `events` is given the model's dimensions of context."""

    model_file: Path | None = None
    events: Callable[[list[str]], Events] | None = None
    items: Callable[[], Catalogue | None] | None = None

    def decline(self) -> None:
        if self != Origin():
            log.info("The folder has a model already, so what it was to start from is not read.")


async def prepare(holdings: Holdings, origin: Origin) -> None:
    """Recover the folder's models, or found them."""
    if await holdings.call(holdings.log.get, "setup") is None:
        return await _found(holdings, origin)
    origin.decline()
    return await holdings.recover()


async def _found(holdings: Holdings, origin: Origin) -> None:
    """The folder counts as founded only once all is in, so an attempt that is cut short is made again."""
    config = holdings.config

    async def write(change: Change) -> int:
        return (await holdings.call(holdings.log.append, [Write(change)]))[0].through

    await holdings.call(holdings.log.clear)
    holdings.remove_strays()
    if origin.model_file:
        model = load(origin.model_file)
        holdings.setup = Setup.of(model)
        config.require(holdings.setup, origin.model_file)
        main = holdings.replica_of(MAIN, model, await write(stock_in(model)))
    else:
        holdings.setup = config.setup()
        main = holdings.new_replica(MAIN, holdings.setup.model)
    holdings.replicas[MAIN], unlogged = main, 0
    if catalogue := origin.items and origin.items():
        await write(Stock.of(catalogue))
    if origin.events:
        rows = origin.events(main.engine.dimensions).rows
        main.engine.check_log(rows)
        unlogged = max(len(rows) - config.storage.retention_events, 0) if "time" in rows.columns else 0
        await holdings.catch_up(main)
        for table in rows.cut(slice(unlogged)).parts():  # Retention would drop these at once.
            main.engine.learn_table(table)
        await holdings.call(holdings.log.put, {"head": (main.position, unlogged, 0)})
        for table in rows.cut(slice(unlogged, None)).parts():
            for events in _batches(table):
                await write(events)
            await holdings.catch_up(main)
            await archive(holdings)
    await holdings.catch_up(main)
    await holdings.snapshot(main, KEPT)
    await holdings.call(holdings.log.put, {"setup": holdings.setup, "whole": not (origin.model_file or unlogged)})


def stock_in(model: Recommender) -> Stock:
    """A model's catalogue, so that others which follow the log hide and filter as it does. It keeps no vectors."""
    items = model._store.items
    listed = np.flatnonzero(items.details.lengths[: items.rows.size])
    rows = [
        details_of(items, slot) | {"item": item}
        for slot, item in zip(listed.tolist(), items.ids.texts.get(listed), strict=True)
    ]
    return Stock(rows, items.ids.texts.get(np.flatnonzero(items.status[: items.rows.size] == DELETED)))


def _batches(table: pl.DataFrame) -> Iterator[list[Event]]:
    if context := [name for name in table.columns if name not in FIELDS]:
        table = table.with_columns(context=pl.struct(context)).drop(set(context) - {"context"})
    if "time" not in table.columns:
        table = table.with_columns(time=time.time())
    for part in table.with_columns(pl.col("^(user|item|session|event)$").cast(pl.String)).iter_slices(LARGEST_BATCH):
        yield msgspec.json.decode(part.write_json(), type=list[Event])
