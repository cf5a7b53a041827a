"""Fetches the memory of a batch's next events side by side, so that they do not wait for it one after another."""

import numpy as np

from driftrec.compiled import State, fixed, routine
from driftrec.engine.batch import Batch
from driftrec.models.parts.popularity import Popularity
from driftrec.store import Store

SCOUTED = 32  # events at a time
SCOUT_FROM = 10_000  # users and items; fewer fit in the processor's cache


class Scout(State):
    def __init__(self, store: Store, fallback: Popularity) -> None:
        self.store, self.fallback = store, fallback
        self.users = fixed(np.int64, SCOUTED, saved=False)
        self.items = fixed(np.int64, SCOUTED, saved=False)

    @routine
    def find(self, batch: Batch, first: int) -> int:
        """Guess the slots of the events from `first` on, and fetch their rows. Returns how many they are."""
        store, users, items = self.store, batch.users, batch.items
        count = min(SCOUTED, batch.size - first) * (store.users.rows.size + store.items.rows.size > SCOUT_FROM)
        for k in range(first, first + count):
            self.users[k - first] = store.users.bucket_ahead(users.bytes[users.ends[k] : users.ends[k + 1]])
            self.items[k - first] = store.items.ids.bucket_ahead(items.bytes[items.ends[k] : items.ends[k + 1]])
        for k in range(count):
            self.users[k], self.items[k] = store.users.guess(self.users[k]), store.items.ids.guess(self.items[k])
            store.prefetch_rows(self.users[k], self.items[k])
            self.fallback.prefetch(self.items[k])
        return count

    @routine
    def follow(self, count: int) -> None:
        for k in range(count):
            self.store.prefetch_cells(self.users[k], self.items[k])
