"""What a model is put through: the part of a plan that the process which runs it needs."""

from dataclasses import dataclass

import polars as pl

from driftrec.compiled import Array
from driftrec.engine.judge import LEARN
from driftrec.evaluation.options import Options
from driftrec.evaluation.protocols import Script
from driftrec.events.spool import Spool


@dataclass(frozen=True)
class Course:
    options: Options
    depth: int
    """Of a list."""
    scripts: list[Script]
    rows: Spool
    """The log, in an order that the scripts sweep through, so that a stretch lies in few of its parts."""
    places: Array | None
    """Where each row of the log is in that order, if it is not the log's."""

    @property
    def length(self) -> int:
        return sum(len(script.rows) for script in self.scripts)

    @property
    def prompt(self) -> bool:
        """Whether each question's event is learned at once."""
        return self.options.protocol == "prequential" and not self.options.delay

    def take(self, rows: Array) -> pl.DataFrame:
        return self.rows.take(rows if self.places is None else self.places[rows])

    def stretch(self, script: Script, start: int, stop: int) -> pl.DataFrame:
        """Those rows of a script, as a model gets them."""
        table = self.rows[start:stop] if self.prompt else self.take(script.rows[start:stop])
        if self.options.protocol != "holdout":
            return table
        # A user's hidden items share one list, so it cannot be told the moment of any of them.
        moment = pl.exclude("user", "item", "rating", "event")
        return table.with_columns(pl.when(pl.Series(script.actions[start:stop] & LEARN > 0)).then(moment).name.keep())
