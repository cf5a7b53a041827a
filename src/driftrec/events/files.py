"""Opens a file of any supported format. The format is told by the content, not the name."""

import contextlib
import gzip
import io
import itertools
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import polars as pl

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events import records
from driftrec.events.columns import Layout
from driftrec.events.grids import HEADER_WITHIN, find_header, grid_sheet, read_delimited
from driftrec.events.sheet import Sheet, select
from driftrec.events.spool import spans
from driftrec.events.texts import BLOCK, line_blocks, utf8_blocks

LARGEST_WHOLE = 4 << 30  # bytes, once decompressed, of the formats that cannot be read in blocks
FORMATS = "CSV, TSV, JSON Lines, Parquet or xlsx"


@dataclass(frozen=True)
class FileOptions:
    encoding: str | None = None
    separator: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        separator = self.separator
        if separator not in (None, "::") and not (separator and len(separator.encode()) == 1):
            raise SettingError(f'The separator must be one ASCII character or "::", not {quoted(separator)}.')


def read_file(path: str, layout: Layout, options: FileOptions) -> Iterator[Sheet]:
    """The tables in a file, or in standard input if `path` is `-`. A long one comes as several."""
    source = "standard input" if path == "-" else path
    try:
        with contextlib.ExitStack() as stack:
            file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            if not file.seekable():
                file = stack.enter_context(_copied(file))
            stream: Any = gzip.GzipFile(fileobj=file) if _start_of(file).startswith(b"\x1f\x8b") else file
            start = _start_of(stream)
            if start.startswith(b"PAR1") and b"\0" in start:
                plain = file if stream is file and path != "-" else stack.enter_context(_copied(stream))
                yield from _read_parquet(source, plain, layout, options)
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield from _read_workbook(
                    source, _whole(source, iter(lambda: stream.read(BLOCK), b"")), layout, options
                )
            else:
                yield from _read_text(source, utf8_blocks(source, stream, options.encoding), layout, options)
    except (gzip.BadGzipFile, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is damaged or cut short ({error}). Export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"Cannot read {source} as {FORMATS}: {quoted(error)}.") from None


def _start_of(stream: IO[bytes]) -> bytes:
    place, start = stream.tell(), stream.read(1024)
    stream.seek(place)
    return start


@contextlib.contextmanager
def _copied(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _within_limit(size: int, source: str) -> None:
    if size > LARGEST_WHOLE:
        raise InputError(
            f"{source} holds over {LARGEST_WHOLE >> 30} GB, and its format has to be read whole. "
            "Save it as CSV, JSON Lines or Parquet, which may have any size."
        )


def _whole(source: str, blocks: Iterable[bytes]) -> bytes:
    whole = io.BytesIO()
    for block in blocks:
        whole.write(block)
        _within_limit(whole.tell(), source)
    return whole.getvalue()


def _read_text(source: str, blocks: Iterator[bytes], layout: Layout, options: FileOptions) -> Iterator[Sheet]:
    first = next(blocks, b"")
    start, blocks = first[:1024].lstrip(), itertools.chain([first], blocks)
    if start.startswith(b"{"):
        return records.read_lines(source, line_blocks(source, blocks), layout, options.skip_bad_rows)
    if start.removeprefix(b"[").lstrip().startswith(b"{"):
        return records.read_array(source, _whole(source, blocks), layout, options.skip_bad_rows)
    return read_delimited(source, line_blocks(source, blocks), layout, options.separator, options.skip_bad_rows)


def _read_parquet(source: str, file: IO[bytes], layout: Layout, options: FileOptions) -> Iterator[Sheet]:
    scan = pl.scan_parquet(file)
    names = scan.collect_schema().names()
    for span in list(spans(scan.select(pl.len()).collect().item())) or [slice(0, 0)]:

        def fetch(k: int, span: slice = span) -> pl.Series:
            return (
                pl.scan_parquet(file).select(pl.nth(k)).slice(span.start, span.stop - span.start).collect().to_series()
            )

        yield Sheet(
            source, *select(source, names, fetch, layout, span.start + 1), "row", True, True, options.skip_bad_rows
        )


def _read_workbook(source: str, data: bytes, layout: Layout, options: FileOptions) -> Iterator[Sheet]:
    """Every sheet that has the columns needed."""
    import fastexcel

    if data.startswith(b"PK"):
        _within_limit(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()), source)
    try:
        book = fastexcel.read_excel(data)
        grids = {
            f"{source}, sheet {quoted(name)}": pl.DataFrame(
                book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            )
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError:
        raise InputError(f"{source} is not a workbook. Unpack it, or save it as {FORMATS}.") from None
    headers = {
        name: header
        for name, grid in grids.items()
        if (header := find_header({"\t": grid.head(HEADER_WITHIN).rows()}, layout))
    }
    if not headers:
        raise InputError(f"{source} is empty.")
    for name in [name for name, header in headers.items() if layout.fit(header.names)] or list(headers):
        first = headers[name].first_row
        yield grid_sheet(name, grids[name][first:], headers[name], layout, "row", first + 1, options.skip_bad_rows)
