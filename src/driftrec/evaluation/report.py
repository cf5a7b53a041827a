"""The results of an evaluation."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from driftrec.compiled import Array

UNSCORED = {"warm_up": "in the warm-up", "new_user": "from new users", "repeat": "repeats"}


@dataclass(frozen=True)
class Result:
    """One model's means over the scored events, each of which has one relevant item."""

    model: str
    recall: float
    mrr: float
    ndcg: float
    events_per_second: float
    rmse: float | None
    """Of the predicted ratings, for a model that has them."""
    mae: float | None
    context: list[str] | None
    """The dimensions that it was using at the end, if it was offered any."""

    @classmethod
    def of(
        cls, model: str, hits: Array, scored: int, speed: float, errors: Array | None, context: list[str] | None
    ) -> "Result":
        """`hits[k]` events had their item at rank k + 1."""
        ranks = np.arange(1, len(hits) + 1)
        recall, mrr, ndcg = (float((hits / cost).sum() / scored) for cost in (1, ranks, np.log2(ranks + 1)))
        rmse, mae = (None, None) if errors is None else (float(np.mean(errors**2) ** 0.5), float(np.abs(errors).mean()))
        return cls(model, recall, mrr, ndcg, speed, rmse, mae, context)


@dataclass(frozen=True)
class Report:
    events: int
    """The positives: `scored` and the `unscored` together."""
    scored: int
    unscored: dict[str, int]
    new_items: int
    """Scored events that every model missed, because nobody had had their item before."""
    n: int
    repeats: bool
    counted: list[dict[str, Any]]
    """What the log's events counted as, by type."""
    skipped: dict[str, int]
    """Rows that the reader left out."""
    models: list[Result]

    def to_dict(self) -> dict[str, Any]:
        """What `driftrec evaluate --json` prints."""
        return asdict(self)

    def rows(self) -> list[list[str]]:
        """The table as text, its header first."""
        metrics = {"recall": f"recall@{self.n}", "mrr": f"MRR@{self.n}", "ndcg": f"NDCG@{self.n}"}
        if any(result.rmse is not None for result in self.models):
            metrics |= {"rmse": "RMSE", "mae": "MAE"}
        rows = [["model", *metrics.values(), "events/s"]]
        for result in self.models:
            cells = ["" if (value := getattr(result, key)) is None else f"{value:.4f}" for key in metrics]
            rows.append([result.model, *cells, f"{result.events_per_second:,.0f}"])
        return rows

    def accounting(self) -> str:
        """How many events were scored, and why the others were not."""
        reasons = ", ".join(f"{count:,} {UNSCORED[reason]}" for reason, count in self.unscored.items() if count)
        return (
            f"Scored {self.scored:,} of {self.events:,} events"
            + (f", {self.new_items:,} of them on brand-new items, which no model can list." if self.new_items else ".")
            + (f"\nNot scored: {reasons}." if reasons else "")
            + "".join(
                f"\n{result.model} was told each event's context, and used: {', '.join(result.context) or 'none'}."
                for result in self.models
                if result.context is not None
            )
        )

    def __str__(self) -> str:
        rows = self.rows()
        width = max(len(row[0]) for row in rows)
        lines = [row[0].ljust(width) + "".join(cell.rjust(12) for cell in row[1:]) for row in rows]
        return "\n".join([*lines, "", self.accounting()])
