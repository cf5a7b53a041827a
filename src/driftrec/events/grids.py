"""Tables of text in which the header has to be found: delimited files and spreadsheets."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftrec.errors import InputError
from driftrec.events.columns import Layout
from driftrec.events.sheet import Sheet, blank, is_plain, select
from driftrec.events.texts import LONGEST_ROW

SEPARATORS = ("::", "\t", ",", ";", "|")
HEADER_WITHIN = 50  # rows
HEADER_BYTES = 1 << 18
UNIT_SEPARATOR = "\x1f"


@dataclass
class Header:
    names: list[str]
    first_row: int  # of the data, from 0
    separator: str


def _trimmed(cells: Sequence[str | None]) -> list[str]:
    names = [(cell or "").strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def find_header(splits: Mapping[str, Sequence[Sequence[str | None]]], layout: Layout) -> Header | None:
    """The best header among the first rows, as each separator would split them. None if they are empty.

    Where no row will do, it is the widest, so that the error can list the columns.
    """
    rows = [
        Header(names, k + 1, separator)
        for separator, split in splits.items()
        for k, cells in enumerate(split)
        if (names := _trimmed(cells))
    ]
    if not rows:
        return None
    rows.sort(key=lambda row: row.first_row)
    widest = max(len(row.names) for row in rows)
    plain = len(rows[0].names) == widest and layout.fit(rows[0].names) > 1  # as most files are
    best = rows[0] if plain else max(rows, key=lambda row: layout.fit(row.names))
    if layout.fit(best.names) and not all(name.isdigit() for name in best.names):
        return best
    for row in rows:
        above = [other for other in rows if other.separator == row.separator and other.first_row < row.first_row]
        if all(len(other.names) < len(row.names) for other in above) and (
            names := layout.names_for(row.names, row.separator)
        ):
            return Header(names + [""] * (len(row.names) - len(names)), row.first_row - 1, row.separator)
    return max(rows[: 5 * len(splits)], key=lambda row: len(row.names))


def grid_sheet(
    source: str,
    grid: pl.DataFrame,
    header: Header,
    layout: Layout,
    unit: str,
    rows: int | pl.Series,
    skip_bad: bool,
    plain: bool = False,
) -> Sheet:
    """A sheet from the cells under a header, less empty rows and repeats of the header."""
    table, columns = select(source, header.names, grid.to_series, layout, rows)
    sheet = Sheet(source, table, columns, unit, skip_bad_rows=skip_bad, plain=plain)
    sheet.skip(_padding(grid, sheet), None)
    return sheet


def _padding(grid: pl.DataFrame, sheet: Sheet) -> pl.Series:
    item = sheet["item"]
    repeated = item == sheet.columns["item"]
    if repeated.any():
        for role, name in sheet.columns.items():
            repeated &= sheet[role].str.strip_chars(" \ufeff") == name
    if item.null_count() or (not sheet.plain and item.str.starts_with(" ").any()):
        empty = pl.DataFrame([blank(cells) for cells in grid]).select(pl.all_horizontal(pl.all())).to_series()
        return empty | repeated
    return repeated


def _split(line: str, separator: str) -> list[str]:
    if separator == "::":
        return line.split(separator)
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def read_delimited(
    source: str, blocks: Iterator[bytes], layout: Layout, separator: str | None, skip_bad: bool
) -> Iterator[Sheet]:
    """The blocks are whole lines of UTF-8, which end with `\\n`."""
    data = next(blocks)
    lines = data[:HEADER_BYTES].split(b"\n", HEADER_WITHIN)[:HEADER_WITHIN]
    texts = [line.decode(errors="replace") for line in lines]
    present = [s for s in SEPARATORS if any(s in text for text in texts)] or [","]
    splits = {s: [_split(text, s) for text in texts] for s in ([separator] if separator else present)}
    header = find_header(splits, layout)
    if header is None:
        raise InputError(f"{source} is empty.")
    layout.assign(header.names, source)
    width = max(len(header.names), len(splits[header.separator][max(header.first_row - 1, 0)]))
    bodies = itertools.chain([data[sum(len(line) + 1 for line in lines[: header.first_row]) :]], blocks)
    for body, above, breaks in _regular(source, bodies, header.separator, header.first_row):
        grid = _grid(body, header.separator, width)
        rows: int | pl.Series = above + 1
        if breaks + (not body.endswith(b"\n")) > len(grid) and b'"' in body:
            within = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)).cast(pl.Int64)
            rows = grid.select((within + 1).cum_sum() - within + above).to_series()
        plain = is_plain(body, between=f"{header.separator}\n".encode())
        sheet = grid_sheet(source, grid, header, layout, "line", rows, skip_bad, plain)
        if (spilled := grid.to_series(width)).null_count() < len(grid):
            kept = sheet["row"] - rows if isinstance(rows, int) else rows.search_sorted(sheet["row"])
            problem = "there are more values than columns, as when a text holds the separator and has no quotes"
            sheet.refuse(~blank(spilled.gather(kept)), None, problem)
        yield sheet


def _grid(body: bytes, separator: str, width: int) -> pl.DataFrame:
    """One more column than the header has shows the rows that a stray separator has shifted."""
    doubled = separator == "::"
    return pl.read_csv(
        b"\n" + (body.replace(b"::", UNIT_SEPARATOR.encode()) if doubled else body),  # Or an id might pass for zlib.
        skip_lines=1,
        has_header=False,
        schema={str(k): pl.String for k in range(width + 1)},
        separator=UNIT_SEPARATOR if doubled else separator,
        quote_char='"' if b'"' in body and not doubled else None,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )


def _regular(
    source: str, bodies: Iterator[bytes], separator: str, lines_above: int
) -> Iterator[tuple[bytes, int, int]]:
    """Blocks of whole rows that follow RFC 4180, each with the number of lines above it and of its own line ends.

    A quoted cell may have line ends, and so run into the next block.
    """
    held = b""
    for block in bodies:
        body, held = held + block, b""
        if separator != "::" and b'"' in body and not _well_quoted(body, separator):
            if len(body) - len(block) < LONGEST_ROW and _well_quoted(body + b'"', separator):
                cut = _open_row(body)
                body, held = body[:cut], body[cut:]
            else:
                body = _requoted(source, body, separator, lines_above)
        yield body, lines_above, (breaks := _line_ends(body))
        lines_above += breaks
    if held:
        body = _requoted(source, held, separator, lines_above)
        yield body, lines_above, _line_ends(body)


def _line_ends(body: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("\n")))  # `bytes.count` takes ten times as long.


def _open_row(body: bytes) -> int:
    """Where the last row begins, given that it ends within a quote."""
    start, quotes = len(body), 0
    while quotes % 2 == 0:
        start, end = body.rfind(b"\n", 0, start - 1) + 1, start
        quotes += body.count(b'"', start, end)
    return start


def _well_quoted(body: bytes, separator: str) -> bool:
    """Whether the text follows RFC 4180. Polars reads nothing else reliably."""
    ends = re.escape(separator) + "\n"
    cell = f'(?:"(?:[^"]|"")*"|[^"{ends}]*)'
    return bool(pl.Series([body]).cast(pl.String).str.contains(rf"\A(?:{cell}[{ends}])*{cell}\z")[0])


def _requoted(source: str, body: bytes, separator: str, lines_above: int) -> bytes:
    """Rewrite loosely quoted text, such as `12" pizza` or a space before a quote, as a spreadsheet reads it."""
    reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True)

    def rows() -> Iterator[list[str]]:
        line = 0
        try:
            for line, cells in enumerate(reader, 1):
                if reader.line_num != line or (cells and cells[-1].endswith("\n")):
                    line -= 1
                    raise csv.Error
                yield cells
        except csv.Error:
            raise InputError(
                f"{source}, line {lines_above + line + 1}: a quote opens and does not close on that line. "
                'Close it, or write a quote inside a text twice: "12"" pizza".'
            ) from None

    rewritten = io.StringIO()
    csv.writer(rewritten, delimiter=separator, lineterminator="\n").writerows(rows())
    return rewritten.getvalue().encode()
