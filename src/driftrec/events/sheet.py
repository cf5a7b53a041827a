"""One table on its way in, which remembers where each row came from."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.columns import Layout, column_meant, find_column

OTHER = "other:"  # the prefix of columns that have no role


@dataclass
class Sheet:
    source: str
    table: pl.DataFrame  # a column for each role, and `row`
    columns: dict[str, str]  # the name that the source gives each role
    place: Callable[[int], str]  # a value of `row` as the user would look it up
    from_file: bool = True
    typed: bool = False  # If not, all values are text, as someone may have typed them.
    skip_bad_rows: bool = False
    skipped: Counter[str] = field(default_factory=Counter)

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
        where = f"{self.source}, {self.place(self['row'][first])}"
        if role is not None:
            value = self[role][first]
            shown = "an empty value" if value in (None, "") else quoted(value)
            where, problem = f"{where}, column {quoted(self.columns[role])}", f"{shown} {problem}"
        others = f" So are {count - 1:,} more." if count > 1 else ""
        raise InputError(
            f"{where}: {problem}. The row is unreadable.{others} Correct the data, or skip and count such "
            "rows with --skip-bad-rows (skip_bad_rows=True in read_events or read_items)."
        )

    def replace(self, role: str, parsed: pl.Series, bad: pl.Series, problem: str) -> None:
        """Put parsed values in the place of raw ones, refusing the bad rows."""
        self["parsed"] = parsed
        self.refuse(bad, role, problem)
        self.table = self.table.drop(role).rename({"parsed": role})


def select(
    source: str, names: Sequence[str], fetch: Callable[[int], pl.Series], layout: Layout
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The columns that the layout wants, named by role, and the names that they had."""
    positions = layout.assign(names, source)
    for name, needed in layout.context.items():
        if found := find_column(name, names, source) if needed else column_meant(name, names):
            positions[OTHER + name] = names.index(found)
    columns = {role: names[k] for role, k in positions.items()}
    if layout.keeps_others:
        positions |= {OTHER + name: k for k, name in enumerate(names) if name and k not in positions.values()}
    table = pl.DataFrame({role: fetch(k) for role, k in positions.items()})
    return table.with_row_index("row"), columns


def blank(values: pl.Series) -> pl.Series:
    """Where a column holds nothing, or only white space."""
    return values.is_null() if values.dtype != pl.String else (values.str.strip_chars() == "").fill_null(True)
