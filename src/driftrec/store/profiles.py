"""What the catalogue says of each item, as unit vectors whose products are likenesses."""

import hashlib
import math

import numpy as np

from driftrec.compiled import Array, Axis, State, column, counter, fixed, kernel, require
from driftrec.compiled.words import scramble

PROFILE = 64  # coordinates
UNIT = 127.0  # the stored length of a profile
MOST_WAITING = 256


def projected(vectors: Array) -> Array:
    """Profiles for rows of any length. A fixed random projection shortens them and about keeps their cosines."""
    length = vectors.shape[1]
    vectors = vectors / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-300)
    if length > PROFILE:
        bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"profile").digest(length * PROFILE // 8), np.uint8))
        vectors = vectors @ (2.0 * bits.reshape(length, PROFILE) - 1)
    vectors = vectors * (UNIT / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))
    return np.pad(np.rint(vectors).astype(np.int8), ((0, 0), (0, PROFILE - vectors.shape[1])))


class Waiting(State):
    """The last items to be described before their first event, oldest first."""

    def __init__(self, items: Axis) -> None:
        self.items = fixed(np.int32, MOST_WAITING, points_into=items)
        self.since = fixed(np.int64, MOST_WAITING)  # the count of events at its listing
        self.count = counter(0)

    @kernel
    def place(self, item: int) -> int:
        for place in range(self.count):
            if self.items[place] == item:
                return place
        return -1

    @kernel
    def add(self, item: int, events: int) -> None:
        if self.place(item) < 0:
            if self.count == MOST_WAITING:
                self.remove(self.items[0])
            self.items[self.count], self.since[self.count] = item, events
            self.count += 1

    @kernel
    def remove(self, item: int) -> None:
        first = self.place(item)
        if first >= 0:
            self.count -= 1
            for place in range(first, self.count):
                self.items[place], self.since[place] = self.items[place + 1], self.since[place + 1]

    def restored(self) -> None:
        require(0 <= self.count <= MOST_WAITING, "the count of new items")


class Profiles(State):
    def __init__(self, items: Axis) -> None:
        self.categories = column(items, np.int8, PROFILE, optional=True)
        self.vectors = column(items, np.int8, PROFILE, optional=True)
        self.vector_length = counter(0)  # as the catalogue gives them
        self.described = counter(0)  # 1 once any item has a profile
        self.waiting = Waiting(items)
        self.sums = fixed(np.float64, PROFILE, saved=False)

    @kernel
    def set_categories(self, item: int, categories: Array) -> None:
        """`categories` holds 1 + each one's slot, or 0. The first 64 get a coordinate each, the rest random signs."""
        self.sums[:] = squares = 0.0
        for category in categories:
            if 0 < category <= PROFILE:
                self.sums[category - 1] += math.sqrt(PROFILE)
            elif category:
                for f in range(PROFILE):
                    self.sums[f] += 2 * (scramble(category) >> f & 1) - 1
        for f in range(PROFILE):
            squares += self.sums[f] ** 2
        for f in range(PROFILE):
            if squares or self.categories[item, f]:
                self.categories[item, f] = round(self.sums[f] * UNIT / math.sqrt(squares + 1e-9))

    @kernel
    def has_any(self, item: int) -> bool:
        found = False
        for f in range(PROFILE):
            found |= self.categories[item, f] != 0 or self.vectors[item, f] != 0
        return found
