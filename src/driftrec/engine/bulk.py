"""Lists for many users, on every core."""

import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl

from driftrec.compiled.machine import cores
from driftrec.engine.batch import TextColumn
from driftrec.engine.engine import Progress
from driftrec.engine.listing import FALLBACK, NOTHING, Lister, Moment, Narrowing, id_texts
from driftrec.engine.reader import Lists, Reader
from driftrec.errors import InputError

MOST_ROWS = 500_000_000
USERS_PER_THREAD = 64  # Fewer are not worth a thread.


def user_column(users: Any) -> pl.Series:
    """The users as text, or as integers if that is how they all came."""
    if isinstance(users, Iterable) and not isinstance(users, str | bytes):
        users = users.tolist() if hasattr(users, "tolist") else list(users)
    column = pl.Series(id_texts(users, "user"), dtype=pl.String)
    integers = isinstance(users, list) and users and all(type(user) is int for user in users)
    return _as_integers(column) if integers else column


def _as_integers(texts: pl.Series) -> pl.Series:
    """Ids too large for any integer column stay text."""
    fitting = (texts.cast(kind, strict=False) for kind in (pl.Int64, pl.Int128))
    return next((numbers for numbers in fitting if not numbers.null_count()), texts)


def recommend_many(
    lister: Lister,
    users: pl.Series,
    n: int,
    offset: int,
    filters: Narrowing | None,
    moment: Moment,
    progress: Progress | None,
) -> pl.DataFrame:
    engine, (time, _, context) = lister.engine, moment
    threads = max(min(cores(), len(users) // USERS_PER_THREAD), 1)
    with engine.turn():
        n = max(min(n, engine.store.items.rows.size - offset), 0)
        if len(users) * n > MOST_ROWS:
            raise InputError(f"That is over {MOST_ROWS:,} rows. Ask for fewer users at a time, or a smaller n.")
        spare = lister.spare_readers
        readers = [spare.pop() if spare else Reader(engine.core, engine.rules.repeats) for _ in range(threads)]
        excluded = NOTHING
        for reader in readers if filters else ():
            excluded = lister.narrow(reader, filters)  # type: ignore[arg-type]
    lists, ids = Lists(len(users), n, offset, time, context, excluded), TextColumn(users)
    if filters:
        lists.restricted = filters.include is not None or filters.categories is not None
        lists.share = filters.category_share

    def work(start: int, stop: int) -> None:
        bounds = itertools.pairwise(start + (stop - start) * k // threads for k in range(threads + 1))
        first, *others = zip(readers, bounds, strict=True)
        running = [pool.submit(reader.rank_many, ids, lists, *span) for reader, span in others]
        try:
            first[0].rank_many(ids, lists, *first[1])
        finally:  # No thread may still be reading when the turn ends.
            for future in running:
                future.result()

    with ThreadPoolExecutor(threads) as pool:
        engine.in_turns(len(users) if n else 0, work, progress)
    spare += readers
    rows, places = np.nonzero(np.arange(n) < lists.lengths[:, None])
    return pl.DataFrame(
        {
            "user": users.gather(rows),
            "rank": places + (offset + 1),
            "item": _item_column(lister, pl.Series(lists.items[rows, places])),
            "score": lists.scores[rows, places],
            "source": pl.Series([FALLBACK, engine.spec.name]).gather(lists.own[rows, places]),
        }
    )


def _item_column(lister: Lister, items: pl.Series) -> pl.Series:
    slots = items.unique().sort().to_numpy()
    with lister.engine.turn():
        names = pl.Series(lister.engine.store.items.ids.texts.get(slots), dtype=pl.String)
    if lister.item_ids.kind == "integer":
        names = _as_integers(names)
    places = np.zeros(slots.max(initial=0) + 1, np.uint32)
    places[slots] = np.arange(len(slots))
    return names.gather(places[items.to_numpy()])
