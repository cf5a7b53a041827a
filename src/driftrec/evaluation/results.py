"""What a model answered, and what that comes to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.evaluation.contenders import Contender
from driftrec.evaluation.metrics import ACCURACY, EXPOSURE, Marking, exposure
from driftrec.evaluation.plan import Plan
from driftrec.evaluation.significance import PERIODS, Bootstrap, Comparison, compare
from driftrec.models.parts.drift import DriftDetector

# The first count of each group.
GROUPS = {"history": (0, 1, 2, 5, 20, 100), "popularity": (0, 1, 10, 100, 1000)}


@dataclass(frozen=True)
class Alarm:
    """A model's running recall fell."""

    event: int
    """How many events of the log there had been when that was noticed."""
    time: float | None
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """One model's figures, for lists of the first length that was asked for."""

    model: str
    recall: float
    precision: float
    f1: float
    mrr: float
    ndcg: float
    coverage: float | None = None
    novelty: float | None = None
    gini: float | None = None
    rmse: float | None
    """Of the predicted ratings, for a model that has them."""
    mae: float | None
    events_per_second: float
    intervals: dict[str, list[float]]
    """Of each metric of accuracy, at 95%."""
    against_best: Comparison | None
    """In recall. None for the best itself."""
    cutoffs: list[dict[str, float]]
    """The metrics for each length of list, `n`."""
    alarms: list[Alarm]
    context: list[str] | None
    """The dimensions that it was using at the end, if it was offered any."""
    status: dict[str, Any]
    """How many `fits` a batch model made; the last `weights` of an ensemble."""


class Record:
    """A contender's answers up to now."""

    def __init__(self, contender: Contender) -> None:
        self.name, self.spec, self.done = contender.name, contender.spec, contender.done
        self.context, self.status = contender.context, contender.status
        self.answers, self.numbers = list(contender.answers), contender.numbers

    @cached_property
    def ranks(self) -> Array:
        return np.concatenate([part.ranks for part in self.answers])

    @cached_property
    def lists(self) -> Array:
        return np.concatenate([part.lists for part in self.answers])

    @cached_property
    def items(self) -> pl.Series:
        """The id of each number in `lists`."""
        return pl.Series("item", list(self.numbers), pl.String)

    def hits(self, n: int) -> Array:
        return (self.ranks > 0) & (self.ranks <= n)


class Marker:
    """Marks records that hold the first `scored` questions of a plan."""

    def __init__(self, plan: Plan, scored: int) -> None:
        self.plan, self.scored, self.options = plan, scored, plan.options
        self.rows = plan.asked[:scored]
        self.marking = Marking(plan.lists[:scored])

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.plan.facts.users[self.rows], self.marking.weights, self.options.seed)

    def recall(self, record: Record) -> float:
        return float(self.marking.credits(record.ranks, self.options.n, "recall").sum())

    def compare(self, record: Record, other: Record, metric: str, n: int) -> Comparison:
        clusterings = [self.plan.facts.users[self.rows], self.plan.facts.items[self.rows]]
        if self.options.over_time:
            clusterings.append(np.arange(self.scored) * PERIODS // self.scored)
        gains = self.marking.credits(record.ranks, n, metric) - self.marking.credits(other.ranks, n, metric)
        return compare(gains, self.marking.weights, clusterings)

    def result(self, record: Record, against_best: Comparison | None) -> Result:
        plan, n = self.plan, self.options.n
        cutoffs = self._measures(record, self.marking, np.arange(self.scored))
        errors = np.concatenate([part.errors for part in record.answers])
        errors = errors[~np.isnan(errors)]  # A model that holds no rating yet predicts none.
        events = len(plan.table) * len(plan.scripts) * record.done / plan.length
        return Result(
            model=record.name,
            **{name: value for name, value in cutoffs[0].items() if name in ACCURACY + EXPOSURE},
            rmse=float(np.mean(errors**2) ** 0.5) if len(errors) else None,
            mae=float(np.abs(errors).mean()) if len(errors) else None,
            events_per_second=events / sum(part.seconds for part in record.answers),
            intervals={
                metric: list(self.bootstrap.interval(self.marking.credits(record.ranks, n, metric)))
                for metric in ACCURACY
            },
            against_best=against_best,
            cutoffs=cutoffs,
            alarms=self._alarms(record) if self.options.over_time else [],
            context=record.context,
            status=record.status,
        )

    def splits(self, records: list[Record]) -> list[dict[str, Any]]:
        """In `holdout`, a group of items counts only its own hidden items as relevant."""
        rows = []
        for by, firsts in GROUPS.items():
            groups = np.searchsorted(firsts, self.plan.questions[by].to_numpy()[: self.scored], "right") - 1
            for group in np.flatnonzero(np.bincount(groups)).tolist():
                chosen = np.flatnonzero(groups == group)
                about = {"by": by, "group": _span(firsts, group), "scored": len(chosen)}
                marking = Marking(self.plan.lists[chosen])
                for record in records:
                    rows += [about | {"model": record.name} | row for row in self._measures(record, marking, chosen)]
        return rows

    def _measures(self, record: Record, marking: Marking, chosen: Array) -> list[dict[str, float]]:
        rows = [{"n": n} | marking.accuracy(record.ranks[chosen], n) for n in self.options.cutoffs]
        if self.options.exposure:
            lists, surprises = record.lists[chosen[marking.firsts]], self.plan.surprises
            unheard_of = np.log2(self.plan.user_count)
            surprise = record.items.replace_strict(
                surprises["item"], surprises["bits"], default=unheard_of, return_dtype=pl.Float64
            ).to_numpy()
            for row, n in zip(rows, self.options.cutoffs, strict=True):
                row |= exposure(lists[:, :n], surprise, len(surprises))
        return rows

    def _alarms(self, record: Record) -> list[Alarm]:
        times = self.plan.facts.times
        return [
            Alarm(int(self.rows[at]) + 1, None if times is None else float(times[self.rows[at]]), before, after)
            for at, before, after in DriftDetector().alarms(record.hits(self.options.n))
        ]


def _span(firsts: tuple[int, ...], group: int) -> str:
    if group + 1 == len(firsts):
        return f"{firsts[group]:,}+"
    first, last = firsts[group], firsts[group + 1] - 1
    return f"{first}" if first == last else f"{first} to {last}"
