"""Tables in JSON: an object on each line, or one array of objects."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from driftrec.errors import InputError
from driftrec.events.columns import Layout
from driftrec.events.sheet import Sheet, select
from driftrec.events.spool import Shelf

ELEMENTS = 1 << 18  # of an array, that are decoded at a time

_decode = msgspec.json.Decoder(dict, float_hook=str).decode  # Numbers keep every digit, as ids need.


def read_lines(source: str, blocks: Iterable[bytes], layout: Layout, skip_bad: bool) -> Iterator[Sheet]:
    return _read(source, "line", (block.removesuffix(b"\n").split(b"\n") for block in blocks), layout, skip_bad)


def read_array(source: str, data: bytes, layout: Layout, skip_bad: bool) -> Iterator[Sheet]:
    try:
        elements = msgspec.json.decode(data, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source} is not a JSON array: {error}.") from None
    blocks = (list(map(bytes, elements[k : k + ELEMENTS])) for k in range(0, len(elements), ELEMENTS))
    return _read(source, "element", blocks, layout, skip_bad)


def _read(source: str, unit: str, blocks: Iterable[list[bytes]], layout: Layout, skip_bad: bool) -> Iterator[Sheet]:
    """Any record may bring a new key, so all are decoded once to find the columns, and again to take them."""
    shelf, parts, first = Shelf(), [], 1
    for texts in blocks:
        parts.append((first, shelf.keep(pl.Series("text", texts, pl.Binary).to_frame())))
        first += len(texts)

    @lru_cache(maxsize=1)
    def decoded(k: int) -> dict[int, dict[str, Any] | None]:
        texts = parts[k][1].load()["text"].to_list()
        return {number: _record(text) for number, text in enumerate(texts, parts[k][0]) if text.strip()}

    names = list({name: None for k in range(len(parts)) for record in decoded(k).values() for name in record or ()})
    if not names:
        raise InputError(
            f"{source}, {unit} {min(decoded(0), default=1)}: this is not a JSON object on a line of its own."
        )
    for k in range(len(parts)):
        records = [record or {} for record in decoded(k).values()]

        def fetch(place: int, records: list[dict[str, Any]] = records) -> pl.Series:
            return pl.Series([_text(record.get(names[place])) for record in records], dtype=pl.String)

        table, columns = select(source, names, fetch, layout, pl.Series(list(decoded(k)), dtype=pl.Int64))
        sheet = Sheet(source, table, columns, unit, skip_bad_rows=skip_bad)
        broken = pl.Series([record is None for record in decoded(k).values()], dtype=pl.Boolean)
        sheet.refuse(broken, None, "this is not a JSON object")
        yield sheet


def _record(text: bytes) -> dict[str, Any] | None:
    try:
        return _decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return "|".join(map(str, value)) if isinstance(value, list) else msgspec.json.encode(value).decode()
