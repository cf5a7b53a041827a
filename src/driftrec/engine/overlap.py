"""Finds the events of a log that a model has learned already."""

import numpy as np
import polars as pl

from driftrec.engine.batch import TextColumn
from driftrec.engine.engine import Engine
from driftrec.store.histories import LAST_SECOND
from driftrec.store.vocabulary import ABSENT

KEY = ["user", "item", "second", "kind"]


def unlearned(engine: Engine, table: pl.DataFrame) -> pl.DataFrame:
    """The rows that match no stored event in user, item, second and type. The caller holds `writing`.

    Each stored event accounts for one row, so a true repeat within a second is kept. Nothing rests on which
    time is the newest, so an event that arrives late, or after one dated years ahead, is kept too.
    But under a cap on users, histories vouch for nothing as old as the last evicted one, and that is left out.
    """
    store, histories = engine.store, engine.store.histories
    offered = pl.DataFrame(
        {
            "user": TextColumn(table["user"]).slots_in(store.users),
            "item": TextColumn(table["item"]).slots_in(store.items.ids),
            "second": table["time"].clip(0, LAST_SECOND),
            "kind": engine.kinds_of(table),
        }
    ).cast(pl.Int64)
    users = offered["user"].filter(offered["user"] != ABSENT).unique().to_numpy()
    positions = histories.positions(users)
    stored = pl.DataFrame(
        {
            "user": np.repeat(users, histories.lengths[users]),
            "item": histories.items.ravel()[positions],
            "second": histories.times.ravel()[positions],
            "kind": histories.kinds.ravel()[positions],
        }
    ).cast(pl.Int64)
    counts = stored.filter(pl.col("second") >= offered["second"].min()).group_by(KEY).len()
    matched = offered.join(counts, on=KEY, how="left", maintain_order="left")
    unmatched = pl.int_range(pl.len()).over(KEY) >= pl.col("len").fill_null(0)
    return table.filter(matched.select(unmatched & (pl.col("second") > store.evicted_until)).to_series())
