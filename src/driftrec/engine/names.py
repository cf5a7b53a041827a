"""Items' ids on their way to another model, which gives them other slots."""

import msgspec
import numpy as np

from driftrec.compiled import Array, State, kernel
from driftrec.compiled.words import text_in
from driftrec.store.vocabulary import ABSENT, Vocabulary


class Names(msgspec.Struct):
    """Their UTF-8, end to end, and where each ends, in 64 bits."""

    texts: bytes
    ends: bytes

    @classmethod
    def of(cls, vocabulary: Vocabulary, slots: Array) -> tuple["Names", Array]:
        """Also returns the place of each slot's id among them."""
        distinct, places = np.unique(slots.astype(np.int64), return_inverse=True)
        ends = np.cumsum(vocabulary.texts.lengths[distinct], dtype=np.int64)
        texts = np.empty(ends.max(initial=0), np.uint8)
        _spell(vocabulary, distinct, texts)
        return cls(texts.tobytes(), ends.tobytes()), places

    def slots_in(self, vocabulary: Vocabulary) -> Array:
        """Those that it lacks are added."""
        found = _Found(self)
        while not found.intern(vocabulary):
            vocabulary.make_room()
        return found.slots


@kernel
def _spell(vocabulary: Vocabulary, slots: Array, texts: Array) -> None:
    end, words = 0, vocabulary.texts.words
    for slot in slots:
        for byte in text_in(words.cells, words.starts[slot], vocabulary.texts.lengths[slot]):
            texts[end] = byte
            end += 1


class _Found(State):
    def __init__(self, names: Names) -> None:
        self.texts = np.frombuffer(names.texts, np.uint8)
        self.ends = np.concatenate([[0], np.frombuffer(names.ends, np.int64)])
        self.slots = np.zeros(len(self.ends) - 1, np.int64)
        self.done = 0

    @kernel
    def intern(self, vocabulary: Vocabulary) -> bool:
        """False if the rest take more room."""
        for k in range(self.done, len(self.slots)):
            self.slots[k] = vocabulary.intern(self.texts[self.ends[k] : self.ends[k + 1]])
            if self.slots[k] == ABSENT:
                return False
            self.done = k + 1
        return True
