"""What a model answered, and what that comes to."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.evaluation.contenders import Contender
from driftrec.evaluation.metrics import ACCURACY, EXPOSURE, Marking, exposure, hits_of
from driftrec.evaluation.plan import Plan
from driftrec.evaluation.significance import PERIODS, Bootstrap, Comparison, compare
from driftrec.events.spool import spans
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
        found = contender.findings
        self.context, self.status, self.answers, self.numbers = (
            found.context,
            found.status,
            list(found.answers),
            found.numbers,
        )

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
        return hits_of(self.ranks, n)


class Marker:
    """Marks records that hold the first `scored` questions of a plan, a block of whole lists at a time."""

    def __init__(self, plan: Plan, scored: int) -> None:
        self.plan, self.scored, self.options = plan, scored, plan.options
        self.rows, lists = plan.asked[:scored], plan.lists[:scored]
        firsts = np.unique(np.searchsorted(lists, lists[[span.start for span in spans(scored)]])).tolist()
        self.spans = [slice(*ends) for ends in itertools.pairwise([*firsts, scored])]
        self._block = lru_cache(maxsize=1)(partial(_block, plan))

    def blocks(self) -> Iterator[tuple[slice, Marking, Array]]:
        """The questions of each, their marking and their users."""
        return ((span, *self._block(span.start, span.stop)) for span in self.spans)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        present = np.zeros(self.plan.facts.user_count, np.bool_)
        for _, _, users in self.blocks():
            present[users] = True
        return Bootstrap(present, self.options.seed)

    @cached_property
    def _weights(self) -> Array:
        return self.bootstrap.sums((users, marking.weights) for _, marking, users in self.blocks())

    def mean(self, record: Record, metric: str = "recall") -> float:
        sums = _Sums(record, [self.options.n], [metric])
        for span, marking, _ in self.blocks():
            sums.add(marking, span)
        return sums.means()[0][metric]

    def compare(self, record: Record, other: Record, metric: str, n: int) -> Comparison:
        facts, clusterings = self.plan.facts, 2 + self.options.over_time

        def block(span: slice, marking: Marking, users: Array) -> tuple[Array, Array, list[Array]]:
            one, two = (marking.credits(each.ranks[span], n, metric) for each in (record, other))
            periods = np.arange(span.start, span.stop) * PERIODS // self.scored
            return one - two, marking.weights, [users, facts.items[self.rows[span]], periods][:clusterings]

        sizes = [facts.user_count, facts.item_count, PERIODS][:clusterings]
        return compare(itertools.starmap(block, self.blocks()), sizes)

    def result(self, record: Record, against_best: Comparison | None) -> Result:
        plan, sums = self.plan, self._sums(record)
        for span, marking, _ in self.blocks():
            sums.add(marking, span)
        cutoffs = self._measures(sums)
        count, squares, total = 0, 0.0, 0.0
        for errors in (part.errors[~np.isnan(part.errors)] for part in record.answers):  # NaN until it holds a rating
            count, squares, total = count + len(errors), squares + np.square(errors).sum(), total + np.abs(errors).sum()
        events = len(plan.log) * len(plan.scripts) * record.done / plan.length
        return Result(
            model=record.name,
            **{name: value for name, value in cutoffs[0].items() if name in ACCURACY + EXPOSURE},
            rmse=float(squares / count) ** 0.5 if count else None,
            mae=float(total / count) if count else None,
            events_per_second=events / sum(part.seconds for part in record.answers),
            intervals={metric: list(self._interval(record, metric)) for metric in ACCURACY},
            against_best=against_best,
            cutoffs=cutoffs,
            alarms=self._alarms(record) if self.options.over_time else [],
            context=record.context,
            status=record.status,
        )

    def _interval(self, record: Record, metric: str) -> tuple[float, float]:
        credits = self.bootstrap.sums(
            (users, marking.credits(record.ranks[span], self.options.n, metric))
            for span, marking, users in self.blocks()
        )
        return self.bootstrap.interval(credits, self._weights)

    def splits(self, records: list[Record]) -> list[dict[str, Any]]:
        """In `holdout`, a group of items counts only its own hidden items as relevant."""
        rows = []
        for by, firsts in GROUPS.items():
            for group, (least, beyond) in enumerate(itertools.pairwise([*firsts, np.inf])):
                each, counts = list(map(self._sums, records)), getattr(self.plan.questions, by)
                for span in self.spans:
                    chosen = span.start + np.flatnonzero((counts[span] >= least) & (counts[span] < beyond))
                    marking = Marking(self.plan.lists[chosen])
                    for sums in each if len(chosen) else ():
                        sums.add(marking, chosen)
                for sums in each if each[0].questions else ():
                    about = {"by": by, "group": _span(firsts, group), "scored": sums.questions}
                    rows += [about | {"model": sums.record.name} | row for row in self._measures(sums)]
        return rows

    def _sums(self, record: Record) -> "_Sums":
        return _Sums(record, self.options.cutoffs, ACCURACY, self.options.exposure)

    def _measures(self, sums: "_Sums") -> list[dict[str, float]]:
        rows = sums.means()
        if self.options.exposure:
            surprises, unheard_of = self.plan.surprises, np.log2(self.plan.user_count)
            surprise = sums.record.items.replace_strict(
                surprises["item"], surprises["bits"], default=unheard_of, return_dtype=pl.Float64
            ).to_numpy()
            for row, counts in zip(rows, sums.listed, strict=True):
                row |= exposure(counts, surprise, len(surprises))
        return rows

    def _alarms(self, record: Record) -> list[Alarm]:
        times, detector, hits = self.plan.facts.times, DriftDetector(), record.hits(self.options.n)
        return [
            Alarm(int(self.rows[span][at]) + 1, None if times is None else float(times[self.rows[span][at]]), old, new)
            for span in self.spans
            for at, old, new in detector.alarms(hits[span])
        ]


def _block(plan: Plan, start: int, stop: int) -> tuple[Marking, Array]:
    return Marking(plan.lists[start:stop]), plan.facts.users[plan.asked[start:stop]]


class _Sums:
    """For each length of list: a record's credits and, for `exposure`, how often it listed each item."""

    def __init__(self, record: Record, cutoffs: Sequence[int], metrics: Sequence[str], exposure: bool = False) -> None:
        self.record, self.cutoffs, self.questions, self.lists = record, cutoffs, 0, 0
        self.credits = [dict.fromkeys(metrics, 0.0) for _ in cutoffs]
        self.listed = [np.zeros(len(record.items), np.int64) for _ in cutoffs] if exposure else []

    def add(self, marking: Marking, questions: slice | Array) -> None:
        ranks = self.record.ranks[questions]
        self.questions, self.lists = self.questions + len(ranks), self.lists + len(marking.firsts)
        for n, credits in zip(self.cutoffs, self.credits, strict=True):
            for metric in credits:
                credits[metric] += float(marking.credits(ranks, n, metric).sum())
        for n, counts in zip(self.cutoffs, self.listed, strict=False):
            lists = self.record.lists[questions][marking.firsts, :n]
            counts += np.bincount(lists[lists >= 0], minlength=len(counts))

    def means(self) -> list[dict[str, float]]:
        rows = zip(self.cutoffs, self.credits, strict=True)
        return [{"n": n} | {metric: total / self.lists for metric, total in credits.items()} for n, credits in rows]


def _span(firsts: tuple[int, ...], group: int) -> str:
    if group + 1 == len(firsts):
        return f"{firsts[group]:,}+"
    first, last = firsts[group], firsts[group + 1] - 1
    return f"{first}" if first == last else f"{first} to {last}"
