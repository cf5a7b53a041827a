"""What the log holds: each change to the models, as one entry."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec
import polars as pl

from driftrec.engine.dossiers import Dossiers
from driftrec.engine.examples import Examples
from driftrec.events.catalogue import Catalogue, read_items
from driftrec.serving.requests import Event, Merge, OfUser


class Stock(msgspec.Struct):
    """Items to delete, and then rows of the catalogue to write."""

    rows: list[dict[str, Any]] = []
    deleted: list[str] = []

    @classmethod
    def of(cls, catalogue: Catalogue) -> "Stock":
        tables = (table.with_columns(pl.col("item").cast(pl.String)) for table in catalogue.tables)
        rows = [row for table in tables for row in table.iter_rows(named=True)]
        return cls(msgspec.json.decode(msgspec.json.encode(rows, enc_hook=str)))

    @classmethod
    def merged(cls, stocks: Iterable["Stock"]) -> "Stock":
        """One that does what these would, one after another."""
        rows: dict[str, dict[str, Any]] = {}
        deleted: dict[str, None] = {}
        for stock in stocks:
            for item in stock.deleted:
                deleted[item] = None
                rows.pop(item, None)
            for row in stock.rows:
                rows[row["item"]] = rows.get(row["item"], {}) | row
        return cls(sorted(rows.values(), key=sorted), list(deleted))

    def catalogues(self) -> Iterator[Catalogue]:
        """The rows have their columns' own names already, so none is guessed again."""
        for names, rows in itertools.groupby(self.rows, key=frozenset):
            roles: dict[str, Any] = {role: role in names and role for role in ("title", "category", "hidden", "vector")}
            yield read_items(list(rows), item="item", **roles)


class Arrival(Merge, kw_only=True):
    """What another shard held of the source of a merge."""

    dossier: Dossiers


Erasure = OfUser
Change: TypeAlias = list[Event] | Stock | Merge | Erasure | Examples

EVENTS, STOCK, MERGE, ERASURE, ARRIVAL, EXAMPLES = "events", "stock", "merge", "erasure", "arrival", "examples"
_KINDS: dict[type, str] = {
    list: EVENTS,
    Stock: STOCK,
    Merge: MERGE,
    Erasure: ERASURE,
    Arrival: ARRIVAL,
    Examples: EXAMPLES,
}
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    kind: msgspec.json.Decoder(list[Event] if held is list else held) for held, kind in _KINDS.items()
}


def damaged(what: str) -> OSError:
    """It is the disk's failure, and is reported as any other of those."""
    return OSError(f"{what} is damaged. Restore a backup")


class Entry(NamedTuple):
    position: int
    kind: str
    time: float
    """When it was accepted."""
    events: int
    body: bytes

    @classmethod
    def of(cls, position: int, time: float, change: Change) -> "Entry":
        events = len(change) if isinstance(change, list) else 0
        return cls(position, _KINDS[type(change)], time, events, msgspec.json.encode(change))

    def change(self) -> Any:
        try:
            return _DECODERS[self.kind].decode(self.body)
        except (KeyError, UnicodeDecodeError, msgspec.DecodeError) as error:
            raise damaged(f"Entry {self.position} of the log") from error

    def without(self, erased: Mapping[str, int]) -> "Entry | None":
        """What is left once each of these users is taken out of the log up to a position."""

        def gone(user: object) -> bool:
            return erased.get(str(user), 0) >= self.position

        if self.kind in (STOCK, EXAMPLES):
            return self
        change = self.change()
        if self.kind == EVENTS:
            kept = [event for event in change if not gone(event.user)]
            return Entry.of(self.position, self.time, kept) if kept else None
        users = (change.user,) if self.kind == ERASURE else (change.source, change.target)
        return None if any(map(gone, users)) else self


def size_of(change: Change) -> int:
    """In events, examples or rows."""
    return len(change) if isinstance(change, list | Examples) else len(getattr(change, "rows", ())) or 1


def needles(users: Iterable[str]) -> list[str]:
    """An entry that is about one of these users holds one of these."""
    return [f":{msgspec.json.encode(user).decode()}" for user in users]


class Stretch(NamedTuple):
    """The changes that take a model from one position of the log to another."""

    after: int
    through: int
    changes: list[Change]


def joined(changes: Iterable[Change]) -> list[Change]:
    """Events that follow one another become one change."""
    result: list[Any] = []
    for change in changes:
        if not isinstance(change, list):
            result.append(change)
        elif result and isinstance(result[-1], list):
            result[-1] += change
        elif change:
            result.append(list(change))
    return result
