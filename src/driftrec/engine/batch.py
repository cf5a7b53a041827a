"""Columns of a table, in the form that kernels read."""

from collections.abc import Sequence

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

    def __init__(self, values: pl.Series) -> None:
        texts = values if values.dtype == pl.String else values.cast(pl.String)
        if texts.null_count():
            texts = texts.fill_null("")
        self.bytes = np.frombuffer(texts.str.join("").cast(pl.Binary)[0], np.uint8)
        self.ends = np.zeros(len(texts) + 1, np.int64)
        np.cumsum(texts.str.len_bytes().to_numpy(), out=self.ends[1:])

    def slots_in(self, vocabulary: Vocabulary) -> Array:
        slots = np.empty(len(self.ends) - 1, np.int64)
        self._find(vocabulary, slots)
        return slots

    @kernel
    def _find(self, vocabulary: Vocabulary, slots: Array) -> None:
        for k in range(len(slots)):
            slots[k] = vocabulary.find(self.bytes[self.ends[k] : self.ends[k + 1]])

    @kernel
    def encode(self, codes: Array, dimension: int) -> None:
        for k in range(len(codes)):
            codes[k, dimension] = value_code(self.bytes[self.ends[k] : self.ends[k + 1]])


class Batch(State):
    """Events to learn, from `position` on. An optional column that the table lacks is empty."""

    def __init__(self, table: pl.DataFrame, kinds: Array, dimensions: Sequence[str]) -> None:
        def optional(name: str) -> pl.Series:
            return table.get_column(name, default=pl.Series(dtype=pl.Float64))

        self.users = TextColumn(table["user"])
        self.items = TextColumn(table["item"])
        self.sessions = TextColumn(optional("session"))
        self.times = optional("time").to_numpy(writable=True)
        self.ratings = optional("rating").to_numpy(writable=True)
        self.kinds = kinds
        self.contexts = np.zeros((len(table), len(dimensions)), np.int64)
        for dimension, name in enumerate(dimensions):
            if name in table.columns:
                TextColumn(table[name]).encode(self.contexts, dimension)
        self.size = len(table)
        self.position = 0
