"""Each user's positive events, in the order learned."""

from dataclasses import dataclass

import numpy as np

from driftrec.compiled import Array, Axis, Slots, State, column, kernel, require
from driftrec.store.context import NO_DIMENSIONS, Dimensions, Values
from driftrec.store.vocabulary import ABSENT

CHUNK_BITS = 2
CHUNK = 1 << CHUNK_BITS  # events; larger chunks waste memory on short histories, smaller ones slow the walk back
LAST_SECOND = 2**32 - 1
GROUP = 1 << 20


class Event(State):
    """The event being learned, with slots for ids."""

    def __init__(self, dimensions: Dimensions = NO_DIMENSIONS) -> None:
        self.user = 0
        self.item = 0
        self.time = 0.0
        self.rating = 0.0  # NaN if there is none
        self.kind = 0
        self.session = 0  # a hash of its id, or 0
        self.context = Values(dimensions)


@kernel
def whole_seconds(time: float) -> int:
    """A time as histories keep it: in seconds, between 1970 and 2106."""
    return int(min(max(time, 0.0), LAST_SECOND))


@dataclass(frozen=True)
class Held:
    """A copy of all the events that are held: user by user, oldest first."""

    users: Array
    items: Array
    times: Array
    ratings: Array  # NaN where there is none
    positions: Array

    def places(self) -> Array:
        """Each event's place in the order of time. Positions, which mostly rise, stand in where times do not tell."""
        return np.argsort(np.lexsort((self.positions, self.times)))


class Histories(State):
    """Events lie in chunks, each linked to the user's chunk before it.

    An event's position is `CHUNK * chunk + place`. All chunks have one size, so a freed one fits any user.
    Optional columns are written only where they change, and so cost nothing in a log that lacks them.
    """

    def __init__(self, users: Axis, items: Axis, kinds: Axis, dimensions: int) -> None:
        self.users = users
        self.lengths = column(users, np.int32)
        self.newest = column(users, np.int64)  # a position
        self.chunks = Slots()
        chunks = self.chunks.rows
        self.earlier = column(chunks, np.int32, points_into=chunks)
        self.items = column(chunks, np.int32, CHUNK, points_into=items)
        self.times = column(chunks, np.uint32, CHUNK, optional=True)
        self.rated = column(chunks, np.uint8, CHUNK, optional=True)
        self.ratings = column(chunks, np.float32, CHUNK, optional=True)
        self.kinds = column(chunks, np.uint16, CHUNK, optional=True, points_into=kinds)
        self.sessions = column(chunks, np.int32, CHUNK, optional=True)
        self.contexts = column(chunks, np.int64, CHUNK, max(dimensions, 1), optional=True)  # see `note_context`
        self.dimensions = dimensions

    @kernel
    def last_item(self, user: int) -> int:
        """`user` may be absent, and so may the answer."""
        if user == ABSENT or self.lengths[user] == 0:
            return ABSENT
        return int(self.items[self.newest[user] // CHUNK, self.newest[user] % CHUNK])

    @kernel
    def note_context(self, event: Event) -> None:
        """Keep the context of the event just appended. Only the choice of dimensions needs it."""
        position = self.newest[event.user]
        for dimension in range(self.dimensions):
            self.contexts[position // CHUNK, position % CHUNK, dimension] = event.context.codes[dimension]

    @kernel
    def before(self, position: int) -> int:
        """The position of the same user's previous event, if there is one."""
        return position - 1 if position & CHUNK - 1 else int(self.earlier[position >> CHUNK_BITS]) * CHUNK + CHUNK - 1

    @kernel
    def extend(self, user: int) -> int:
        """The position for one more event. It may take a chunk."""
        position: int = self.newest[user] + 1
        if self.lengths[user] == 0 or position % CHUNK == 0:
            chunk = self.chunks.take()
            self.earlier[chunk] = self.newest[user] // CHUNK
            position = chunk * CHUNK
        self.newest[user] = position
        self.lengths[user] += 1
        return position

    @kernel
    def append(self, event: Event) -> None:
        position = self.extend(event.user)
        at = position // CHUNK, position % CHUNK
        self.items[at] = event.item
        if event.time:
            self.times[at] = whole_seconds(event.time)
        if event.rating == event.rating:
            self.rated[at], self.ratings[at] = 1, event.rating
        if event.kind:
            self.kinds[at] = event.kind
        if event.session:
            self.sessions[at] = event.session

    @kernel
    def erase(self, user: int) -> None:
        position = self.newest[user]
        for left in range(self.lengths[user], 0, -1):
            at = position // CHUNK, position % CHUNK
            position = self.before(position)
            self.items[at] = 0
            if self.times[at]:
                self.times[at] = 0
            if self.rated[at]:
                self.rated[at] = self.ratings[at] = 0
            if self.kinds[at]:
                self.kinds[at] = 0
            if self.sessions[at]:
                self.sessions[at] = 0
            for dimension in range(self.dimensions):
                if self.contexts[at][dimension]:
                    self.contexts[at][dimension] = 0
            if at[1] == 0 or left == 1:
                self.earlier[at[0]] = 0
                self.chunks.give_back(at[0])
        self.lengths[user] = self.newest[user] = 0

    def positions(self, users: Array) -> Array:
        """Where the users' events lie in the flattened columns: user by user, oldest first."""
        found = np.empty(self.lengths[users].sum(), np.int64)
        self._list_positions(users.astype(np.int64), found)
        return found

    def in_groups(self, users: Array) -> list[Array]:
        """So that each group has about `GROUP` events."""
        return np.split(users, np.flatnonzero(np.diff(np.cumsum(self.lengths[users]) // GROUP)) + 1)

    def everything(self) -> Held:
        users = np.arange(self.users.size, dtype=np.int32)
        at = self.positions(users)
        ratings = np.where(self.rated.ravel()[at], self.ratings.ravel()[at], np.nan)
        return Held(np.repeat(users, self.lengths[users]), self.items.ravel()[at], self.times.ravel()[at], ratings, at)

    @kernel
    def _list_positions(self, users: Array, found: Array) -> None:
        end = 0
        for user in users:
            self._list_last(user, found[end : end + self.lengths[user]])
            end += self.lengths[user]

    @kernel
    def _list_last(self, user: int, found: Array) -> None:
        position = self.newest[user]
        for back in range(len(found)):
            found[len(found) - 1 - back] = position
            position = self.before(position)

    def copy_events(self, source: int, target: int) -> None:
        """Weave the source's events into the target's by time. On a tie the target's come first."""
        given = self.positions(np.array([source]))
        self.chunks.rows.grow(self.chunks.rows.size + len(given) // CHUNK + 1)
        later = self._count_after(target, int(self.times.ravel()[given].min(initial=LAST_SECOND)))
        self._extend_by(target, len(given))
        new = np.empty(later + len(given), np.int64)
        self._list_last(target, new)
        old = np.concatenate([new[:later], given])
        old = old[np.argsort(self.times.ravel()[old], kind="stable")]
        for values in (self.items, self.times, self.rated, self.ratings, self.kinds, self.sessions, self.contexts):
            if (moved := values[old // CHUNK, old % CHUNK]).any():
                values[new // CHUNK, new % CHUNK] = moved

    @kernel
    def _count_after(self, user: int, second: int) -> int:
        """How many of the user's last events are all later."""
        position, count = self.newest[user], 0
        while count < self.lengths[user] and self.times[position // CHUNK, position % CHUNK] > second:
            position, count = self.before(position), count + 1
        return count

    @kernel
    def _extend_by(self, user: int, count: int) -> None:
        for _ in range(count):
            self.extend(user)

    def restored(self) -> None:
        lengths, newest = self.lengths[: self.users.size], self.newest[: self.users.size]
        beyond = max(self.chunks.rows.size, 1) * CHUNK
        require(((lengths >= 0) & (newest >= 0) & (newest < beyond)).all(), "the histories")
        require(self._sound(self.chunks.in_use(), newest[lengths > 0], lengths[lengths > 0]), "the histories")

    @kernel
    def _sound(self, unclaimed: Array, positions: Array, left: Array) -> bool:
        """All histories are walked a chunk at a time, so that no step has to wait for the memory of the last."""
        walking = len(positions)
        while walking:
            kept = 0
            for k in range(walking):
                position, chunk = positions[k], positions[k] // CHUNK
                if chunk >= len(unclaimed) or not unclaimed[chunk]:
                    return False
                unclaimed[chunk] = False
                positions[kept], left[kept] = self.before(chunk * CHUNK), left[k] - position % CHUNK - 1
                kept += left[kept] > 0
            walking = kept
        return True
