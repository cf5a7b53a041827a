"""A log's users and items as numbers, and what can be counted from those."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.events.spool import Spool, joined, spans

MOST_SHARES = 16  # Each takes a pass over the users.


class Numbered:
    """Users and items are numbered from 0, in the order that they first appear."""

    def __init__(self, rows: Spool) -> None:
        self.users, self.items = (joined(_numbers(rows, name), len(rows), np.int32) for name in ("user", "item"))
        self.user_count, self.item_count = (int(each.max(initial=-1)) + 1 for each in (self.users, self.items))
        times = (table["time"].to_numpy() for table in rows.parts("time"))
        self.times = joined(times, len(rows), np.float64) if "time" in rows.columns else None

    def by_user(self) -> Iterator[Array]:
        """All the rows of a share of the users at a time, in order."""
        blocks = list(spans(len(self.users)))
        shares = min(1 << (len(blocks) - 1).bit_length(), MOST_SHARES)
        for share in range(shares):
            yield np.concatenate([np.flatnonzero(self.users[s] & shares - 1 == share) + s.start for s in blocks])

    def pairs(self, rows: Array) -> pl.Series:
        """A number for each row's user and item."""
        return pl.Series(self.users[rows].astype(np.int64) * self.item_count + self.items[rows])

    def moments(self, rows: Array) -> pl.DataFrame:
        assert self.times is not None
        return pl.DataFrame({"user": self.users[rows], "time": self.times[rows]})

    def summary(self) -> dict[str, Any]:
        times, pairs, moments = self.times, 0, 0
        for rows in self.by_user():
            pairs += self.pairs(rows).n_unique()
            moments += 0 if times is None else self.moments(rows).n_unique()
        return {
            "users": self.user_count,
            "items": self.item_count,
            "first_time": None if times is None else float(times[0]),
            "last_time": None if times is None else float(times[-1]),
            "repeat_share": 1 - pairs / len(self.users),
            "tied_share": None if times is None else 1 - moments / len(self.users),
        }


def _numbers(rows: Spool, name: str) -> Iterator[Array]:
    """Polars' own codes depend on its threads, so they are numbered again."""
    kind, numbers, count = pl.Categorical(pl.Categories.random()), np.zeros(0, np.int32), 0
    kept = []  # Codes stand only while some column has them.
    for table in rows.parts(name):
        ids = table[name].cast(pl.String).cast(kind)
        kept.append(ids[:0])
        codes = ids.to_physical()
        met = codes.unique(maintain_order=True).to_numpy()
        numbers = np.pad(numbers, (0, max(int(met.max(initial=0)) + 1 - len(numbers), 0)), constant_values=-1)
        new = met[numbers[met] < 0]
        numbers[new], count = count + np.arange(len(new)), count + len(new)
        yield numbers[codes.to_numpy()]
