"""Runs several models through one plan, on every core or on a cluster."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import Any

from driftrec.cluster import connected
from driftrec.compiled.machine import cores
from driftrec.engine.engine import Progress
from driftrec.evaluation.contenders import Contender, Models, contenders, dimensions_of, entries
from driftrec.evaluation.farm import Farm
from driftrec.evaluation.options import Options, whole
from driftrec.evaluation.plan import Plan
from driftrec.evaluation.report import Report
from driftrec.events.catalogue import as_catalogue
from driftrec.events.log import as_events
from driftrec.events.sources import Source

STEPS = 50  # of `follow`, unless it is told how long one is


def evaluate(
    events: Source,
    models: Models = None,
    n: int | Iterable[int] = 10,
    *,
    items: Source | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Put each model through the same questions on a log, and compare the answers. `popular` is added as a baseline.

    Args:
        models: Specs, objects with `learn_one(user, item)` and `recommend(user, n)`, or functions that make such
            objects. A dict gives them names.
        n: The length of a list, or several lengths. The first is the one that decides.
        items: A catalogue, which each model is given before the first event.
        jobs: How many models run at once. By default, one for each core. The results do not depend on it.
        cluster: Run the built-in models on Ray: "local", or the address of a cluster. The results are the same.
        progress: Called with the number of events done since the last call, over all models.
        protocol: `prequential` (each event is tested, then learned), `temporal`, `leave-one-out` or `holdout`.
        warm_up: The share of events that only teach: 0.2, or 0.8 for `temporal`.
        delay: How late `prequential` learns each event: a number of events, a timedelta, or text such as "10m".
        hold_out: How many of each user's last events `leave-one-out` keeps out of training.
        folds: Of `holdout`.
        shuffle_ties: Put events that share a time in random order.
        new_users: Also score users of whom nothing is known.
        exposure: Also measure coverage, novelty and the inequality of exposure.
        seed, repeats, min_rating, event_types, event_weights: As for `Recommender`.
    """
    checked = Options.of(n=n, **options)
    with runner(jobs, cluster) as running:
        plan, field = prepare(events, models, items, checked)
        running.finish(field, _in_events(progress, plan))
    return Report(plan, field)


def follow(
    events: Source,
    models: Models = None,
    n: int | Iterable[int] = 10,
    *,
    every: int | None = None,
    items: Source | None = None,
    jobs: int | None = None,
    **options: Any,
) -> Iterator[Report]:
    """As `evaluate`, but yields the report so far after `every` so many scored events. The last one is the whole."""
    jobs, every = jobs_of(jobs), None if every is None else whole(every, "every", 1)
    plan, field = prepare(events, models, items, Options.of(n=n, **options))

    def reports() -> Iterator[Report]:
        for stop in plan.stops(every or -(-len(plan.asked) // STEPS)):
            advance(field, stop, jobs, lambda rows: None)
            yield Report(plan, field)

    return reports()


def jobs_of(jobs: int | None) -> int:
    return cores() if jobs is None else whole(jobs, "jobs", 1)


class Here:
    """Runs models on this machine's cores."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs

    def finish(self, field: Sequence[Contender], progress: Progress) -> None:
        advance(field, field[0].course.length, self.jobs, progress)


@contextlib.contextmanager
def runner(jobs: int | None, cluster: str | None) -> Iterator[Here | Farm]:
    here = Here(jobs_of(jobs))
    if cluster is None:
        yield here
    else:
        with connected(cluster) as ray:
            yield Farm(ray, jobs)


def prepare(events: Source, models: Models, items: Source | None, options: Options) -> tuple[Plan, list[Contender]]:
    named = entries(models)  # A mistyped spec is refused before a long file is read.
    plan = Plan(as_events(events, dimensions_of(named)), None if items is None else as_catalogue(items), options)
    return plan, contenders(named, plan)


def advance(field: Sequence[Contender], stop: int, jobs: int, progress: Progress) -> None:
    """Built-in models run side by side, as their kernels let go of the GIL.

    Nothing that holds it runs meanwhile, or they would seem slow: neither the compiler nor a model in Python.
    """
    built_in = [contender for contender in field if contender.spec]
    ended, reporting = threading.Event(), threading.Lock()

    def report(rows: int) -> None:
        if ended.is_set():
            raise CancelledError
        with reporting:
            progress(rows)

    for contender in built_in:
        if not contender.done:
            contender.compile()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            running = {pool.submit(contender.advance, stop, report) for contender in built_in}
            while running:  # Once Polars is loaded, Ctrl-C does not end a wait that has no timeout.
                done, running = wait(running, 0.1, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)
    for contender in field:
        contender.advance(stop, progress)


def _in_events(progress: Progress | None, plan: Plan) -> Progress:
    """Counts the rows of the scripts as events of the log, so that each model does as many as there are."""
    rows = 0

    def count(more: int) -> None:
        nonlocal rows
        before, rows = rows * len(plan.log) // plan.length, rows + more
        if progress:
            progress(rows * len(plan.log) // plan.length - before)

    return count
