"""Searches a model's settings on the early part of a stream, and tests the winner on the rest."""

import contextlib
import datetime
import math
import numbers
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from driftrec.errors import SettingError, quoted
from driftrec.evaluation.contenders import Contender, contenders, entries
from driftrec.evaluation.farm import Farm
from driftrec.evaluation.metrics import LABELS, metric_of
from driftrec.evaluation.options import Options, duration, share_of, whole
from driftrec.evaluation.plan import Plan
from driftrec.evaluation.report import Report
from driftrec.evaluation.results import Marker, Record
from driftrec.evaluation.running import Here, runner
from driftrec.evaluation.significance import Comparison
from driftrec.evaluation.space import Space
from driftrec.evaluation.wording import margin
from driftrec.events.catalogue import as_catalogue
from driftrec.events.log import as_events
from driftrec.events.sources import Source
from driftrec.events.spool import rows_where
from driftrec.models import DEFAULT, Spec, parse_spec

if TYPE_CHECKING:
    from driftrec.evaluation.trials import Trials

BUDGET = 60.0  # seconds, if there is no other limit
TRIAL_WARM_UP = 0.5  # Settings that suit a model's first events may not suit the rest, so those are not scored.
ROUND = 8  # trials that are proposed together, so that up to so many cores give the same search


class _OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Tuning:
    spec: str
    """To paste: the best on the early part or, if that is clearly worse on the rest, the spec that was given."""
    metric: str
    trials: pl.DataFrame
    """Each one's `spec`, and its `value` on the early part."""
    report: Report
    """Of the best, the spec that was given and `popular`, on the rest."""
    gain: Comparison | None
    """There, over the spec that was given. None if nothing beat that."""

    def verdict(self) -> str:
        label = f"{LABELS.get(self.metric, self.metric)}@{self.report.n}"
        count, share = len(self.trials), self.report.plan.options.warm_up
        tried = f"{count:,} trial{'s' * (count > 1)} on the first {share:.0%} of the events"
        if self.gain is None:
            return f"In {tried}, nothing beat the settings that it began with."
        found = f"After {tried}, the best was tested on the rest. Its {label} there is"
        if not self.gain.different:
            return f"{found} not clearly different from before: {margin(self.gain)}."
        if self.gain.difference < 0:
            return f"{found} worse than before: {margin(self.gain)}. Keep the settings that you had."
        return f"{found} better than before: {margin(self.gain)}."

    def to_dict(self) -> dict[str, Any]:
        """What `driftrec tune --json` prints."""
        return {
            "spec": self.spec,
            "metric": self.metric,
            "verdict": self.verdict(),
            "gain": self.gain and asdict(self.gain),
            "trials": self.trials.to_dicts(),
            "report": self.report.to_dict(),
        }


def tune(
    events: Source,
    model: str | Spec = DEFAULT,
    n: int = 10,
    *,
    metric: str = "recall",
    share: float = 0.5,
    search: Mapping[str, Any] | None = None,
    budget: float | str | datetime.timedelta | None = None,
    trials: int | None = None,
    study: str | os.PathLike[str] | None = None,
    items: Source | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    on_trial: Callable[[int, str, float], object] | None = None,
    **options: Any,
) -> Tuning:
    """Search the settings that `model` leaves open, prequentially. Other keywords are those of `evaluate`.

    Args:
        share: Of the events, those that the search may see.
        search: The settings to search, each with a range `(low, high)` or a list of choices. By default, all that
            usually matter.
        budget: Seconds to search for, or text such as "10m". It is 60 if there is no limit on `trials` either.
        trials: Stop once there are so many, those of earlier runs included.
        study: A file that keeps the trials. If it has some, the search goes on from them.
        on_trial: Called with each trial's number, spec and value.
    """
    from driftrec.evaluation.trials import opened

    for name in options.keys() & {"protocol", "warm_up"}:
        raise SettingError(f"Tuning has no {name}: it is prequential, and share says where the search ends.")
    space, metric = Space(model, search), metric_of(metric)
    most = math.inf if trials is None else whole(trials, "trials", 1)
    seconds = _seconds(budget) if budget is not None else BUDGET if trials is None else math.inf
    if not share_of(share, "share"):
        raise SettingError("share must be above 0, or the search would have no events.")
    late_options = Options.of(n=n, warm_up=share, **options)
    log, catalogue = as_events(events, space.dimensions()), None if items is None else as_catalogue(items)
    late = Plan(log, catalogue, late_options)
    early_log = late.log[: int(rows_where(late.facts.positive)[late.taught])]
    early = Plan(early_log, catalogue, Options.of(n=n, warm_up=TRIAL_WARM_UP, **options | {"exposure": False}))
    terms = {
        "events": early.fingerprint,
        "model": space.spec({}),
        "metric": metric,
        "catalogue": str(len(catalogue or ())),
    }
    terms |= {"space": str(space.values), "options": str(early.options.keywords())}
    with runner(jobs, cluster) as running:
        with opened(study, space, early.options.seed, terms) as tried:
            _Search(tried, early, metric, running, on_trial).run(most, seconds)
            table = pl.DataFrame(tried.results(), ["spec", "value"], orient="row")
        best, given = table["spec"][int(np.argmax(table["value"]))], space.spec({})
        specs = [given] if parse_spec(best) == space.base else [best, given]
        field = contenders(entries(specs), late)
        running.finish(field, lambda rows: None)
    report = Report(late, field)
    gain = report.compare(field[0].name, field[1].name, metric) if len(specs) > 1 else None
    lost = gain is not None and gain.different and gain.difference < 0
    return Tuning(given if lost else specs[0], metric, table, report, gain)


def _seconds(budget: Any) -> float:
    span = (duration(budget) or duration(f"{budget}s")) if isinstance(budget, str) else budget
    span = span.total_seconds() if isinstance(span, datetime.timedelta) else span
    if not (isinstance(span, numbers.Real) and float(span) > 0):
        raise SettingError(f"budget must be a number of seconds, or a span such as 90s or 10m, not {quoted(budget)}.")
    return float(span)


class _Search:
    def __init__(
        self,
        tried: "Trials",
        plan: Plan,
        metric: str,
        running: Here | Farm,
        on_trial: Callable[[int, str, float], object] | None,
    ) -> None:
        self.tried, self.plan, self.metric, self.running, self.on_trial = tried, plan, metric, running, on_trial
        self.marker = Marker(plan, len(plan.asked))

    def run(self, most: float, seconds: float) -> None:
        """The time starts once the model is compiled. One trial is finished however long it takes."""
        self._contenders([{}])[0].compile()
        self.deadline = time.monotonic() + seconds
        while not self.tried.finished or (len(self.tried.finished) < most and time.monotonic() < self.deadline):
            self._round(int(min(max(ROUND, self.running.jobs), most - len(self.tried.finished))))

    def _contenders(self, points: list[dict[str, Any]]) -> list[Contender]:
        return contenders([(None, self.tried.space.spec(point)) for point in points], self.plan)

    def _round(self, count: int) -> None:
        points = self.tried.propose(count)
        field = self._contenders(points)

        def check_time(rows: int) -> None:
            if time.monotonic() > self.deadline and (self.tried.finished or field[0].done == self.plan.length):
                raise _OutOfTimeError

        try:
            with contextlib.suppress(_OutOfTimeError):
                self.running.finish(field, check_time)
        finally:  # What was finished is kept, even after Ctrl-C.
            for point, contender in zip(points, field, strict=True):
                if contender.done == self.plan.length:
                    value = self.marker.mean(Record(contender), self.metric)
                    self.tried.add(point, value)
                    if self.on_trial:
                        self.on_trial(len(self.tried.finished), self.tried.space.spec(point), value)
