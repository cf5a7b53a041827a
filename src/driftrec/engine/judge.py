"""Test, then learn: each event of a batch is first a question, and then a lesson."""

import math
import time
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftrec.compiled import Array, kernel
from driftrec.compiled.kernels import seconds_compiling
from driftrec.engine.batch import Batch
from driftrec.engine.core import Observer
from driftrec.engine.engine import Engine, Progress
from driftrec.engine.reader import Reader
from driftrec.store import Event
from driftrec.store.items import SHOWN
from driftrec.store.vocabulary import ABSENT

# An event's outcome is its item's rank from 1, or one of these.
MISS, NEW_ITEM = 0, -1
WARM_UP, NEW_USER, REPEAT, NOT_POSITIVE = -2, -3, -4, -5


class Judge(Observer):
    """Asks for the list that `recommend(user, n)` would give, and notes where the event's item is in it.

    A model with dimensions of context is told the event's. If `errors` has room, the rating is predicted too.
    """

    def __init__(self, reader: Reader, n: int, warm_up: int, outcomes: Array, errors: Array) -> None:
        self.reader, self.n, self.warm_up, self.outcomes, self.errors = reader, n, warm_up, outcomes, errors

    @kernel
    def observe(self, event: Event, positive: bool, index: int) -> None:
        outcome = self.outcomes[index] = self._outcome(event) if positive else NOT_POSITIVE
        if len(self.errors) and outcome >= NEW_ITEM:
            self.errors[index] = self.reader.predict(event.item) - self.reader.core.model.rating_of(event)

    @kernel
    def _outcome(self, event: Event) -> int:
        reader, store = self.reader, self.reader.core.store
        if store.events < self.warm_up:
            return WARM_UP
        if event.user == ABSENT or store.histories.lengths[event.user] == 0:
            return NEW_USER
        if event.item != ABSENT and store.seen.excludes(event.user, event.item, store.clock.now):
            return REPEAT
        reader.ask(event.user, math.nan, 0)
        reader.query.context.take(event.context.codes)
        if event.item == ABSENT:
            return NEW_ITEM
        if store.items.status[event.item] != SHOWN:
            return MISS
        reader.rank(self.n, event.item)
        return reader.ranking.target_rank()


@dataclass(frozen=True)
class Run:
    outcomes: Array
    errors: Array
    """Of each scored event's predicted rating; empty if the model predicts none."""
    seconds: float
    """That the stream took, once the kernels were compiled."""


def judged(engine: Engine, table: pl.DataFrame, n: int, warm_up: int, progress: Progress | None = None) -> Run:
    outcomes, errors = np.zeros(len(table), np.int32), np.zeros(len(table) * engine.spec.predicts)
    reader = Reader(engine.core, engine.rules.repeats, engine.core.model.scratch_for_evaluation())

    def judge(start: int, stop: int) -> Judge:
        return Judge(reader, n, warm_up, outcomes[start:stop], errors[start:stop])

    engine.core.learn_batch(Batch(table[:0], outcomes[:0], engine.dimensions), 0, judge(0, 0))
    with engine.writing:
        engine.kind(None)
        began, compiling = time.perf_counter(), seconds_compiling()
        engine.learn_table(table, progress, judge)
    return Run(outcomes, errors, time.perf_counter() - began - (seconds_compiling() - compiling))
