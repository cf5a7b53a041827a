"""A model that follows the log."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import astuple

from driftrec.answers import ModelStats
from driftrec.engine import model_file
from driftrec.engine.batch import Batch
from driftrec.engine.core import Observer
from driftrec.engine.engine import Engine
from driftrec.engine.examples import Examples
from driftrec.engine.judge import ASK, IF_FAIR, LEARN, UNFAIR, Judge
from driftrec.engine.reader import Reader
from driftrec.engine.recommender import Recommender
from driftrec.events.dimensions import log_columns
from driftrec.events.log import FIELDS
from driftrec.serving.changes import Change, Erasure, Stock, Stretch, size_of
from driftrec.serving.config import Setup
from driftrec.serving.live import LIST, LiveScore, Tally
from driftrec.serving.requests import Event, Merge

log = logging.getLogger("driftrec")

# Seconds of learning, after which the event loop serves whatever is waiting: while lists are being asked for, and else.
SLICE, LONG_SLICE = 0.0003, 0.0015
QUIET = 0.05  # seconds without a read
BATCH = 500  # events that are converted at a time
LOTS = 1 << 32  # A user's lot is the middle bits of a hash of their id, and those with low ones are sampled.
TESTED = LEARN | ASK | IF_FAIR

Result = TypeVar("Result")


def _batch_of(events: list[Event], engine: Engine) -> Batch:
    given = dict(zip(Event.__struct_fields__, zip(*map(astuple, events), strict=True), strict=True))
    columns: dict[str, Any] = {name: given[name] for name in FIELDS if given[name].count(None) < len(events)}
    for name in set(log_columns(engine.dimensions)).difference(FIELDS):
        columns[name] = [context and context.get(name) for context in given["context"]]
    with engine.turn():
        kinds = {name: engine.kind(name) for name in dict.fromkeys(given["event"])}
    return Batch(columns, np.fromiter(map(kinds.get, given["event"]), np.int32, len(events)), engine.dimensions)


class Replica:
    """Holds the log up to `position`. Whoever changes or saves it holds `lock`, and is never cancelled meanwhile.

    A model that serves learns on the event loop, in slices, so that no request waits for a lock or for the GIL.
    One that can stall for a batch fit is `slow`, and is only ever used from other threads.
    """

    def __init__(self, name: str, model: Recommender, position: int, sample: float, tally: Tally | None = None) -> None:
        self.name, self.model, self.position, self.engine = name, model, position, model._engine
        model._item_ids.kind = "text"
        self.lock = asyncio.Lock()
        self.slow = model.model.first_fit is not None or model.model.chooses
        self.sampled_below = int(sample * LOTS)
        self.reader = Reader(self.engine.core, model.rules.repeats, self.engine.core.model.scratch_for_evaluation())
        self.score = LiveScore(tally)
        self.caught_up = False  # whether it has reached the end of the log since it was made
        self.broken = False  # by a change that failed halfway, so that it must not be saved
        self.unsaved = 0  # events and other changes
        self.saved_at = time.time()
        self.saving_took = 0.0  # seconds, for which it could not learn
        self.read_at = 0.0

    async def read(self, question: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
        self.read_at = time.monotonic()
        if self.slow:
            return await asyncio.to_thread(question, *arguments, **keywords)
        return question(*arguments, **keywords)

    async def apply(self, stretch: Stretch, on_loop: bool) -> None:
        """It is skipped unless it begins where the model stands."""
        async with self.lock:
            if stretch.after != self.position or self.broken:
                return
            scoring, self.broken = stretch.after >= self.score.tally.position, True
            for change in stretch.changes:
                if isinstance(change, list | Examples) and on_loop and not self.slow:
                    for _ in self._learning(change, scoring):
                        await asyncio.sleep(0)
                else:
                    await asyncio.to_thread(self.change, change, scoring)
                self.unsaved += size_of(change)
            self.position, self.broken = stretch.through, False
            self.score.tally.position = max(self.score.tally.position, self.position)

    def change(self, change: Change, scoring: bool = False) -> None:
        match change:
            case Stock():
                if change.deleted:  # Even an item that this model never met must stay out.
                    self.model.set_items({"item": change.deleted})
                for item in change.deleted:
                    self.model.delete_item(item)
                for catalogue in change.catalogues():
                    self.model.set_items(catalogue)
            case Merge():
                self.model.merge_users(change.source, change.target)
            case Erasure():
                self.model.delete_user(change.user)
                self.reader.query.wipe()
            case _:
                for _ in self._learning(change, scoring):
                    pass

    def _slice(self) -> float:
        return SLICE if time.monotonic() - self.read_at < QUIET else LONG_SLICE

    def _observer(self, judge: Judge) -> Observer:
        """For a batch that is about to be learned."""
        return judge

    def _learning(self, events: list[Event] | Examples, scoring: bool) -> Iterator[object]:
        engine, sampled_below = self.engine, self.sampled_below * scoring
        if isinstance(events, Examples):
            yield from events.learning(engine, self._slice())
            return
        if engine.spec.needs_ratings:  # A shadow may need what the serving model does not.
            events = [event for event in events if not event.lacks_rating(engine.rules)]
        for start in range(0, len(events), BATCH):
            batch = _batch_of(events[start : start + BATCH], engine)
            lots = batch.users.codes() >> 16 & LOTS - 1
            judge = Judge(self.reader, LIST, np.where(lots < sampled_below, TESTED, LEARN).astype(np.uint8))
            yield None
            yield from engine.learning(batch, self._observer(judge), self._slice())
            if len(ranks := judge.ranks[judge.ranks != UNFAIR]):
                for alarm in self.score.add(ranks > 0, min(float(batch.times[-1]), time.time())):
                    log.warning("Drift: the recall of %s fell from %.3f to %.3f.", self.name, alarm.before, alarm.after)

    def dump(self, path: Path) -> None:
        model_file.dump(self.engine, self.model._item_ids, path)

    def warm_up(self) -> None:
        """Compile whatever a request may need, on a model of its kind that is then thrown away."""
        self._rehearse(Setup.of(self.model).new_model(self.engine.spec.starting_at(2)))

    def _rehearse(self, model: Recommender) -> None:
        Replica(self.name, model, 0, 1.0)._exercise()

    def _exercise(self) -> None:
        self.change(Stock([{"item": "a", "category": ["c"], "title": "t"}], ["z"]))
        self.change([Event(user=user, item=item, time=1e9, rating=1e9) for user in "uvw" for item in "ab"], True)
        self.model.recommend("u", exclude="a", categories="c")
        self.model.recommend(history="a", context=dict.fromkeys(self.engine.dimensions, "x"))
        with contextlib.suppress(ValueError):  # The rules may have let none of this in.
            self.model.explain("u", "a")
        self.change(Merge(source="u", target="v"))
        self.change(Merge(source="v", target="x"))
        self.change(Erasure(user="x"))
        self.score.add(np.zeros(1, np.bool_), 0.0)

    def stats(self, head: int) -> ModelStats:
        """It takes no lock, so it does not wait for a fit."""
        tally, store = self.score.tally, self.engine.store
        return ModelStats(
            name=self.name,
            model=str(self.engine.spec),
            events=store.events,
            users=len(store.users),
            items=store.items.rows.size,
            entries_behind=max(head - self.position, 0),
            scored=tally.scored,
            recall=tally.hits / tally.scored if tally.scored else None,
            recent_recall=tally.recent.count(1) / len(tally.recent) if tally.recent else None,
            alarm_count=tally.alarm_count,
            alarms=tally.alarms,
            curve=tally.curve,
        )
