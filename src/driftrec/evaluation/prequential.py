"""The prequential protocol, for several models on one log."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from driftrec.engine import stock
from driftrec.engine.choice import choose_dimensions
from driftrec.engine.engine import Engine, Progress
from driftrec.engine.judge import NEW_ITEM, NEW_USER, NOT_POSITIVE, REPEAT, WARM_UP, judged
from driftrec.engine.listing import count_of
from driftrec.engine.recommender import seed_of
from driftrec.errors import InputError, SettingError, quoted
from driftrec.evaluation.report import UNSCORED, Report, Result
from driftrec.events.catalogue import as_catalogue
from driftrec.events.log import as_events
from driftrec.events.rules import Rules, positives
from driftrec.events.sources import Source
from driftrec.models import DEFAULT, Popular, Spec, parse_spec

DEFAULT_MODELS = tuple(dict.fromkeys([DEFAULT, "markov", "isgd", "trending"]))

_REASONS = {"warm_up": WARM_UP, "new_user": NEW_USER, "repeat": REPEAT}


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
    dimensions = dimensions_of(models)  # A mistyped spec is refused before a long file is read.
    log = as_events(events, dimensions)
    tally = rules.require_positives(log.table)
    teaching = int(warm_up * positives(tally))
    catalogue = None if items is None else as_catalogue(items)
    stock.require_attributes(dimensions, catalogue)
    rows = catalogue and stock.Rows(catalogue)
    specs = specs_for(models, start=max(teaching, 1), choose_after=max(teaching, 1))
    engines = [Engine(spec, rules, seed_of(seed), choose_dimensions) for spec in specs]
    for engine in engines:
        engine.check_table(log.table)
    results = []
    while engines:
        engine = engines.pop(0)  # Each model's memory is freed before the next one runs.
        if rows:
            rows.upsert(engine, 0, len(rows))
        run = judged(engine, log.table, count_of(n, "n"), teaching, progress)
        counts = np.bincount(run.outcomes - NOT_POSITIVE, minlength=1 - NOT_POSITIVE)
        unscored = {reason: int(counts[code - NOT_POSITIVE]) for reason, code in _REASONS.items()}
        scored = int(counts[NEW_ITEM - NOT_POSITIVE :].sum())
        if not scored:
            reasons = ", ".join(f"{count:,} {UNSCORED[reason]}" for reason, count in unscored.items() if count)
            raise InputError(f"No event could be scored ({reasons}). It takes users with several events each.")
        errors = run.errors[run.outcomes >= NEW_ITEM] if len(run.errors) else None
        hits, context = counts[1 - NOT_POSITIVE :], engine.dimensions_used() if engine.dimensions else None
        results.append(Result.of(str(engine.spec), hits, scored, len(log) / run.seconds, errors, context))
    new_items = int(counts[NEW_ITEM - NOT_POSITIVE])
    return Report(positives(tally), scored, unscored, new_items, int(n), repeats, tally, log.skipped, results)


def specs_for(models: Iterable[str | Spec] | str | Spec | None, **implied: Any) -> list[Spec]:
    """The models that an evaluation runs, in order."""
    if models is None or not isinstance(models, Iterable) or isinstance(models, str):
        models = DEFAULT_MODELS if models is None else [models]
    specs = [parse_spec(model, **implied) for model in models]
    return specs if Popular() in specs else [*specs, Popular()]


def dimensions_of(models: Iterable[str | Spec] | str | Spec | None) -> list[str]:
    """The dimensions of context that any of them uses."""
    return [name for spec in specs_for(models) for name in spec.dimensions]
