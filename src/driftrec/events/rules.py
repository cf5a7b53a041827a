"""What counts as a positive, and what stays out of a user's lists. A model file keeps these."""

import datetime
import enum
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import polars as pl

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.spool import Spool

_DISLIKES = re.compile(r"dislike[ds]?|thumbs?down|downvoted?|notinterested|hide|hidden|block(ed)?")
_NEGATIVE = re.compile(
    r".*(remove|refund|cancel|delete).*|(order|item|product)?return(s|ed)?|skip(ped)?|impressions?|dismiss(ed)?"
    r"|un(like|follow|subscribe|favou?rite|save|wish|bookmark|cart|pin)(e?d)?"
)
_WEIGHTS = {"purchase|^buy|bought|^order|transaction": 3.0, "cart|basket|wish|favou?rite|^like|^save": 2.0}


class Meaning(enum.Enum):
    POSITIVE = "positive"
    LOW_RATING = "rated too low"
    DISLIKE = "dislike"
    NEGATIVE = "negative type"
    UNLISTED = "type not chosen"


def type_key(name: str) -> str:
    """`Add to cart` and `add_to_cart` are one type."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    repeats: bool = False
    min_rating: float | None = None
    event_types: tuple[str, ...] | None = None
    exclude_events: tuple[str, ...] | None = None
    exclude_for: float | None = None
    event_weights: dict[str, float] | None = None
    max_users: int | None = None

    def __post_init__(self) -> None:
        if self.min_rating is not None and not math.isfinite(self.min_rating):
            raise SettingError(f"min_rating must be a finite number, not {self.min_rating}.")
        if self.exclude_for is not None and not 0 < self.exclude_for < math.inf:
            raise SettingError(f"exclude_for must be a positive number of seconds, not {self.exclude_for}.")
        if self.max_users is not None and not 0 < self.max_users < 2**31:
            raise SettingError(f"max_users must be from 1 to 2^31, not {self.max_users}.")
        for name, weight in (self.event_weights or {}).items():
            if not 0.01 <= weight <= 100:
                raise SettingError(f"The weight of {quoted(name)} must be from 0.01 to 100, not {weight}.")
        if self.repeats and (self.exclude_events is not None or self.exclude_for is not None):
            raise SettingError("repeats excludes nothing, so exclude_events and exclude_for cannot go with it.")
        for name in self.event_types or ():
            if self.meaning(name) is not Meaning.POSITIVE:
                raise SettingError(f"{quoted(name)} is a negative event type, and never counts as a positive.")

    @classmethod
    def of(cls, **options: Any) -> "Rules":
        """Rules from arguments as users write them: a lone type, a set, a timedelta, a NumPy number."""
        for key, value in options.items():
            if key in ("event_types", "exclude_events") and value is not None:
                several = isinstance(value, Iterable) and not isinstance(value, str)
                options[key] = sorted(map(str, value if several else [value]))
            elif isinstance(value, Mapping):
                options[key] = {str(k): float(v) if isinstance(v, numbers.Real) else v for k, v in value.items()}
            elif isinstance(value, datetime.timedelta):
                options[key] = value.total_seconds()
            elif hasattr(value, "item"):
                options[key] = value.item()
        try:
            return msgspec.convert(options, cls)
        except msgspec.ValidationError as error:
            raise SettingError(str(error).replace("`$.", "`")) from None

    def meaning(self, event_type: str | None) -> Meaning:
        """What an event of this type is, unless its rating is too low. One with no type is a positive."""
        if event_type is None:
            return Meaning.POSITIVE
        key = type_key(event_type)
        if _DISLIKES.fullmatch(key):
            return Meaning.DISLIKE
        if _NEGATIVE.fullmatch(key):
            return Meaning.NEGATIVE
        listed = self.event_types is None or key in map(type_key, self.event_types)
        return Meaning.POSITIVE if listed else Meaning.UNLISTED

    def weight(self, event_type: str | None) -> float:
        """How much an event of this type says of its user, against a view."""
        key = type_key(event_type or "")
        given = {type_key(name): weight for name, weight in (self.event_weights or {}).items()}
        return given.get(key, next((weight for pattern, weight in _WEIGHTS.items() if re.search(pattern, key)), 1.0))

    @property
    def allows_repeats(self) -> bool:
        return self.repeats or self.exclude_events is not None or self.exclude_for is not None

    def excludes(self, event_type: str | None) -> bool:
        """Whether an event of this type keeps its item out of the user's lists."""
        if self.exclude_events is None:
            return not self.repeats and self.meaning(event_type) is Meaning.POSITIVE
        return event_type is not None and type_key(event_type) in map(type_key, self.exclude_events)

    def tally(self, rows: Spool) -> list[dict[str, Any]]:
        """How many events of each type have each meaning, most first."""
        rated = self.min_rating is not None and "rating" in rows.columns
        if not rated and "event" not in rows.columns:
            return [{"event": None, "counts_as": Meaning.POSITIVE.value, "events": len(rows)}]
        keys = {
            "kind": pl.col("event").cast(pl.String) if "event" in rows.columns else None,
            "low": (pl.col("rating") < self.min_rating).fill_null(False) if rated else False,
        }
        parts = (table.with_columns(**keys).group_by(*keys).len() for table in rows.parts("event", "rating"))
        groups = pl.concat(parts).group_by(*keys).sum()
        counts: dict[tuple[str | None, Meaning], int] = {}
        for name, low, count in groups.sort("len", "kind", descending=[True, False]).rows():
            meaning = self.meaning(name)
            key = name, Meaning.LOW_RATING if low and meaning is Meaning.POSITIVE else meaning
            counts[key] = counts.get(key, 0) + count
        return [{"event": name, "counts_as": why.value, "events": count} for (name, why), count in counts.items()]

    def is_positive(self, event_type: str | None, rating: float | None) -> bool:
        low = self.min_rating is not None and rating is not None and rating < self.min_rating
        return not low and self.meaning(event_type) is Meaning.POSITIVE

    def are_positive(self, table: pl.DataFrame) -> pl.Series:
        positive = _of_types(table, lambda name: self.meaning(name) is Meaning.POSITIVE)
        if self.min_rating is not None and "rating" in table.columns:
            positive &= (table["rating"] >= self.min_rating).fill_null(True)
        return positive

    def are_excluding(self, table: pl.DataFrame) -> pl.Series:
        """Whether each event keeps its item out of its user's later lists."""
        return _of_types(table, lambda name: self.excludes(name) or self.meaning(name) is Meaning.DISLIKE)

    def only_positives(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(self.are_positive(table))

    def require_positives(self, rows: Spool) -> list[dict[str, Any]]:
        """The tally of a log that is all there is to learn from. Raises if these rules make no sense for it."""
        for rule, column in ((self.min_rating, "rating"), (self.event_types, "event")):
            if rule is not None and column not in rows.columns:
                raise InputError(
                    f"Events are to be chosen by {column}, but have no such column. Name it with --{column}."
                )
        tally = self.tally(rows)
        found = {type_key(row["event"]): row["event"] for row in tally if row["event"]}
        if not positives(tally):
            absent = [name for name in self.event_types or () if type_key(name) not in found]
            hint = f" No event has the type {quoted(absent[0])}." if absent else ""
            raise InputError(f"No event counts as a positive.{hint} {describe(tally)}")
        return tally


def _of_types(table: pl.DataFrame, holds: Callable[[str | None], bool]) -> pl.Series:
    if "event" not in table.columns:
        return pl.repeat(holds(None), len(table), eager=True)
    types = table["event"].cast(pl.String)
    return types.is_in(list(filter(holds, types.unique().drop_nulls()))).fill_null(holds(None))


def positives(tally: list[dict[str, Any]]) -> int:
    return sum(row["events"] for row in tally if row["counts_as"] == Meaning.POSITIVE.value)


def describe(tally: list[dict[str, Any]]) -> str:
    """A tally in one sentence or two."""

    def listed(positive: bool) -> str:
        rows = [row for row in tally if (row["counts_as"] == Meaning.POSITIVE.value) == positive]
        parts = [
            f"{row['events']:,} {quoted(row['event']) if row['event'] else 'events'}"
            + ("" if positive else f" ({row['counts_as']})")
            for row in rows[:12]
        ]
        return ", ".join(parts) + (f" and {len(rows) - 12:,} more types" if len(rows) > 12 else "")

    others = listed(False)
    return f"Counted as positive: {listed(True) or 'nothing'}." + (f" Not counted: {others}." if others else "")
