"""Tables and arrays of any length: in memory while they are small, and beyond that in temporary files.

The files have no names, so nothing of them outlives the process.
"""

import contextlib
import io
import itertools
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from driftrec.compiled import Array
from driftrec.errors import InputError

IN_MEMORY = 256 << 20  # bytes of one shelf
PART_ROWS = 1 << 20  # that are worked on at a time
CELL = 16  # bytes that Polars takes for a text, besides those that it reports
_KEY = "sorted by"


@contextlib.contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"A long log is kept in {tempfile.gettempdir()} while it is used, and that failed: {error.strerror}. "
            "Set TMPDIR to a folder with three times the log's size free."
        ) from None


def spans(length: int) -> Iterator[slice]:
    return (slice(start, min(start + PART_ROWS, length)) for start in range(0, length, PART_ROWS))


def long_array(length: int, dtype: DTypeLike) -> Array:
    """Zeros. A long one is mapped from a file, so the system may take its memory back."""
    size = length * np.dtype(dtype).itemsize
    if size <= IN_MEMORY // 16:
        return np.zeros(length, dtype)
    with needing_room(), tempfile.TemporaryFile() as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # Or a full disk would be a crash, at some later write.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype)


def joined(blocks: Iterable[Array], length: int, dtype: DTypeLike) -> Array:
    whole, start = long_array(length, dtype), 0
    for block in blocks:
        whole[start : start + len(block)] = block
        start += len(block)
    return whole


def rows_where(marks: Array) -> Array:
    found = (np.flatnonzero(marks[span]) + span.start for span in spans(len(marks)))
    return joined(found, int(np.count_nonzero(marks)), np.int32)


class Part(NamedTuple):
    """Rows that are in `table`, or else that `fetch` brings, given the columns that are wanted or None for all."""

    rows: int
    table: pl.DataFrame
    fetch: Callable[[list[str] | None], pl.DataFrame] | None = None

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Part":
        return cls(len(table), table)

    def load(self, *names: str) -> pl.DataFrame:
        """Those of the named columns that it has; with none of them, all."""
        wanted = [name for name in names if name in self.table.columns] or None
        return self.fetch(wanted) if self.fetch else self.table[wanted] if wanted else self.table

    def picked(self, sources: dict[str, str]) -> "Part":
        """Some columns, each under a new name. Nothing is read or written until they are loaded."""

        def pick(table: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
            return pl.DataFrame({name: table[sources[name]] for name in names})

        def fetch(names: list[str] | None) -> pl.DataFrame:
            return pick(self.load(*map(sources.__getitem__, names or sources)), names or sources)

        return Part(self.rows, pick(self.table, sources), self.fetch and fetch)


class Shelf:
    """Keeps the first tables in memory, and the rest in a file that lasts as long as any of their parts."""

    def __init__(self) -> None:
        self.room, self.lock = IN_MEMORY, threading.Lock()

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def keep(self, table: pl.DataFrame) -> Part:
        self.room -= int(table.estimated_size()) + CELL * len(table) * table.dtypes.count(pl.String())
        if self.room >= 0:
            return Part.of(table)
        # The older layout of texts leaves out the bytes of other rows, which a slice still refers to.
        packed = table.write_ipc(None, compression="lz4", compat_level=pl.CompatLevel.oldest()).getbuffer()
        with needing_room(), self.lock, open(self.file.fileno(), "ab", closefd=False) as end:
            start = end.tell()
            end.write(packed)
        return Part(len(table), pl.DataFrame(schema=table.schema), partial(self._read, start, len(packed)))

    def _read(self, start: int, size: int, names: list[str] | None) -> pl.DataFrame:
        with self.lock:
            self.file.seek(start)
            packed = self.file.read(size)
        return pl.read_ipc(io.BytesIO(packed), columns=names)


class Spool:
    """Parts, one after another, as one table. A column that a part lacks is null there."""

    def __init__(self, parts: Sequence[Part]) -> None:
        if len(parts) > 1 and not any(part.fetch for part in parts):
            parts = [Part.of(pl.concat([part.table for part in parts], how="diagonal_relaxed"))]
        self._parts = parts
        self.empty = pl.concat([part.table.clear() for part in parts], how="diagonal_relaxed")
        self.columns = self.empty.columns
        self._starts = np.cumsum([0, *(part.rows for part in parts)])
        self._lately = lru_cache(maxsize=4)(partial(_conformed, parts, self.empty))

    @classmethod
    def of(cls, tables: Iterable[pl.DataFrame]) -> "Spool":
        return cls(list(map(Shelf().keep, tables)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self._parts,)

    def parts(self, *names: str) -> Iterator[pl.DataFrame]:
        """Of at most `PART_ROWS`, and at least one. They have those of the named columns that there are, or all."""
        wanted = [name for name in names if name in self.columns] or self.columns
        for k in range(len(self._parts)):
            table = _conformed(self._parts, self.empty[wanted], k)
            yield from table.iter_slices(PART_ROWS) if len(table) else [table]

    def distinct(self, name: str) -> pl.Series:
        """A column's values, as text, in the order that they first appear."""
        found = self.empty[name].cast(pl.String)
        for table in self.parts(name):
            found = pl.concat([found, table[name].unique(maintain_order=True).cast(pl.String)])
            found = found.unique(maintain_order=True)
        return found

    def __getitem__(self, rows: slice) -> pl.DataFrame:
        return pl.concat([self._lately(k)[span] for k, span in self._within(rows)] or [self.empty])

    def _within(self, rows: slice) -> Iterator[tuple[int, slice]]:
        start, stop, _ = rows.indices(len(self))
        for k, (first, end) in enumerate(itertools.pairwise(self._starts.tolist())):
            if max(start, first) < min(stop, end):
                yield k, slice(max(start, first) - first, min(stop, end) - first)

    def cut(self, rows: slice) -> "Spool":
        parts = [
            self._parts[k] if span == slice(0, self._parts[k].rows) else Part.of(self._lately(k)[span])
            for k, span in self._within(rows)
        ]
        return Spool(parts or [Part.of(self.empty)])

    def take(self, rows: Array) -> pl.DataFrame:
        """It reads each part that has one of them."""
        if len(self._parts) == 1:
            return self._lately(0)[rows]
        homes = np.searchsorted(self._starts, rows, "right") - 1
        found = [self._lately(k)[rows[homes == k] - self._starts[k]] for k in np.unique(homes).tolist()]
        return pl.concat([self.empty, *found])[np.argsort(np.argsort(homes, kind="stable"))]

    def moved(self, put: Callable[[pl.DataFrame], Callable[[], pl.DataFrame]]) -> "Spool":
        """A copy that is kept elsewhere. `put` stores a table, and returns what gets it back."""
        return Spool([Part(len(table), self.empty, partial(_selected, put(table))) for table in self.parts()])

    def sorted_by(self, name: str) -> "Spool":
        """Stably."""
        last = -np.inf
        for values in (table[name].to_numpy() for table in self.parts(name) if len(table)):
            if values[0] < last or (values[1:] < values[:-1]).any():
                keys = (table[name].to_numpy() for table in self.parts(name))
                return self.ordered(joined(keys, len(self), values.dtype))
            last = values[-1]
        return self

    def ordered(self, keys: Array) -> "Spool":
        """Sorted stably by a key for each row. A long one is dealt into ranges of keys, and each range is sorted."""
        if len(self._parts) == 1:
            return Spool([Part.of(self._lately(0)[pl.Series(keys).to_frame(_KEY).select(_STABLE).to_series()])])
        # The bounds are rows, so that even a log of one time is split evenly.
        step = max(PART_ROWS >> 8, 1)
        bounds = step * np.argsort(keys[::step], kind="stable")[PART_ROWS // step :: PART_ROWS // step]
        shelf, first = Shelf(), 0
        ranges: list[list[Part]] = [[] for _ in range(len(bounds) + 1)]
        for table in self.parts():
            own = keys[first : first + len(table)]
            order = np.argsort(own, kind="stable")
            table, own = table.with_columns(pl.Series(_KEY, own))[order], own[order]
            tied = zip(np.searchsorted(own, keys[bounds]), np.searchsorted(own, keys[bounds], "right"), strict=True)
            cuts = [a + np.searchsorted(order[a:b], row - first) for (a, b), row in zip(tied, bounds, strict=True)]
            for pieces, (start, stop) in zip(ranges, itertools.pairwise([0, *cuts, len(table)]), strict=True):
                if start < stop:
                    pieces.append(shelf.keep(table[start:stop]))
            first += len(table)
        tables = (pl.concat(piece.load() for piece in pieces) for pieces in ranges if pieces)
        return Spool.of(table.sort(_KEY, maintain_order=True).drop(_KEY) for table in tables)


_STABLE = pl.arg_sort_by(_KEY, maintain_order=True)


def _conformed(parts: Sequence[Part], empty: pl.DataFrame, k: int) -> pl.DataFrame:
    table = parts[k].load(*empty.columns)
    return table if table.schema == empty.schema else pl.concat([empty, table], how="diagonal_relaxed")[empty.columns]


def _selected(get: Callable[[], pl.DataFrame], names: list[str] | None) -> pl.DataFrame:
    return get()[names] if names else get()
