"""Writes the catalogue's rows into the store, and reads them back."""

from collections.abc import Sequence
from typing import Any

import msgspec

from driftrec.compiled import Array, bind
from driftrec.engine.engine import Engine
from driftrec.errors import InputError, ModelFileError, quoted
from driftrec.events.catalogue import Catalogue
from driftrec.events.dimensions import ATTRIBUTE
from driftrec.store.context import value_code
from driftrec.store.items import HIDDEN, SHOWN, Items
from driftrec.store.profiles import projected
from driftrec.store.vocabulary import ABSENT

LARGEST_ROW = 1 << 20  # bytes of JSON

_encode = msgspec.json.Encoder(enc_hook=str).encode


def details_of(items: Items, item: int) -> dict[str, Any]:
    if not items.details.lengths[item]:
        return {}
    try:
        return msgspec.json.decode(items.details.get([item])[0], type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise ModelFileError("The catalogue in the model file is damaged. Train the model again.") from None


def require_attributes(dimensions: Sequence[str], catalogue: Catalogue | None) -> None:
    """For a catalogue that is all there is to know of the items."""
    for name in filter(lambda name: name.startswith(ATTRIBUTE), dimensions):
        if catalogue is None:
            raise InputError(f"The context {quoted(name)} comes from the catalogue. Give one with --items (items=).")
        catalogue.column(name.removeprefix(ATTRIBUTE))


class Rows:
    """A catalogue, ready to be written. Whatever can be refused is refused before any change."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.rows = [(str(row.pop("item")), _encode(row)) for row in catalogue.rows()]
        for item, details in self.rows:
            if len(details) > LARGEST_ROW:
                raise InputError(f"The catalogue's row for {quoted(item)} is over {LARGEST_ROW >> 20} MB.")
        self.own_name = catalogue.own_name
        self.vector_length = catalogue.vector_length()
        self.profiles: dict[int, Array] = {}
        for numbers, vectors in catalogue.vectors():
            self.profiles |= zip(numbers.tolist(), projected(vectors), strict=True)

    def __len__(self) -> int:
        return len(self.rows)

    def check(self, engine: Engine) -> None:
        held = engine.store.items.profiles.vector_length
        if held and self.vector_length not in (0, held):
            raise InputError(
                f"These vectors have {self.vector_length} numbers, and the model's have {held}. "
                "Vectors from different sources cannot be compared: train a new model."
            )

    def upsert(self, engine: Engine, start: int, stop: int) -> None:
        """Columns that a row lacks keep their values. The caller holds `writing` and `busy`."""
        items, events = engine.store.items, engine.store.events
        items.profiles.vector_length = self.vector_length or items.profiles.vector_length
        intern_item, intern_category = bind(items.ids.intern, str), bind(items.category_names.intern, str)
        describe, categorise = bind(items.describe, int, str, int, int), bind(items.categorise, int, int, int)
        profile = bind(items.profile, int, int)
        attributes = {
            dimension: key
            for dimension, name in enumerate(engine.dimensions)
            if name.startswith(ATTRIBUTE) and (key := self.own_name(name.removeprefix(ATTRIBUTE)))
        }
        for number, (item_id, encoded) in enumerate(self.rows[start:stop], start):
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
            for dimension, key in attributes.items():
                value = details.get(key)
                text = (
                    "" if value in (None, []) else "|".join(sorted(map(str, value))) if type(value) is list else value
                )
                engine.store.context.attributes[item, dimension] = value_code(str(text))
            if number in self.profiles:
                items.profiles.vectors[item] = self.profiles[number]
            profile(item, events)
