"""Writes the catalogue's rows into the store, and reads them back."""

from typing import Any

import msgspec

from driftrec.compiled import bind
from driftrec.engine.engine import Engine
from driftrec.errors import InputError, ModelFileError, quoted
from driftrec.events.catalogue import Catalogue
from driftrec.store.items import HIDDEN, SHOWN, Items
from driftrec.store.vocabulary import ABSENT

LARGEST_ROW = 1 << 20  # bytes of JSON

_encode = msgspec.json.Encoder(enc_hook=str).encode


def encoded_rows(catalogue: Catalogue) -> list[tuple[str, bytes]]:
    """Each item's id and its other columns. Whatever can be refused is refused here, before any change."""
    rows = [(str(row.pop("item")), _encode(row)) for row in catalogue.rows()]
    for item, details in rows:
        if len(details) > LARGEST_ROW:
            raise InputError(f"The catalogue's row for {quoted(item)} is over {LARGEST_ROW >> 20} MB.")
    return rows


def details_of(items: Items, item: int) -> dict[str, Any]:
    if not items.details.lengths[item]:
        return {}
    try:
        return msgspec.json.decode(items.details.get([item])[0], type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise ModelFileError("The catalogue in the model file is damaged. Train the model again.") from None


def upsert(engine: Engine, rows: list[tuple[str, bytes]]) -> None:
    """Columns that a row lacks keep their values. The caller holds `writing` and `busy`."""
    items = engine.store.items
    intern_item, intern_category = bind(items.ids.intern, str), bind(items.category_names.intern, str)
    describe, categorise = bind(items.describe, int, str, int, int), bind(items.categorise, int, int, int)
    for item_id, encoded in rows:
        while (item := intern_item(item_id)) == ABSENT:
            items.make_room()
        details = details_of(items, item) | msgspec.json.decode(encoded)
        names = details.get("category") or []
        while not describe(item, _encode(details).decode(), HIDDEN if details.get("hidden") else SHOWN, len(names)):
            items.make_room()
        for place, name in enumerate(names):
            while (category := intern_category(name)) == ABSENT:
                items.make_room()
            categorise(item, place, category)
