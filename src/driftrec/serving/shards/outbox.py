"""What a shard has to tell the others.

It all follows from the shard's log, so a restart makes it again, under the same numbers.
"""

import bisect
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from driftrec.answers import shard_of
from driftrec.engine.core import Observer
from driftrec.engine.dossiers import Dossiers
from driftrec.engine.examples import Drafter, Drafts, Examples
from driftrec.engine.judge import Judge
from driftrec.engine.recommender import Recommender
from driftrec.serving.changes import Arrival, Change, Entry, Erasure, Stock
from driftrec.serving.live import Tally
from driftrec.serving.replica import BATCH, Replica
from driftrec.serving.requests import MAIN, Event, Merge
from driftrec.store.vocabulary import ABSENT

FIRST = 0  # the shard that puts in order the changes which concern all: the catalogue's, merges and erasures
NO_SHADOWS = "A sharded service has no shadows or experiments, as no shard has the events of all users to teach one."
POST = 20_000  # examples that are sent at a time


class Seat(NamedTuple):
    number: int
    shards: int

    def owns(self, user: object) -> bool:
        return shard_of(str(user), self.shards) == self.number


class Letter(NamedTuple):
    """It has the numbers from `start` up to `stop`: one for each example, or one for another change."""

    start: int
    stop: int
    entry: Entry
    to: int | None
    """The one shard that it is for, if not all."""


class ShardReplica(Replica):
    """The model of a shard. `letters` and `drafts` change only within a turn of its engine."""

    def __init__(self, seat: Seat, model: Recommender, position: int, sample: float, tally: Tally | None) -> None:
        super().__init__(MAIN, model, position, sample, tally)
        self.seat, self.core, self.drafts = seat, self.engine.core, Drafts(self.engine.core, 2 * BATCH)
        self.letters: list[Letter] = []

    def after(self, number: int) -> list[Letter]:
        """The next letters, for a shard that has had so many numbers."""
        with self.engine.turn():
            self._seal()
            first = bisect.bisect(self.letters, number, key=attrgetter("stop"))
            return self.letters[first : bisect.bisect(self.letters, number + POST, key=attrgetter("start"))]

    def delivered(self, number: int) -> None:
        """Every other shard has had so many."""
        with self.engine.turn():
            del self.letters[: bisect.bisect(self.letters, number, key=attrgetter("stop"))]

    def _seal(self) -> None:
        if count := self.drafts.count:
            self.letters.append(
                Letter(self.core.told - count, self.core.told, Entry.of(0, 0, self.drafts.take()), None)
            )

    def _tell(self, change: Change, to: int | None = None) -> None:
        entry = Entry.of(0, 0, change)
        with self.engine.turn():
            self._seal()
            self.letters.append(Letter(self.core.told, self.core.told + 1, entry, to))
            self.core.told += 1

    def _observer(self, judge: Judge) -> Observer:
        if self.drafts.count > BATCH:
            with self.engine.turn():
                self._seal()
        return Drafter(judge, self.drafts)

    def change(self, change: Change, scoring: bool = False) -> None:
        if isinstance(change, Arrival):
            self._welcome(change)
        elif isinstance(change, Stock | Merge | Erasure) and self.seat.number == FIRST:
            self._tell(change)
        if type(change) is Merge and not self.seat.owns(change.target):
            self._send_off(change)
        else:
            super().change(change, scoring)

    def _send_off(self, merge: Merge) -> None:
        store = self.engine.store
        with self.engine.turn():
            user = store.users.find(str(merge.source))
            dossier = None if user == ABSENT else Dossiers.of(store, np.array([user]))
        if dossier:
            arrival = Arrival(source=merge.source, target=merge.target, dossier=dossier)
            self._tell(arrival, shard_of(str(merge.target), self.seat.shards))
            super().change(Erasure(user=merge.source))

    def _welcome(self, arrival: Arrival) -> None:
        store = self.engine.store
        with self.engine.turn():
            if store.users.find(str(arrival.target)) == ABSENT and (evicted := store.user_to_evict()) != ABSENT:
                self.core.erase_user(evicted)
            arrival.dossier.give(self.engine, [str(arrival.source)])

    def _rehearse(self, model: Recommender) -> None:
        trial = ShardReplica(Seat(FIRST, 1), model, 0, 1.0, None)
        trial._exercise()
        trial.change([Event(user="u", item="a", time=1e9)])
        trial._send_off(Merge(source="u", target="v"))
        for change in [letter.entry.change() for letter in trial.after(0)]:
            if isinstance(change, Examples | Arrival):
                trial.change(change)
