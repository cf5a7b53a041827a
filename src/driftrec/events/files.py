"""Opens a file of any supported format. The format is told by the content, not the name."""

import gzip
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.columns import Layout
from driftrec.events.grids import HEADER_WITHIN, find_header, grid_sheet, read_delimited
from driftrec.events.sheet import Sheet, select

LARGEST_FILE = 4 << 30  # bytes, once decompressed
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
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


def read_file(path: str, layout: Layout, options: FileOptions) -> list[Sheet]:
    """The tables in a file, or in standard input if `path` is `-`."""
    source = "standard input" if path == "-" else path
    try:
        data = _read_bytes(path, source)
        if data.startswith(b"PAR1") and b"\0" in data[:1024]:
            return [_read_parquet(source, data, layout, options)]
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return list(_read_workbook(source, data, layout, options))
        data = _as_utf8(source, data, options.encoding)
        if data[:1024].lstrip().removeprefix(b"[").lstrip().startswith(b"{"):
            return [_read_json(source, data, layout, options)]
        return [read_delimited(source, data, layout, options.separator, options.skip_bad_rows)]
    except (gzip.BadGzipFile, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is damaged or cut short ({error}). Export it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"Cannot read {source} as {FORMATS}: {quoted(error)}.") from None


def _within_limit(size: int, source: str) -> None:
    if size > LARGEST_FILE:
        raise InputError(f"{source} holds over {LARGEST_FILE >> 30} GB. Split it, and train with --resume.")


def _read_bytes(path: str, source: str) -> bytes:
    if path == "-":
        return _unzipped(_drained(sys.stdin.buffer, source), source)  # type: ignore[arg-type]
    _within_limit(Path(path).stat().st_size, source)
    return _unzipped(Path(path).read_bytes(), source)


def _unzipped(data: bytes, source: str) -> bytes:
    return _drained(gzip.GzipFile(fileobj=io.BytesIO(data)), source) if data.startswith(b"\x1f\x8b") else data


def _drained(stream: io.BufferedIOBase, source: str) -> bytes:
    whole = io.BytesIO()
    while block := stream.read(1 << 24):
        whole.write(block)
        _within_limit(whole.tell(), source)
    return whole.getvalue()


def _as_utf8(source: str, data: bytes, encoding: str | None) -> bytes:
    if encoding or not data.isascii():
        import charset_normalizer

        readings = charset_normalizer.from_bytes(
            data,
            cp_isolation=[encoding] if encoding else ENCODINGS,
            threshold=1e9,
            preemptive_behaviour=False,
        )
        reading = min(readings, key=lambda r: 0 if encoding else ENCODINGS.index(r.encoding), default=None)
        if reading is None:
            raise InputError(
                f"{source} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
                f"Name its encoding with --encoding, or save it as {FORMATS}."
            )
        data = str(reading).removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _read_parquet(source: str, data: bytes, layout: Layout, options: FileOptions) -> Sheet:
    names = list(pl.read_parquet_schema(io.BytesIO(data)))
    table, columns = select(source, names, lambda k: pl.read_parquet(data, columns=[k]).to_series(), layout)
    return Sheet(source, table, columns, lambda row: f"row {row + 1}", True, True, options.skip_bad_rows)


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

        def place(row: int, first: int = first) -> str:
            return f"row {first + row + 1}"

        yield grid_sheet(name, grids[name][first:], headers[name], layout, place, options.skip_bad_rows)


def _read_json(source: str, data: bytes, layout: Layout, options: FileOptions) -> Sheet:
    """JSON Lines, or one array of objects."""
    unit, lines = "line", data.split(b"\n")
    if data.lstrip().startswith(b"["):
        try:
            unit, lines = "element", [bytes(raw) for raw in msgspec.json.decode(data, type=list[msgspec.Raw])]
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{source} is not a JSON array: {error}.") from None
    decode = msgspec.json.Decoder(dict, float_hook=str).decode  # Numbers keep every digit, as ids need.
    numbers, records, broken = [], [], []
    for number, line in enumerate(lines, 1):
        if line.strip():
            numbers.append(number)
            try:
                records.append(decode(line))
                broken.append(False)
            except (msgspec.DecodeError, RecursionError):
                records.append({})
                broken.append(True)
    names = list({name: None for record in records for name in record})
    if not names:
        raise InputError(f"{source}, {unit} {numbers[0]}: this is not a JSON object on a line of its own.")

    def fetch(k: int) -> pl.Series:
        return pl.Series([_json_text(record.get(names[k])) for record in records], dtype=pl.String)

    table, columns = select(source, names, fetch, layout)
    sheet = Sheet(source, table, columns, lambda row: f"{unit} {numbers[row]}", skip_bad_rows=options.skip_bad_rows)
    sheet.refuse(pl.Series(broken), None, "this is not a JSON object")
    return sheet


def _json_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return "|".join(map(str, value)) if isinstance(value, list) else msgspec.json.encode(value).decode()
