"""Reads a catalogue of items."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from driftrec.compiled import Array
from driftrec.errors import InputError, quoted
from driftrec.events.columns import Choice, catalogue_layout, column_meant, event_columns, find_column
from driftrec.events.files import FileOptions
from driftrec.events.ids import LONGEST_ID, clean_ids, undo_spreadsheet
from driftrec.events.sheet import OTHER, Sheet, blank
from driftrec.events.sources import Source, read_sheets

log = logging.getLogger("driftrec")

LONGEST_VECTOR = 16_384

_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "x", "1", "1.0"], True)
_TRUTH |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "", "nan"], False)


@dataclass(frozen=True)
class Catalogue:
    """Validated rows about items, in tables with `item`, and perhaps `title`, `category`, `hidden`, `vector`."""

    tables: list[pl.DataFrame]
    columns: dict[str, str]
    """The source's name for each of those that there are."""
    folder: Path
    """What paths in it are relative to."""

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def ids(self) -> pl.Series:
        return pl.concat([table["item"].cast(pl.String) for table in self.tables])

    @cached_property
    def shown(self) -> pl.DataFrame:
        """One row for each item that is not hidden, with its id as text. Of two rows, the later wins."""
        tables = [table.with_columns(pl.col("item").cast(pl.String)) for table in self.tables]
        table = pl.concat(tables, how="diagonal_relaxed").unique("item", keep="last", maintain_order=True)
        return table.filter(~pl.col("hidden").fill_null(False)) if "hidden" in table.columns else table

    @cached_property
    def hidden(self) -> set[str]:
        return set(self.ids()) - set(self.shown["item"])

    def column(self, name: str) -> pl.Series:
        """A column of `shown`, by its own name or by the source's."""
        return self.shown[self._names[find_column(name, list(self._names), "The catalogue")]]

    def own_name(self, name: str) -> str | None:
        """What `rows` calls that column, if there is one."""
        return self._names.get(column_meant(name, list(self._names)) or "")

    @cached_property
    def _names(self) -> dict[str, str]:
        own = {name: name for table in self.tables for name in table.columns}
        return {source: role for role, source in self.columns.items()} | own

    def rows(self) -> Iterator[dict[str, Any]]:
        for table in self.tables:
            yield from table.drop("vector", strict=False).iter_rows(named=True)

    def vector_length(self) -> int:
        """The length that all vectors share, or 0 if there are none."""
        columns = (table["vector"] for table in self.tables if "vector" in table.columns)
        lengths = sorted({length for column in columns for length in column.list.len().drop_nulls().unique()})
        if len(lengths) > 1 or (lengths and lengths[0] > LONGEST_VECTOR):
            found = " and ".join(map(str, lengths[:2]))
            raise InputError(
                f"The catalogue's vectors must share one length, of up to {LONGEST_VECTOR}; found {found}."
            )
        return int(lengths[0]) if lengths else 0

    def vectors(self) -> Iterator[tuple[Array, Array]]:
        """Blocks of the rows that have a vector: their numbers, as `rows` counts them, and a matrix."""
        first = 0
        for table in self.tables:
            if "vector" in table.columns:
                for block in table.select("vector").with_row_index(offset=first).drop_nulls().iter_slices(4096):
                    yield block["index"].to_numpy(), block["vector"].explode().to_numpy().reshape(len(block), -1)
            first += len(table)


def read_items(
    source: Source,
    *,
    item: Choice = None,
    title: Choice = None,
    category: Choice = None,
    hidden: Choice = None,
    vector: Choice = None,
    skip_bad_rows: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
) -> Catalogue:
    """Read a catalogue from a path or a table. The options are those of `read_events`."""
    layout = catalogue_layout({"item": item, "title": title, "category": category, "hidden": hidden, "vector": vector})
    sheets = read_sheets(source, layout, FileOptions(encoding, separator, skip_bad_rows))
    columns = {role: name for sheet in sheets for role, name in sheet.columns.items()}
    first = source[0] if isinstance(source, list) and source else source
    folder = Path(first).parent if isinstance(first, str | Path) else Path()
    undo_spreadsheet(sheets, "item")
    tables = [_cleaned(sheet) for sheet in sheets]
    catalogue = Catalogue(_without_events(tables) if sheets and sheets[0].from_file else tables, columns, folder)
    if not len(catalogue):
        raise InputError(f"There are no usable rows in {sheets[0].source if sheets else 'the catalogue'}.")
    if skipped := sum(sheet.skipped.total() for sheet in sheets):
        log.warning("Catalogue rows skipped: %s that are unreadable.", f"{skipped:,}")
    return catalogue


def as_catalogue(source: Source) -> Catalogue:
    return source if isinstance(source, Catalogue) else read_items(source)


def _without_events(tables: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """An export of orders may be the only source of titles. Its customers must not become facts about items."""
    roles = event_columns(list({name: None for table in tables for name in table.columns}))
    people = len(roles.keys() & {"user", "session"})  # One alone may be a seller, unless items repeat.
    if not people or (people == 1 and not any(table["item"].is_duplicated().any() for table in tables)):
        return tables
    dropped = list(dict.fromkeys(name for names in roles.values() for name in names))
    log.info("The catalogue is a log of events, so these columns are left out: %s.", ", ".join(map(quoted, dropped)))
    rows = pl.concat([table.drop(dropped, strict=False) for table in tables], how="diagonal_relaxed")
    return [rows.group_by("item", maintain_order=True).agg(pl.all().drop_nulls().last())]


def _cleaned(sheet: Sheet) -> pl.DataFrame:
    sheet.table = sheet.part.load()
    clean_ids(sheet, "item")
    sheet.refuse(sheet["item"].is_null(), "item", "is not an id")
    if "title" in sheet:
        titles = _text(sheet["title"])
        sheet["title"] = titles.str.strip_chars().set(blank(titles), None)
    if "hidden" in sheet:
        words = _text(sheet["hidden"]).str.strip_chars().str.to_lowercase().fill_null("")
        truth = words.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
        sheet.replace("hidden", truth, truth.is_null(), "is neither true nor false")
    if "category" in sheet:
        lists = name_lists(sheet["category"])
        too_long = lists.list.eval(pl.element().str.len_bytes() > LONGEST_ID).list.any()
        sheet.replace("category", lists, too_long, f"names a category in over {LONGEST_ID:,} bytes")
    if "vector" in sheet:
        raw = sheet["vector"]
        parts = raw if _is_flat_list(raw) else _text(raw).str.extract_all(r"[^\[\]()\s,;|]+")
        vectors = parts.cast(pl.List(pl.Float64), strict=False)
        unreadable = vectors.list.eval(~pl.element().is_finite().fill_null(False)).list.any()
        vectors = vectors.to_frame().select(pl.when(pl.col("vector").list.len() > 0).then("vector")).to_series()
        sheet.replace("vector", vectors, unreadable, "is not a list of finite numbers")
    # A column called "title" that was not chosen as the title must not pass for it.
    others = {name: name.removeprefix(OTHER) for name in sheet.table.columns if name.startswith(OTHER)}
    roles = ("item", "title", "category", "hidden", "vector")
    kept = {old: f"{new}_" if new in roles else new for old, new in others.items()}
    return sheet.table.drop("row").rename(kept)


def name_lists(values: pl.Series) -> pl.Series:
    """A column whose cells may hold several names, as lists or joined by bars."""
    lists = values.cast(pl.List(pl.String)) if _is_flat_list(values) else _text(values).str.split("|")
    name = pl.element().str.strip_chars()
    return lists.list.eval(name.filter(name != "").unique(maintain_order=True))


def _is_flat_list(values: pl.Series) -> bool:
    return isinstance(values.dtype, pl.List | pl.Array) and not values.dtype.inner.is_nested()


def _text(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():  # as pandas stores integers with gaps
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype.is_nested():
        raise InputError(f"The catalogue's {values.name} holds {values.dtype}, not text or a flat list.")
    return values.cast(pl.String)
