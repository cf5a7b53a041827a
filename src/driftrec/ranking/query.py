"""Whom a list is for."""

import numpy as np

from driftrec.compiled import State, fixed, kernel, routine
from driftrec.store import Event, Store
from driftrec.store.context import Values
from driftrec.store.histories import CHUNK, CHUNK_BITS
from driftrec.store.vocabulary import ABSENT

LONGEST_WINDOW = 200


class Query(State):
    """A user or an anonymous visitor, with their last `count` events, newest first."""

    def __init__(self, store: Store, context: Values | None = None) -> None:
        self.store = store
        self.context = context or Values(store.context.kinds)
        self.user = ABSENT
        self.length = 0  # of the whole history
        self.count = 0
        self.time = 0.0
        self.session = 0
        self.muted = ABSENT  # To explain a score, this item keeps its place in the history but gives no evidence.
        self.items = fixed(np.int32, LONGEST_WINDOW, saved=False)
        self.times = fixed(np.float64, LONGEST_WINDOW, saved=False)
        self.sessions = fixed(np.int32, LONGEST_WINDOW, saved=False)
        self.weights = fixed(np.float32, LONGEST_WINDOW, saved=False)  # of their types

    @routine
    def recall(self, user: int, window: int, time: float, session: int) -> None:
        """Take up to `window` events from the user's history. `user` may be absent."""
        histories = self.store.histories
        self.user, self.time, self.session, self.muted = user, time, session, ABSENT
        self.length = 0 if user == ABSENT else histories.lengths[user]
        self.count = min(self.length, window)
        position = histories.newest[user] if self.count else 0
        for k in range(self.count):
            at = position >> CHUNK_BITS, position & CHUNK - 1
            self.items[k], self.times[k], self.sessions[k] = (
                histories.items[at],
                histories.times[at],
                histories.sessions[at],
            )
            self.weights[k] = self.store.kinds.weights[histories.kinds[at]]
            position = histories.before(position)

    @kernel
    def find_context(self) -> None:
        """Turn the codes of the context into virtual items, once the history is whole."""
        last = self.items[0] if self.count else self.store.histories.last_item(self.user)
        self.store.context.look_up(self.context, self.time, last)

    def wipe(self) -> None:
        """Overwrite the copy of whichever history was last asked about."""
        self.items[:] = self.times[:] = self.sessions[:] = self.weights[:] = 0
        self.context.wipe()

    @kernel
    def add_earlier(self, item: int) -> None:
        """Extend an anonymous history into the past."""
        self.length += 1
        if self.count < LONGEST_WINDOW:
            k = self.count
            self.items[k], self.sessions[k], self.weights[k] = item, self.session, 1
            self.times[k] = self.time
            self.count += 1

    @routine
    def add_later(self, event: Event) -> None:
        self.length += 1
        self.count = min(self.count + 1, LONGEST_WINDOW)
        for k in range(self.count - 1, 0, -1):
            self.items[k], self.times[k] = self.items[k - 1], self.times[k - 1]
            self.sessions[k], self.weights[k] = self.sessions[k - 1], self.weights[k - 1]
        self.items[0], self.times[0], self.sessions[0] = event.item, event.time, event.session
        self.weights[0] = self.store.kinds.weights[event.kind]
