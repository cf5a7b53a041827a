"""Ids, and the small integers that stand for them in every array."""

import secrets

import numpy as np

from driftrec.compiled import Axis, Slots, State, Text, column, kernel, require, routine
from driftrec.compiled.words import hash_text, prefetch
from driftrec.store.ragged import Texts

ABSENT = -1


class Vocabulary(State):
    """Gives each id a slot: a row of `rows`. A removed id is overwritten, and its slot reused."""

    def __init__(self) -> None:
        self.slots = Slots()
        self.rows = self.slots.rows
        self.texts = Texts(self.rows)
        # The index is a hash table with linear probing, at most a quarter full. Its key is secret, so that
        # nobody can choose ids that collide. No result depends on it, and loading rebuilds it.
        self.key = secrets.randbits(62)
        self.table = Axis()
        self.mask = 1023
        self.buckets = column(self.table, np.int32, saved=False)  # 1 + a slot, or 0
        self.hashes = column(self.rows, np.int64, saved=False)

    def __len__(self) -> int:
        return len(self.slots)

    @kernel
    def find(self, text: Text) -> int:
        """The id's slot, or `ABSENT`."""
        code = hash_text(text, self.key)
        at = code & self.mask
        while self.buckets[at]:
            slot: int = self.buckets[at] - 1
            # No two texts of under 8 bytes share a hash.
            if self.hashes[slot] == code and (len(text) < 8 or self.texts.equals(slot, text)):
                return slot
            at = (at + 1) & self.mask
        return ABSENT

    @kernel
    def bucket_ahead(self, text: Text) -> int:
        """Start to fetch the bucket where the search for an id begins, and return its place."""
        at = hash_text(text, self.key) & self.mask
        prefetch(self.buckets, at)
        return at

    @kernel
    def guess(self, bucket: int) -> int:
        """The slot that is likely, and no more, to be that of the id. It is always safe to read."""
        slot: int = max(self.buckets[bucket] - 1, 0)
        prefetch(self.hashes, slot)
        return slot

    @kernel
    def reserve(self, text: Text) -> bool:
        return self.slots.reserve(1) & self.texts.reserve(text) & self.table.reserve(self._buckets_needed())

    @routine
    def add(self, text: Text) -> int:
        if self._buckets_needed() > self.mask + 1:
            self._index_all()
        slot = self.slots.take()
        self.texts.put(slot, text)
        self._index(slot)
        return slot

    @kernel
    def remove(self, slot: int) -> None:
        hole = self.hashes[slot] & self.mask
        while self.buckets[hole] != slot + 1:
            hole = (hole + 1) & self.mask
        at = (hole + 1) & self.mask
        while self.buckets[at]:  # Pull back each entry whose probe passed through the hole.
            home = self.hashes[self.buckets[at] - 1]
            if (at - home) & self.mask >= (at - hole) & self.mask:
                self.buckets[hole], hole = self.buckets[at], at
            at = (at + 1) & self.mask
        self.buckets[hole] = self.hashes[slot] = 0
        self.texts.clear(slot)
        self.slots.give_back(slot)

    @kernel
    def intern(self, text: Text) -> int:
        """The id's slot, new if need be, or `ABSENT` if that takes more room."""
        slot = self.find(text)
        return self.add(text) if slot == ABSENT and self.reserve(text) else slot

    @kernel
    def _buckets_needed(self) -> int:
        count = self.mask + 1
        while count < 4 * (self.rows.size + 1):
            count *= 2
        return count

    @kernel
    def _index(self, slot: int) -> None:
        self.hashes[slot] = self.texts.hash(slot, self.key)
        at = self.hashes[slot] & self.mask
        while self.buckets[at]:
            at = (at + 1) & self.mask
        self.buckets[at] = slot + 1

    @kernel
    def _index_all(self) -> None:
        self.mask = self._buckets_needed() - 1
        for at in range(self.mask + 1):
            self.buckets[at] = 0
        for slot in range(self.rows.size):
            if self.texts.lengths[slot]:
                self._index(slot)

    def restored(self) -> None:
        require(((self.texts.lengths[: self.rows.size] > 0) == self.slots.in_use()).all(), "the ids")
        require(self.table.size == 0, "the index of ids")
        self.table.grow(self._buckets_needed())
        self._index_all()
