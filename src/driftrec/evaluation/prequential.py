"""Test, then learn: each event is first a question, and then a lesson."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from driftrec.compiled import Array, kernel
from driftrec.engine import stock
from driftrec.engine.batch import Batch
from driftrec.engine.core import Observer
from driftrec.engine.engine import Engine, Progress
from driftrec.engine.listing import count_of
from driftrec.engine.reader import Reader
from driftrec.engine.recommender import seed_of
from driftrec.errors import InputError, SettingError, quoted
from driftrec.evaluation.report import UNSCORED, Report, Result
from driftrec.events.catalogue import as_catalogue
from driftrec.events.log import Events, as_events
from driftrec.events.rules import Rules, positives
from driftrec.events.sources import Source
from driftrec.models import DEFAULT, Popular, Spec, parse_spec
from driftrec.store import Event
from driftrec.store.vocabulary import ABSENT

DEFAULT_MODELS = tuple(dict.fromkeys([DEFAULT, "markov", "isgd", "trending"]))

# An event's outcome is its item's rank from 1, or one of these.
MISS, NEW_ITEM = 0, -1
WARM_UP, NEW_USER, REPEAT, NOT_POSITIVE = -2, -3, -4, -5
_REASONS = {"warm_up": WARM_UP, "new_user": NEW_USER, "repeat": REPEAT}


class Judge(Observer):
    """Asks for the list that `recommend(user, n)` would give, and notes where the event's item is in it."""

    def __init__(self, reader: Reader, n: int, warm_up: int, outcomes: Array) -> None:
        self.reader, self.n, self.warm_up, self.outcomes = reader, n, warm_up, outcomes

    @kernel
    def observe(self, event: Event, positive: bool, index: int) -> None:
        self.outcomes[index] = self._outcome(event) if positive else NOT_POSITIVE

    @kernel
    def _outcome(self, event: Event) -> int:
        reader, store = self.reader, self.reader.core.store
        if store.events < self.warm_up:
            return WARM_UP
        if event.user == ABSENT or store.histories.lengths[event.user] == 0:
            return NEW_USER
        if event.item == ABSENT:
            return NEW_ITEM
        if store.seen.excludes(event.user, event.item, store.clock.now):
            return REPEAT
        reader.ask(event.user, math.nan, 0)
        reader.rank(self.n, event.item)
        return reader.ranking.target_rank()


def evaluate(
    events: Source,
    models: Iterable[str | Spec] | str | Spec | None = None,
    n: int = 10,
    *,
    warm_up: float = 0.2,
    seed: int = 0,
    repeats: bool = False,
    min_rating: float | None = None,
    event_types: Iterable[str] | None = None,
    event_weights: Mapping[str, float] | None = None,
    items: Source | None = None,
    progress: Progress | None = None,
) -> Report:
    """Run each model over the stream, scoring its list for each event before it learns that event.

    The first `warm_up` share of the positives only teach. `popular` is added as a baseline. Each model is given
    the catalogue `items`, if there is one, before the first event. The other options
    are those of `Recommender`.
    """
    rules = Rules.of(repeats=repeats, min_rating=min_rating, event_types=event_types, event_weights=event_weights)
    if count_of(n, "n") < 1:
        raise SettingError("n must be 1 or more.")
    if not (isinstance(warm_up, int | float) and 0 <= warm_up < 1):
        raise SettingError(f"warm_up must be a share from 0 to below 1, not {quoted(warm_up)}.")
    models = list(models) if isinstance(models, Iterator) else models
    specs_for(models)  # A mistyped spec is refused before a long file is read.
    log = as_events(events)
    tally = rules.require_positives(log.table)
    teaching = int(warm_up * positives(tally))
    catalogue = None if items is None else stock.Rows(as_catalogue(items))
    results = []
    for spec in specs_for(models, start=max(teaching, 1)):
        engine = Engine(spec, rules, seed_of(seed))
        if catalogue:
            catalogue.upsert(engine, 0, len(catalogue))
        outcomes, took = _run(engine, log, count_of(n, "n"), teaching, progress)
        counts = np.bincount(outcomes - NOT_POSITIVE, minlength=1 - NOT_POSITIVE)
        unscored = {reason: int(counts[code - NOT_POSITIVE]) for reason, code in _REASONS.items()}
        scored = int(counts[NEW_ITEM - NOT_POSITIVE :].sum())
        if not scored:
            reasons = ", ".join(f"{count:,} {UNSCORED[reason]}" for reason, count in unscored.items() if count)
            raise InputError(f"No event could be scored ({reasons}). It takes users with several events each.")
        results.append(Result.of(str(spec), counts[1 - NOT_POSITIVE :], scored, len(log) / took))
    new_items = int(counts[NEW_ITEM - NOT_POSITIVE])
    return Report(positives(tally), scored, unscored, new_items, int(n), repeats, tally, log.skipped, results)


def specs_for(models: Iterable[str | Spec] | str | Spec | None, **implied: Any) -> list[Spec]:
    """The models that an evaluation runs, in order."""
    if models is None or not isinstance(models, Iterable) or isinstance(models, str):
        models = DEFAULT_MODELS if models is None else [models]
    specs = [parse_spec(model, **implied) for model in models]
    return specs if Popular() in specs else [*specs, Popular()]


def _run(engine: Engine, log: Events, n: int, warm_up: int, progress: Progress | None) -> tuple[Array, float]:
    """Each event's outcome, and the seconds that the stream took once the kernels were compiled."""
    outcomes = np.zeros(len(log), np.int32)
    reader = Reader(engine.core, engine.rules.repeats, engine.core.model.scratch_for_evaluation())

    def judge(start: int, stop: int) -> Judge:
        return Judge(reader, n, warm_up, outcomes[start:stop])

    engine.core.learn_batch(Batch(log.table[:0], outcomes[:0]), 0, judge(0, 0))
    with engine.writing:
        engine.kind(None)
        began = time.perf_counter()
        engine.learn_table(log.table, progress, judge)
    return outcomes, time.perf_counter() - began
