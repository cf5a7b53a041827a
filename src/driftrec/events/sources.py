"""Turns whatever a user passes, paths or tables, into sheets."""

import contextlib
import glob
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.columns import Layout
from driftrec.events.dimensions import value_text
from driftrec.events.files import FileOptions, read_file
from driftrec.events.ids import id_text
from driftrec.events.sheet import OTHER, Sheet, select
from driftrec.events.spool import Shelf

Source: TypeAlias = Any
"""A path or several; a Polars, pandas or Arrow table; a dict of columns; or dicts, one for each row."""

TABLE = "the table"


def read_sheets(source: Source, layout: Layout, options: FileOptions) -> list[Sheet]:
    """They are put away."""
    shelf = Shelf()
    return [sheet.put_away(shelf) for sheet in _sheets(source, layout, options)]


def _sheets(source: Source, layout: Layout, options: FileOptions) -> Iterable[Sheet]:
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return [_sheet([str(n) for n in source.columns], lambda k: _from_pandas(source.iloc[:, k]), layout, options)]
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
        table = pl.DataFrame(source)
        return [_sheet(table.columns, table.to_series, layout, options)]
    if isinstance(source, Mapping):
        return [_from_columns(source, layout, options)]
    parts = list(source) if isinstance(source, Iterable) else [source]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        return (sheet for path in _paths(parts) for sheet in read_file(path, layout, options))
    if all(isinstance(part, Mapping) for part in parts):
        return _from_records(parts, layout, options)
    raise InputError(
        f"Cannot read {quoted(parts[0])}. Pass a path, a Polars, pandas or Arrow table, "
        'or dicts such as {"user": "ana", "item": "sofa"}.'
    )


def _paths(given: Sequence[Any]) -> list[str]:
    """Patterns are expanded here too, for Python and for shells that do not. A file counts once."""
    paths: dict[Path, str] = {}
    for path in map(os.fspath, given):
        found = [] if Path(path).exists() else sorted(glob.glob(path))  # noqa: PTH207 - may be absolute
        for each in found or [path]:
            paths.setdefault(Path(each).resolve(), each)
    return list(paths.values())


def _sheet(names: Sequence[str], fetch: Any, layout: Layout, options: FileOptions, first: int = 0) -> Sheet:
    try:
        table, columns = select(TABLE, names, fetch, layout, first)
    except UnicodeEncodeError as error:
        raise InputError(f"The table holds {quoted(error.object)}, which is not valid Unicode.") from None
    for role in [role for role, dtype in table.schema.items() if dtype == pl.Object]:
        name = role.removeprefix(OTHER)
        texts = [value_text(value, name) if name in layout.context else _as_text(value, role) for value in table[role]]
        table = table.with_columns(pl.Series(role, texts, pl.String))
    return Sheet(TABLE, table, columns, "index", False, True, options.skip_bad_rows)


def _from_columns(columns: Mapping[Any, Any], layout: Layout, options: FileOptions, first: int = 0) -> Sheet:
    values = list(columns.values())
    sized = all(hasattr(column, "__len__") and not isinstance(column, str) for column in values)
    if not sized or len({len(column) for column in values}) > 1:
        raise InputError("A dict of columns needs lists of one length. Put a single row in a list: [{...}].")
    return _sheet([str(name) for name in columns], lambda k: _from_values(values[k]), layout, options, first)


def _flattened(record: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A row may hold its context in a dict, as `learn_one` takes it."""
    return {**record["context"], **record} if isinstance(record.get("context"), Mapping) else record


def _from_records(records: Sequence[Mapping[Any, Any]], layout: Layout, options: FileOptions) -> list[Sheet]:
    if not layout.keeps_others:
        if layout.context:
            records = list(map(_flattened, records))
        names = {name: None for record in records for name in record}
        return [_from_columns({name: [record.get(name) for record in records] for name in names}, layout, options)]
    # In a catalogue a missing key leaves the old value alone, so each run of like rows is a sheet of its own.
    sheets, first = [], 0
    for keys, group in itertools.groupby(records, key=frozenset):
        run = list(group)
        sheets.append(_from_columns({key: [record[key] for record in run] for key in keys}, layout, options, first))
        first += len(run)
    return sheets


def _from_values(values: Any) -> pl.Series:
    if getattr(values, "dtype", object) != object:  # noqa: E721 - a dtype compares equal to the class
        return pl.Series(values)
    values = list(values)
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        with contextlib.suppress(TypeError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(values, dtype=pl.Float64 if float in kinds else None)
    return pl.Series(values, dtype=pl.Object)


def _as_text(value: object, role: str) -> str | None:
    """A value of a column of mixed types, as a file would hold it."""
    if value is None or isinstance(value, str):
        return value
    if role in ("user", "item", "session", "event"):
        return id_text(value, role)
    return "|".join(map(str, value)) if isinstance(value, list | tuple | set) else str(value)


def _from_pandas(column: Any) -> pl.Series:
    """Converts without pyarrow, which pandas does not require."""
    if column.dtype.kind == "M":
        return pl.Series((column.dt.tz_convert(None) if column.dt.tz else column).to_numpy())
    if column.dtype.kind in "iufb" and not hasattr(column.dtype, "na_value"):
        return pl.Series(column.to_numpy())
    return _from_values(column.to_numpy(dtype=object, na_value=None))
