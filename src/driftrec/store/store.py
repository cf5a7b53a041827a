"""Users, items and their events, under one roof."""

import math

import numpy as np

from driftrec.compiled import State, Text, counter, kernel, require, routine
from driftrec.compiled.words import prefetch
from driftrec.store.clock import Clock
from driftrec.store.context import NO_DIMENSIONS, Context, Dimensions, NoContext
from driftrec.store.histories import CHUNK, Event, Histories
from driftrec.store.items import Items
from driftrec.store.kinds import Kinds
from driftrec.store.queue import Queue
from driftrec.store.seen import MARK_BITS, MOST_ITEMS, Seen
from driftrec.store.vocabulary import ABSENT, Vocabulary

__all__ = ["Event", "Store"]


class Store(State):
    """`users`, `histories` and `seen` hold all that is known of a person; `items` holds nothing of anyone."""

    def __init__(
        self,
        exclude_for: float | None = None,
        repeats: bool = False,
        max_users: int | None = None,
        dimensions: Dimensions = NO_DIMENSIONS,
    ) -> None:
        self.max_users = max_users or 0
        self.repeats = repeats  # whether a list can ever hold what its user had
        self.users = Vocabulary()
        self.items = Items()
        self.items.rows.limit = MOST_ITEMS
        self.kinds = Kinds()
        self.histories = Histories(self.users.rows, self.items.rows, self.kinds.names.rows, len(dimensions.sources))
        self.context = (Context if dimensions.sources else NoContext)(self.items, dimensions)
        self.seen = Seen(self.users.rows, self.items.rows, exclude_for)
        self.clock = Clock()
        self.activity = Queue(self.users.rows)  # kept only under a cap on users
        self.evicted_until = counter(-1)  # the last second of any event that left with its user
        self.events = counter(0)  # positives learned, including those of users since deleted
        self.examples = counter(0)  # those of them that came from other shards, without their users

    @kernel
    def admit(self, event: Event, user_id: Text, item_id: Text) -> bool:
        """Give an event the slots of its ids and its context, and a time if it has none. False if room is lacking."""
        event.user, event.item = self.users.find(user_id), self.items.ids.find(item_id)
        if math.isnan(event.time):
            event.time = self.clock.now
        known = self.context.admit(event.context, event.time, self.histories.last_item(event.user))
        return known and self.reserve(event, user_id, item_id)

    @kernel
    def reserve(self, event: Event, user_id: Text, item_id: Text) -> bool:
        """Room for one event, whose user or item may be absent so far."""
        room = self.histories.chunks.reserve(1) & self.seen.reserve(event.user, 1)
        if event.user == ABSENT:
            room &= self.users.reserve(user_id)
        if event.item == ABSENT:
            room &= self.items.ids.reserve(item_id)
        return room

    @kernel
    def prefetch_rows(self, user: int, item: int) -> None:
        prefetch(self.histories.lengths, user)
        prefetch(self.histories.newest, user)
        prefetch(self.seen.counts, user)
        prefetch(self.seen.tables.starts, user)
        prefetch(self.seen.tables.orders, user)
        prefetch(self.items.counts, item)
        prefetch(self.items.status, item)

    @kernel
    def prefetch_cells(self, user: int, item: int) -> None:
        """What the rows lead to, once they have arrived."""
        self.seen.prefetch_cell(user, item)
        prefetch(self.histories.items, self.histories.newest[user] // CHUNK)
        prefetch(self.histories.times, self.histories.newest[user] // CHUNK)

    @routine
    def record(self, event: Event) -> None:
        """Keep a positive event."""
        self.histories.append(event)
        self.count(event)

    @kernel
    def count(self, event: Event) -> None:
        if self.items.counts[event.item] == 0:
            self.items.profiles.waiting.remove(event.item)
        self.items.counts[event.item] += 1
        self.context.count(event.context)
        self.events += 1

    @kernel
    def mark_active(self, user: int, new: bool) -> None:
        if self.max_users:
            if not new:
                self.activity.remove(user)
            self.activity.push(user)

    @kernel
    def user_to_evict(self) -> int:
        """The least recently active user, if there is no room for another; or `ABSENT`."""
        if not self.max_users or self.activity.size < self.max_users:
            return ABSENT
        user = self.activity.oldest
        if self.histories.lengths[user]:
            position = self.histories.newest[user]
            last = min(float(self.histories.times[position // CHUNK, position % CHUNK]), self.clock.confirmed)
            self.evicted_until = max(self.evicted_until, int(last))
        return user

    @routine
    def erase_user(self, user: int) -> None:
        if self.max_users:
            self.activity.remove(user)
        self.histories.erase(user)
        self.seen.erase(user)
        self.users.remove(user)

    def copy_user(self, source: int, target: int) -> None:
        """Give the target the source's events and exclusions too."""
        # The table may double several times on the way, and each size takes a block.
        if not self.seen.reserve(target, 2 * int(self.seen.counts[[source, target]].sum())):
            self.make_room()
        self.histories.copy_events(source, target)
        self.seen.copy_marks(source, target)

    def restored(self) -> None:
        require(not self.max_users or self.activity.links_exactly(self.users.slots.in_use()), "the order of users")
        require(len(self.items.ids) == self.items.rows.size, "the items")
        counts = self.items.counts[: self.items.rows.size]
        require((counts >= 0).all() and counts.sum(dtype=np.float64) == self.events, "the counts of events")
        require(0 <= self.examples <= self.events, "the count of examples")
        require((self.kinds.marks[: self.kinds.names.rows.size] < 1 << MARK_BITS).all(), "the event types")
