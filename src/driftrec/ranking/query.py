"""Whom a list is for."""

import numpy as np

from driftrec.compiled import State, fixed, kernel
from driftrec.store import Store
from driftrec.store.histories import CHUNK
from driftrec.store.vocabulary import ABSENT

LONGEST_WINDOW = 200


class Query(State):
    """A user or an anonymous visitor, with their last `count` events, newest first."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.user = ABSENT
        self.length = 0  # of the whole history
        self.count = 0
        self.time = 0.0
        self.session = 0
        self.items = fixed(np.int32, LONGEST_WINDOW, saved=False)

    @kernel
    def recall(self, user: int, window: int, time: float, session: int) -> None:
        """Take up to `window` events from the user's history. `user` may be absent."""
        histories = self.store.histories
        self.user, self.time, self.session = user, time, session
        self.length = 0 if user == ABSENT else histories.lengths[user]
        self.count = min(self.length, window)
        position = histories.newest[user] if self.count else 0
        for k in range(self.count):
            self.items[k] = histories.items[position // CHUNK, position % CHUNK]
            position = histories.before(position)

    @kernel
    def add_earlier(self, item: int) -> None:
        """Extend an anonymous history into the past."""
        self.length += 1
        if self.count < LONGEST_WINDOW:
            self.items[self.count] = item
            self.count += 1
