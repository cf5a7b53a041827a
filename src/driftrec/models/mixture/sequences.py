"""A log as the fit reads it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from driftrec.compiled import Array
from driftrec.models.parts.nearest import MOST_VECTORS


@dataclass(frozen=True, eq=False)
class Sequences:
    """Events user by user, each user's in order. Items are numbers below `size`."""

    users: Array
    items: Array
    places: Array  # in the order of time, over all users
    size: int

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, events: Array | slice) -> "Sequences":
        return Sequences(self.users[events], self.items[events], self.places[events], self.size)

    @cached_property
    def firsts(self) -> Array:
        """Whether each event is its user's first on its item. Only those count, so that nobody counts twice."""
        firsts = np.zeros(len(self), np.bool_)
        firsts[np.unique(self.users.astype(np.int64) * self.size + self.items, return_index=True)[1]] = True
        return firsts

    @cached_property
    def audiences(self) -> Array:
        """Each item's distinct users."""
        return np.bincount(self.items[self.firsts], minlength=self.size)

    @cached_property
    def ages(self) -> Array:
        """From 0 for the newest event to 1 for the oldest."""
        newest = self.places.max(initial=0)
        return np.asarray((newest - self.places) / max(newest - self.places.min(initial=newest), 1))

    def shared_by(self, min_users: int) -> "Sequences":
        """The events of items that have so many users, and are among the `MOST_VECTORS` that have most."""
        kept = self.audiences >= min_users
        kept[np.argsort(-self.audiences, kind="stable")[MOST_VECTORS:]] = False
        return self[kept[self.items]]

    def split(self, newest: int) -> tuple["Sequences", "Sequences"]:
        """All but so many of the newest events, and those."""
        late = np.zeros(len(self), np.bool_)
        late[np.argsort(self.places)[max(len(self) - newest, 0) :]] = True
        return self[~late], self[late]

    def moves(self, repeats: bool) -> Array:
        """Whether a visitor's list could have held each event's item, given the event before it."""
        moves = np.zeros(len(self), np.bool_)
        moves[1:] = (self.users[1:] == self.users[:-1]) & (self.items[1:] != self.items[:-1])
        return moves if repeats else moves & self.firsts
