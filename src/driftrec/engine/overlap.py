"""Finds the events of a log that a model has learned already."""

import bisect
from collections.abc import Iterator

import numpy as np
import polars as pl

from driftrec.engine.batch import TextColumn
from driftrec.engine.engine import Engine
from driftrec.events.spool import Spool, joined
from driftrec.store.histories import LAST_SECOND
from driftrec.store.vocabulary import ABSENT

KEY = ["user", "item", "second", "kind"]
_SECOND = pl.col("time").clip(0, LAST_SECOND).cast(pl.Int64).alias("second")


def unlearned(engine: Engine, rows: Spool) -> Spool:
    """The rows that match no stored event in user, item, second and type. The caller holds `writing`.

    Each stored event accounts for one row, so a true repeat within a second is kept. Nothing rests on which
    time is the newest, so an event that arrives late, or after one dated years ahead, is kept too.
    But under a cap on users, histories vouch for nothing as old as the last evicted one, and that is left out.
    """
    return Spool.of(_unmatched(engine, rows, Spool.of(_stored(engine, rows)).sorted_by("second")))


def _stored(engine: Engine, rows: Spool) -> Iterator[pl.DataFrame]:
    """The events that the model holds of the log's users, from the log's first second on."""
    histories, first = engine.store.histories, rows[:1].select(_SECOND).item()
    named = np.zeros(engine.store.users.rows.size + 1, np.bool_)  # `ABSENT` marks the last.
    for table in rows.parts("user"):
        named[TextColumn(table["user"]).slots_in(engine.store.users)] = True
    for users in histories.in_groups(np.flatnonzero(named[:ABSENT])):
        positions = histories.positions(users)
        held = (each.ravel()[positions] for each in (histories.items, histories.times, histories.kinds))
        columns = dict(zip(KEY, [np.repeat(users, histories.lengths[users]), *held], strict=True))
        yield pl.DataFrame(columns).cast(pl.Int64).filter(pl.col("second") >= first)


def _unmatched(engine: Engine, rows: Spool, stored: Spool) -> Iterator[pl.DataFrame]:
    store, tied = engine.store, stored.empty
    seconds = joined((table["second"].to_numpy() for table in stored.parts("second")), len(stored), np.uint32)
    for table in filter(len, rows.parts()):
        users, items = (
            TextColumn(table["user"]).slots_in(store.users),
            TextColumn(table["item"]).slots_in(store.items.ids),
        )
        offered = table.select(_SECOND).with_columns(user=users, item=items, kind=engine.kinds_of(table))
        offered = pl.concat([tied, offered[KEY].cast(pl.Int64)])
        first, last = offered["second"][0], offered["second"][-1]
        counts = stored[bisect.bisect_left(seconds, first) : bisect.bisect(seconds, last)].group_by(KEY).len()
        matched = offered.join(counts, on=KEY, how="left", maintain_order="left")
        unmatched = pl.int_range(pl.len()).over(KEY) >= pl.col("len").fill_null(0)
        yield table.filter(
            matched.select(unmatched & (pl.col("second") > store.evicted_until)).to_series()[len(tied) :]
        )
        tied = offered.filter(second=last)  # The next part may go on with this second.
