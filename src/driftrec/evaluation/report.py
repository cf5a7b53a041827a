"""The results of an evaluation, as objects, tables, text, plots and a page."""

import os
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.errors import SettingError, quoted, suggestion
from driftrec.evaluation import page, plots, wording
from driftrec.evaluation.contenders import Contender
from driftrec.evaluation.metrics import metric_of
from driftrec.evaluation.options import whole
from driftrec.evaluation.plan import Plan
from driftrec.evaluation.results import Marker, Record, Result
from driftrec.evaluation.significance import Comparison, holm, signed_mcnemar, window_sums

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WINDOWS = 20  # to a run, unless that makes one shorter than...
SHORTEST_WINDOW = 200  # scored events
POINTS = 300  # of a curve
RECENT = 5  # items shown of a sample's history


class Report:
    """Each part is worked out when it is first asked for."""

    def __init__(self, plan: Plan, contenders: list[Contender]) -> None:
        self.plan, self.records = plan, [Record(contender) for contender in contenders]
        self.protocol, self.n, self.repeats = plan.options.protocol, plan.options.n, plan.options.repeats
        self.events = plan.events
        """The positives: in a whole run, `scored` and the `unscored` together."""
        self.scored = sum(len(part.ranks) for part in self.records[0].answers)
        self.unscored, self.counted, self.skipped = plan.unscored, plan.counted, plan.log.skipped

    @cached_property
    def _marker(self) -> Marker:
        return Marker(self.plan, self.scored)

    @cached_property
    def models(self) -> list[Result]:
        """In the order asked."""
        best = max(self.records, key=self._marker.mean)
        others = [record for record in self.records if record is not best]
        tests = holm([self._marker.compare(record, best, "recall", self.n) for record in others])
        against = dict(zip(others, tests, strict=True))
        return [self._marker.result(record, against.get(record)) for record in self.records]

    @property
    def best(self) -> Result:
        """The model with the highest recall; of equals, the first."""
        return next(result for result in self.models if result.against_best is None)

    @property
    def new_items(self) -> int:
        """Scored events whose item the models had never heard of."""
        return int(np.count_nonzero(self.plan.questions.new_item[: self.scored]))

    @property
    def window(self) -> int:
        """The scored events that running figures are taken over, by default."""
        return min(max(self.scored // WINDOWS, SHORTEST_WINDOW), -(-self.scored // 2))

    def verdict(self) -> str:
        """Which model is best, and how sure that is."""
        return " ".join(wording.verdict(self))

    def compare(self, model: str, other: str, metric: str = "recall", n: int | None = None) -> Comparison:
        """A paired test of one model's metric less another's."""
        n = self.n if n is None else whole(n, "n", 1, max(self.plan.options.cutoffs))
        return self._marker.compare(self._record(model), self._record(other), metric_of(metric), n)

    def table(self) -> pl.DataFrame:
        """A row for each model and length of list."""
        return pl.DataFrame(
            {"model": result.model} | row | {"events_per_second": result.events_per_second}
            for result in self.models
            for row in result.cutoffs
        )

    def splits(self) -> pl.DataFrame:
        """The same, for each group of events `by` the user's `history` and by the item's `popularity` at the time."""
        return pl.DataFrame(self._splits)

    @cached_property
    def _splits(self) -> list[dict[str, Any]]:
        return self._marker.splits(self.records)

    def ranks(self) -> pl.DataFrame:
        """A row for each scored event and model: where its `item` was in the `list`, or null.

        With `exposure=True`, the list itself is there too, as `listed`.
        """
        asked = self.plan.course.take(self._marker.rows).select(pl.col("^(user|item|time)$"))
        asked = asked.with_columns(list=self.plan.lists[: self.scored].astype(np.int64))
        tables = []
        for record in self.records:
            table = asked.with_columns(
                model=pl.lit(record.name), rank=pl.Series(record.ranks.astype(np.int32)).replace(0, None)
            )
            if self.plan.options.exposure:
                items = record.items.gather(pl.Series(record.lists.ravel()).replace(-1, None))
                table = table.with_columns(listed=items.reshape(record.lists.shape).arr.to_list().list.drop_nulls())
            tables.append(table)
        return pl.concat(tables)

    def over_time(self, window: int | None = None, against: str | None = None) -> pl.DataFrame:
        """Each model's `recall` in a sliding window of scored events, and its signed `mcnemar` statistic.

        That is against the best model, or the one named, and is positive where the row's model is ahead.
        The first rows have a window that is not yet full.
        """
        if not self.plan.options.over_time:
            raise SettingError(f"The questions of {self.protocol} are not in time order. Use prequential or temporal.")
        window = self.window if window is None else whole(window, "window", 1, self.scored)
        ends: Array = np.unique(np.linspace(-(-window // 4), self.scored, POINTS).astype(np.int64))
        rows, times = self._marker.rows[ends - 1], self.plan.facts.times
        other = self._record(against or self.best.model).hits(self.n)
        return pl.concat(
            pl.DataFrame(
                {
                    "event": rows + 1,
                    "time": pl.Series([None] * len(rows) if times is None else times[rows], dtype=pl.Float64),
                    "model": record.name,
                    "recall": window_sums(record.hits(self.n), ends, window) / np.minimum(ends, window),
                    "mcnemar": signed_mcnemar(record.hits(self.n), other, ends, window),
                }
            )
            for record in self.records
        )

    def samples(self) -> list[dict[str, Any]]:
        """A few questions, drawn blind to their answers: the user's last items, what they `chose`, and the `lists`."""
        plan, samples = self.plan, []
        for question in plan.samples[plan.samples < self.scored]:
            kept, history = np.searchsorted(plan.listed, question), plan.history_of(question)
            lists = {record: record.lists[kept, : self.n] for record in self.records}
            samples.append(
                {
                    "events": len(history),
                    "history": plan.item_ids(history[-RECENT:]),
                    "chose": plan.item_ids(plan.asked[plan.lists == plan.lists[question]]),
                    "lists": {
                        record.name: record.items[items[items >= 0]].to_list() for record, items in lists.items()
                    },
                }
            )
        return samples

    def plot(self, kind: str = "recall") -> "Figure":
        """A Matplotlib figure: `recall` with its intervals, `over-time`, `mcnemar`, `speed` or `splits`."""
        if kind not in plots.KINDS:
            raise SettingError(f"There is no plot {quoted(kind)}. {suggestion(str(kind), plots.KINDS)}")
        return plots.draw(self, kind)

    def save_html(self, path: str | os.PathLike[str], *, title: str | None = None, command: str | None = None) -> None:
        """Write one page that needs no other file and no network. `command` is shown as what gives it again."""
        page.write(self, Path(path), title, command)

    def to_dict(self) -> dict[str, Any]:
        """What `driftrec evaluate --json` prints."""
        names = ("protocol", "events", "scored", "unscored", "new_items", "n", "repeats", "counted", "skipped")
        return {name: getattr(self, name) for name in names} | {
            "tied_share": self.plan.tied_share,
            "options": self.plan.options.keywords(),
            "best": self.best.model,
            "verdict": self.verdict(),
            "models": [asdict(result) for result in self.models],
            "splits": self._splits,
        }

    def _record(self, name: str) -> Record:
        records = {record.name: record for record in self.records}
        meant = [name] * (name in records) or [known for known, record in records.items() if _is_of(record, name)]
        meant = meant or [known for known in records if known.partition(":")[0] == name]
        if len(meant) != 1:
            raise SettingError(f"The report has no one model {quoted(name)}. {suggestion(str(name), records)}")
        return records[meant[0]]

    def __repr__(self) -> str:
        return f"<Report: {len(self.records)} models, {self.protocol}, {self.scored:,} events scored>"

    def __str__(self) -> str:
        lines = []
        for rows in wording.tables(self):
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += [*("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows), ""]
        return "\n".join([*lines, self.verdict(), "", *wording.accounting(self), *wording.cautions(self)])


def _is_of(record: Record, text: str) -> bool:
    """Whether a spec, as the user wrote it, gave this record. Its name has the settings that the run filled in."""
    try:
        return record.spec is not None and record.spec.is_meant_by(text)
    except SettingError:
        return False
