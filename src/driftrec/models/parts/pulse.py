"""How much each item is wanted: lately and ever, within a visit and on coming back."""

import math

import numpy as np

from driftrec.compiled import Array, Axis, State, column, fixed, kernel
from driftrec.compiled.lanes import (
    LANES,
    Lanes,
    exp2,
    find,
    greatest,
    load,
    multiply_add,
    rough_log2,
    store,
)
from driftrec.compiled.words import prefetch

NEVER = math.inf
HOUR = 3600.0

# A lane for each of: what it counts, its half-life in events, and in seconds.
_COUNTS = [
    ("all", 64, NEVER),
    ("all", 500, NEVER),
    ("all", 4000, NEVER),
    ("all", 32_000, NEVER),
    ("all", NEVER, NEVER),
    ("all", NEVER, HOUR),
    ("all", NEVER, 72 * HOUR),
    ("within a visit", 200, NEVER),
    ("within a visit", 3000, NEVER),
    ("within a visit", 100_000, NEVER),
    ("on coming back", 1000, NEVER),
    ("on coming back", 30_000, NEVER),
    ("repeats", NEVER, NEVER),
    ("experience", NEVER, NEVER),
    ("events since the last", NEVER, NEVER),
    ("events since the first", NEVER, NEVER),
]
FAST, SLOW, EVER, HOURLY, EXPERIENCE, IDLE, AGE = 1, 3, 4, 5, 13, 14, 15


def _lanes(*kinds: str) -> Array:
    return np.array([kind in kinds for kind, _, _ in _COUNTS], np.float32)


_PER_EVENT = np.array([1 / half_life for _, half_life, _ in _COUNTS], np.float32)
_PER_SECOND = np.array([1 / half_life for _, _, half_life in _COUNTS], np.float32)
_ALL, _WITHIN, _BACK, _REPEATS = map(_lanes, ("all", "within a visit", "on coming back", "repeats"))
_AGES = _lanes("events since the last", "events since the first")
_CENTRES = np.where(_AGES, 10, 1).astype(np.float32)
FAINTEST = -5.0  # log2 of the smallest count that is told from none


class Pulse(State):
    """Sixteen fading counts for each item, brought up to date only when the item has an event."""

    def __init__(self, items: Axis) -> None:
        self.counts = column(items, np.float32, LANES)
        self.updated = column(items, np.float64, 2)  # at which event, and at what time

    @kernel
    def prefetch(self, item: int) -> None:
        prefetch(self.counts, item)
        prefetch(self.updated, item)

    @kernel
    def _fading(self, item: int, events: int, now: float) -> Lanes:
        """How many halvings each count is due."""
        by_time = max(now - self.updated[item, 1], 0.0) * load(_PER_SECOND, 0)
        return multiply_add(events - self.updated[item, 0], load(_PER_EVENT, 0), by_time)

    @kernel
    def _aged(self, item: int, events: int) -> Lanes:
        return multiply_add(events - self.updated[item, 0], load(_AGES, 0), load(self.counts[item], 0))

    @kernel
    def features(self, item: int, events: int, now: float) -> Lanes:
        """The counts' logarithms, scaled to lie around ±1."""
        logs = greatest(rough_log2(self._aged(item, events)) - self._fading(item, events, now), FAINTEST)
        return (logs - load(_CENTRES, 0)) * 0.25

    @kernel
    def add(self, item: int, events: int, now: float, length: int, within_visit: bool, repeat: bool) -> None:
        """Count an event by a user who had `length` before it."""
        counts = self.counts[item]
        first = counts[EVER] == 0
        added = load(_ALL, 0) + (1.0 if repeat else 0.0) * load(_REPEATS, 0)
        if length:
            added = added + (load(_WITHIN, 0) if within_visit else load(_BACK, 0))
        store(counts, 0, multiply_add(self._aged(item, events), exp2(0 - self._fading(item, events, now)), added))
        counts[EXPERIENCE] += math.log2(1 + length) ** 2 / 16
        counts[IDLE] = 0
        if first:
            counts[AGE] = 0
        self.updated[item, 0], self.updated[item, 1] = events, now

    @kernel
    def standing(self, item: int, count: int) -> float:
        """A positive number that orders items by one of their counts, and does not change between their events."""
        return float(1 + math.log2(self.counts[item, count]) + self.updated[item, 0] * _PER_EVENT[count])


class Leaders(State):
    """The items with the highest standings, given that a standing never falls."""

    def __init__(self, items: Axis, size: int) -> None:
        self.items = fixed(np.int32, size, points_into=items)
        self.standings = fixed(np.float64, size)
        self.weakest = 0

    @kernel
    def update(self, item: int, standing: float) -> None:
        if standing <= self.standings[self.weakest]:
            return
        place = find(self.items, 0, len(self.items), item)
        if place == len(self.items):
            place = self.weakest
        self.items[place], self.standings[place] = item, standing
        if place == self.weakest:
            self._find_weakest()

    @kernel
    def _find_weakest(self) -> None:
        weakest, lowest = 0, math.inf
        for place in range(len(self.items)):
            if self.standings[place] < lowest:
                weakest, lowest = place, self.standings[place]
        self.weakest = weakest

    def restored(self) -> None:
        self._find_weakest()
