"""The part of a catalogue that a pack publishes."""

import contextlib
from collections.abc import Iterable
from typing import Any

import polars as pl

from driftrec.engine.listing import id_texts
from driftrec.errors import InputError
from driftrec.events.catalogue import Catalogue, name_lists
from driftrec.events.numbers import amounts
from driftrec.events.sheet import blank
from driftrec.private.contents import Columns

USUAL = ("title", "category", "price")


def published(catalogue: Catalogue | None, keep: Iterable[str] | str, items: list[str]) -> Columns:
    """A catalogue may hold costs and suppliers, so only the usual columns go out unasked."""
    wanted = id_texts(keep, "column to keep")
    if catalogue is None:
        if wanted:
            raise InputError("Columns can be kept only from a catalogue. Give one with --items (items= in Python).")
        return {}
    columns = {name: catalogue.column(name) for name in wanted}
    for name in USUAL:
        with contextlib.suppress(InputError):
            columns[name] = catalogue.column(name)
    rows = pl.Series(items, dtype=pl.String).replace_strict(
        catalogue.shown["item"], range(len(catalogue.shown)), default=None
    )
    return {name: _plain(values.gather(rows.cast(pl.UInt32))) for name, values in columns.items()}


def _plain(values: pl.Series) -> list[Any]:
    """As JSON can hold them. A column of text whose cells are all amounts becomes numbers."""
    if values.dtype.is_nested():
        return name_lists(values).to_list()
    if values.dtype.is_numeric():
        numbers = values.cast(pl.Float64)
        return numbers.set(~numbers.is_finite().fill_null(False), None).to_list()
    if values.dtype == pl.Boolean:
        return values.to_list()
    texts = values.cast(pl.String)
    numbers = amounts(texts)
    return (numbers if values.name != "title" and (numbers.is_null() == blank(texts)).all() else texts).to_list()
