"""Test, then learn: each row of a table is a question, a lesson, or first one and then the other."""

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
from driftrec.store.vocabulary import ABSENT

# What is done with a row, as bits.
LEARN = 1
ASK = 2  # Find where its item is in its user's list.
LIST = 4  # Keep that list too, which rules out stopping early.
TELL = 8  # It is in the history of the question that follows, and is never learned.
IF_FAIR = 16  # For a live stream: its rank is `UNFAIR` unless it is a known user's positive, and no repeat.
UNFAIR = -1


@dataclass(frozen=True)
class Answers:
    ranks: Array
    """For each question, from 1; or 0 if the list lacks its item."""
    errors: Array
    """Of each question's predicted rating; empty if the model predicts none."""
    lists: Array
    """A row of item numbers for each list that was kept. A short one ends in `ABSENT`."""
    seconds: float
    """That the rows took, without compiling."""


class Judge(Observer):
    """Asks for the list that `recommend(user, n)` would give. A model with dimensions of context is told the row's."""

    def __init__(self, reader: Reader, n: int, actions: Array) -> None:
        self.reader, self.n, self.actions = reader, n, actions
        self.ranks = np.zeros(np.count_nonzero(actions & ASK), np.int32)
        self.errors = np.zeros(len(self.ranks) * reader.core.spec.predicts)
        self.lists = np.full((np.count_nonzero(actions & LIST), n), ABSENT, np.int32)
        self.row = self.asked = self.listed = 0

    @kernel
    def observe(self, event: Event) -> bool:
        reader, action = self.reader, self.actions[self.row]
        if action & (ASK | TELL) and not (self.row and self.actions[self.row - 1] & TELL):
            reader.ask(event.user, math.nan, 0)
        if action & TELL:
            reader.add_later(event)
        if action & IF_FAIR and not self._is_fair(event):
            self.ranks[self.asked] = UNFAIR
            self.asked += 1
        elif action & ASK:
            self._answer(event, action & LIST != 0)
        self.row += 1
        return bool(action & LEARN)

    @kernel
    def _is_fair(self, event: Event) -> bool:
        core = self.reader.core
        if not (core.is_positive() and self.reader.query.length):
            return False
        return event.item == ABSENT or not core.store.seen.excludes(event.user, event.item, core.store.clock.now)

    @kernel
    def _answer(self, event: Event, keep: bool) -> None:
        reader, ranking = self.reader, self.reader.ranking
        reader.query.context.take(event.context.codes)
        if keep or (event.item != ABSENT and ranking.filters.is_open(event.item)):
            reader.rank(self.n, ABSENT if keep else event.item)
            ranking.target = event.item
            self.ranks[self.asked] = ranking.target_rank()
        for place in range(ranking.count if keep else 0):
            self.lists[self.listed, place] = ranking.items[place]
        if len(self.errors):
            self.errors[self.asked] = reader.predict(event.item) - reader.core.model.rating_of(event)
        self.asked += 1
        self.listed += keep


class Examination:
    """One engine's way through the rows, a stretch at a time. A stretch does not end in `TELL`.

    It is `prompt` if each row that is asked is learned at once, so that learning may reuse the work on its list.
    """

    def __init__(self, engine: Engine, n: int, prompt: bool) -> None:
        self.engine, self.n = engine, n
        scratch = engine.core.model.scratch_for_evaluation() if prompt else None
        self.reader = Reader(engine.core, engine.rules.repeats, scratch)

    def compile(self) -> None:
        nothing = Batch({"user": [], "item": []}, np.zeros(0, np.int32), self.engine.dimensions)
        self.engine.core.learn_batch(nothing, 0, Judge(self.reader, self.n, np.zeros(0, np.uint8)))

    def sit(self, table: pl.DataFrame, actions: Array, progress: Progress | None = None) -> Answers:
        judge = Judge(self.reader, self.n, actions)
        with self.engine.writing:
            began, compiling = time.perf_counter(), seconds_compiling()
            self.engine.learn_table(table, progress, judge)
            seconds = time.perf_counter() - began - (seconds_compiling() - compiling)
        return Answers(judge.ranks, judge.errors, judge.lists, seconds)
