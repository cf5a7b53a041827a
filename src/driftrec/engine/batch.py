"""Columns of a table, in the form that kernels read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from driftrec.compiled import Array, State, kernel
from driftrec.compiled.words import hash_text
from driftrec.store.context import value_code
from driftrec.store.vocabulary import Vocabulary


@kernel
def session_code(session_id: Array) -> int:
    """Sessions are only ever compared, so a hash stands for the id. 0 is no session."""
    return hash_text(session_id, 0) >> 32 | 1 if len(session_id) else 0


class TextColumn(State):
    """Text k is `bytes[ends[k] : ends[k + 1]]`. A null is empty."""

    def __init__(self, values: pl.Series | Sequence[Any]) -> None:
        if not isinstance(values, pl.Series):
            parts = [text.encode() if text else b"" for text in values]
            joined, lengths = b"".join(parts), np.fromiter(map(len, parts), np.int64, len(parts))
        else:
            texts = values if values.dtype == pl.String else values.cast(pl.String)
            if texts.null_count():
                texts = texts.fill_null("")
            joined, lengths = texts.str.join("").cast(pl.Binary)[0], texts.str.len_bytes().to_numpy()
        self.bytes = np.frombuffer(joined, np.uint8)
        self.ends = np.zeros(len(values) + 1, np.int64)
        lengths.cumsum(out=self.ends[1:])

    def slots_in(self, vocabulary: Vocabulary) -> Array:
        slots = np.empty(len(self.ends) - 1, np.int64)
        self._find(vocabulary, slots)
        return slots

    @kernel
    def _find(self, vocabulary: Vocabulary, slots: Array) -> None:
        for k in range(len(slots)):
            slots[k] = vocabulary.find(self.bytes[self.ends[k] : self.ends[k + 1]])

    def codes(self) -> Array:
        """A hash of each text."""
        codes = np.empty(len(self.ends) - 1, np.int64)
        self._encode(codes)
        return codes

    @kernel
    def _encode(self, codes: Array) -> None:
        for k in range(len(codes)):
            codes[k] = value_code(self.bytes[self.ends[k] : self.ends[k + 1]])


class Batch(State):
    """Events to learn, from `position` on. An optional column that the table lacks is empty.

    For a few events, a dict of lists is several times as quick as a table.
    """

    def __init__(self, table: pl.DataFrame | dict[str, Sequence[Any]], kinds: Array, dimensions: Sequence[str]) -> None:
        def optional(name: str) -> pl.Series | Sequence[Any]:
            return table[name] if name in table else []  # noqa: SIM401 - a table has no `get`

        self.users = TextColumn(table["user"])
        self.items = TextColumn(table["item"])
        self.sessions = TextColumn(optional("session"))
        self.times = np.array(optional("time"), np.float64)
        self.ratings = np.array(optional("rating"), np.float64)
        self.kinds = kinds
        self.contexts = np.zeros((len(kinds), len(dimensions)), np.int64)
        for dimension, name in enumerate(dimensions):
            if name in table:
                self.contexts[:, dimension] = TextColumn(table[name]).codes()
        self.size = len(kinds)
        self.position = 0
