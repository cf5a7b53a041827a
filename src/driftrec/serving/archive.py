"""The older part of the log, as Parquet files that are only ever replaced or removed whole.

They keep the database small, so that it is quick to rewrite after an erasure.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from driftrec.engine.atomic import replacing
from driftrec.serving.changes import MERGE, STOCK, Entry, Stock, damaged, needles

SCHEMA = pl.Schema({"position": pl.Int64, "kind": pl.String, "time": pl.Float64, "events": pl.Int64, "body": pl.Binary})
PARTS = 64
ROW_GROUPS = 16  # to a file, so that a stretch is read without the rest


class Archive:
    """A file is named for the position that it goes up to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.parquet"))

    def add(self, entries: list[Entry]) -> None:
        _write(self.folder / f"{entries[-1].position:015d}.parquet", _table(entries))

    def read(self, after: int, most: int) -> tuple[list[Entry], int] | None:
        """Entries with about so many events, and the position that they go up to; None if it holds none so late."""
        path = next((path for path in self.files() if int(path.stem) > after), None)
        if path is None:
            return None
        try:
            with _scan(path) as rows:
                later, events = rows.filter(pl.col("position") > after), pl.col("events")
                starts = later.select("position", first=events.cum_sum() - events).collect()
                beyond = starts.filter(pl.col("first") >= most)["position"]
                through = beyond[0] - 1 if len(beyond) else int(path.stem)
                return _entries(later.filter(pl.col("position") <= through).collect()), through
        except FileNotFoundError:  # Upkeep may remove it at any moment.
            return self.read(after, most)

    def everything(self) -> Iterator[Entry]:
        for path in self.files():
            yield from _read(path)

    def merges(self) -> list[Entry]:
        return [entry for path in self.files() for entry in _read(path, kind=MERGE)]

    def scrub(self, erased: Mapping[str, int]) -> None:
        suspect = pl.col("body").cast(pl.String).str.contains_any(needles(erased))
        for path in self.files():
            with _scan(path) as rows:
                table = rows.with_columns(suspect=suspect).collect()
            before = _entries(table.filter("suspect").drop("suspect"))
            after = [kept for entry in before if (kept := entry.without(erased))]
            if after != before:
                _write(path, pl.concat([table.filter(suspect=False).drop("suspect"), _table(after)]).sort("position"))

    def expired(self, covered: int, before: float, most_events: int) -> list[Path]:
        """The oldest files, up to a position, that are too old or hold events beyond so many."""
        files, expired, events = self.files(), 0, 0
        for number, path in reversed(list(enumerate(files, 1))):
            count, newest = _extent(path, path.stat().st_mtime_ns)
            events += count
            if count and int(path.stem) <= covered and (newest < before or events > most_events):
                expired = number
                break
        return files[:expired]

    def drop(self, files: list[Path]) -> None:
        """The last of them keeps the catalogue as it then stood, which a new model still needs."""
        stock = Stock.merged(entry.change() for path in files for entry in _read(path, kind=STOCK))
        _write(files[-1], _table([Entry.of(int(files[-1].stem), 0.0, stock)]))
        for path in files[:-1]:
            path.unlink()


@contextlib.contextmanager
def _scan(path: Path) -> Iterator[pl.LazyFrame]:
    """Of a copy in memory. Given the path, Polars could crash the process if the file changed under it."""
    content = path.read_bytes()
    try:
        yield pl.scan_parquet(content, schema=SCHEMA)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise damaged(f"{path.parent.name}/{path.name}") from error


def _read(path: Path, **equal: str) -> list[Entry]:
    with _scan(path) as rows:
        return _entries(rows.filter(**equal).collect())


@functools.lru_cache(maxsize=4096)
def _extent(path: Path, version: int) -> tuple[Any, ...]:
    """A file's events, and the time of its newest entry."""
    with _scan(path) as rows:
        return rows.select(pl.col("events").sum(), pl.col("time").max()).collect().row(0)


def _table(entries: list[Entry]) -> pl.DataFrame:
    """In parts, as Polars holds the GIL while it copies."""
    step = len(entries) // PARTS + 1
    starts = range(0, len(entries) or 1, step)
    return pl.concat(pl.DataFrame(entries[start : start + step], SCHEMA, orient="row") for start in starts)


def _entries(table: pl.DataFrame) -> list[Entry]:
    return list(map(Entry._make, table.iter_rows()))


def _write(path: Path, table: pl.DataFrame) -> None:
    with replacing(path) as draft:
        table.write_parquet(draft, compression_level=1, row_group_size=len(table) // ROW_GROUPS + 1)
