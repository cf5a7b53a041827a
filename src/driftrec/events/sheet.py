"""Tables on their way in, which remember where each row came from."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.columns import Layout, column_meant, find_column
from driftrec.events.spool import Part, Shelf

OTHER = "other:"  # the prefix of columns that have no role


@dataclass
class Sheet:
    source: str
    table: pl.DataFrame  # a column for each role, and `row`
    columns: dict[str, str]  # the name that the source gives each role
    unit: str  # of `row`, which is as the user would look it up
    from_file: bool = True
    typed: bool = False  # If not, all values are text, as someone may have typed them.
    skip_bad_rows: bool = False
    plain: bool = False  # If so, no value needs to be looked at for padding or for what spreadsheets do to ids.
    skipped: Counter[str] = field(default_factory=Counter)
    part: Part = field(init=False)  # its rows, while they are put away

    def put_away(self, shelf: Shelf) -> "Sheet":
        self.part = shelf.keep(self.table) if self.from_file else Part.of(self.table)
        self.table = self.part.table
        return self

    def peek(self, role: str) -> pl.Series:
        """A column, while it is put away."""
        return self.part.load(role)[role]

    def where(self, index: int, role: str | None) -> str:
        column = "" if role is None else f", column {quoted(self.columns[role])}"
        return f"{self.source}, {self.unit} {self['row'][index]}{column}"

    def __getitem__(self, role: str) -> pl.Series:
        return self.table[role]

    def __setitem__(self, role: str, values: pl.Series) -> None:
        self.table = self.table.with_columns(values.alias(role))

    def __contains__(self, role: str) -> bool:
        return role in self.table.columns

    def skip(self, rows: pl.Series, reason: str | None) -> None:
        """Drop the rows, counting them if there is a reason to report."""
        if count := int(rows.sum()):
            self.table = self.table.filter(~rows.fill_null(False))
            if reason:
                self.skipped[reason] += count

    def refuse(self, rows: pl.Series, role: str | None, problem: str) -> None:
        """Raise for the first of these rows, or skip them all if the user allowed that."""
        if self.skip_bad_rows or not rows.any():
            return self.skip(rows, "unreadable")
        first, count = rows.arg_true()[0], int(rows.sum())
        if role is not None:
            value = self[role][first]
            shown = "an empty value" if value in (None, "") else quoted(value)
            problem = f"{shown} {problem}"
        others = f" So are at least {count - 1:,} more." if count > 1 else ""
        raise InputError(
            f"{self.where(first, role)}: {problem}. The row is unreadable.{others} Correct the data, or skip and "
            "count such rows with --skip-bad-rows (skip_bad_rows=True in read_events or read_items)."
        )

    def replace(self, role: str, parsed: pl.Series, bad: pl.Series, problem: str) -> None:
        """Put parsed values in the place of raw ones, refusing the bad rows."""
        self["parsed"] = parsed
        self.refuse(bad, role, problem)
        self.table = self.table.drop(role).rename({"parsed": role})


def in_turn(sheets: Iterable[Sheet]) -> Iterator[Sheet]:
    """Each with its rows at hand, which are then put away again."""
    shelf = Shelf()
    for sheet in sheets:
        sheet.table = sheet.part.load()
        yield sheet
        sheet.put_away(shelf)


def by_source(sheets: Iterable[Sheet], role: str) -> Iterable[list[Sheet]]:
    """Those that have the role, file by file. Whatever depends on a whole column is decided once for a file."""
    groups: dict[str, list[Sheet]] = {}
    for sheet in sheets:
        if role in sheet:
            groups.setdefault(sheet.source, []).append(sheet)
    return groups.values()


def select(
    source: str, names: Sequence[str], fetch: Callable[[int], pl.Series], layout: Layout, rows: int | pl.Series
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The columns that the layout wants, named by role, and the names that they had.

    `rows` is the number of each row, or of the first.
    """
    positions = layout.assign(names, source)
    for name, needed in layout.context.items():
        if found := find_column(name, names, source) if needed else column_meant(name, names):
            positions[OTHER + name] = names.index(found)
    columns = {role: names[k] for role, k in positions.items()}
    if layout.keeps_others:
        positions |= {OTHER + name: k for k, name in enumerate(names) if name and k not in positions.values()}
    table = pl.DataFrame({role: fetch(k) for role, k in positions.items()})
    numbers = np.arange(rows, rows + len(table)) if isinstance(rows, int) else rows
    return table.hstack([pl.Series("row", numbers)]), columns


def is_plain(text: bytes, between: bytes = b"") -> bool:
    """Whether the values in it, which these bytes may part, hold no spaces, quotes or parts of a decimal number."""
    return text.isascii() and not any(suspect in text for suspect in b' \t\n.,+"' if suspect not in between)


def blank(values: pl.Series) -> pl.Series:
    """Where a column holds nothing, or only white space."""
    return values.is_null() if values.dtype != pl.String else (values.str.strip_chars() == "").fill_null(True)
