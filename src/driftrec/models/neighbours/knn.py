"""What `item-knn` and `user-knn` share. Each is the other on the transposed matrix."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import polars as pl

from driftrec.compiled import State, kernel, routine
from driftrec.compiled.machine import memory
from driftrec.errors import InputError, SettingError
from driftrec.models.neighbours.near import Near
from driftrec.models.neighbours.similarities import RIVALS, UNBOUNDED, Measure, Similarities
from driftrec.models.parts.sparse import matrix_of
from driftrec.models.parts.tally import Tally
from driftrec.models.rater import Feedback, Rated, Rater
from driftrec.models.spec import Spec, setting
from driftrec.ranking import LONGEST_WINDOW, Query
from driftrec.store import Event, Store
from driftrec.store.items import VIRTUAL
from driftrec.store.vocabulary import ABSENT

Neighbours = Annotated[int, setting("k, the neighbours that count", 1, 10**9)]
Reach = Annotated[int, setting("unless exact: earlier ratings that a new one is paired with", 1, 10_000)]
Links = Annotated[int, setting("unless exact: similarities kept for each", RIVALS, 10_000)]

SLACK = 2.5  # A table takes about this many times the memory of its cells, as its blocks double.
SAMPLED = 256  # rows, to estimate a table's size
ALIKE = 100  # So many ratings of one value are no accident.


class KNN(Rated, Spec, frozen=True, kw_only=True):
    feedback: Feedback = "binary"
    similarity: Annotated[Literal["cosine", "pearson"], setting("how two are compared")] = "cosine"
    neighbours: Neighbours = 128
    shrinkage: Annotated[float, setting("s, to scale a similarity from n ratings by n / (n + s)", 0, 1e9)] = 0.0
    fading: Annotated[float, setting("the share of its weight that a rating keeps at each later one", 0.9, 1)] = 1.0
    window: Annotated[int, setting("only so many of the newest ratings count; 0 for all", 0, 10**9)] = 0
    exact: Annotated[bool, setting("keep every pair, in memory that grows with the square")] = False
    reach: Reach = 10
    links: Links = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.similarity == "pearson" and not self.predicts:
            raise SettingError(
                f"{self.name}: Pearson's correlation is undefined where every rating is 1. "
                "Add feedback=ratings or feedback=counts, or use the cosine."
            )


class Workspace(State):
    def __init__(self, learner: "KNNLearner") -> None:
        items, rows = learner.store.items.rows, learner.similarities.rows.axis
        self.near = Near(rows)
        self.owned, self.scores = Tally(items), Tally(items)
        self.candidates = Tally(rows)


class KNNLearner(Rater):
    def __init__(self, spec: KNN, store: Store, seed: int, of_items: bool, history: int) -> None:
        self.history = history or UNBOUNDED
        super().__init__(window=min(self.history, LONGEST_WINDOW), learning_window=0)
        self.keep_ratings(store, spec.feedback)
        self.spec, self.store, self.of_items = spec, store, of_items
        self.k, self.most = spec.neighbours, spec.window or UNBOUNDED
        bounds = (UNBOUNDED, UNBOUNDED) if spec.exact else (spec.reach, spec.links)
        measure = Measure(spec.similarity == "pearson", spec.shrinkage, spec.fading, *bounds)
        by_user, by_item = self.ratings.by_user, self.ratings.by_item
        sides = (by_item, by_user) if of_items else (by_user, by_item)
        self.similarities = Similarities(self.ratings, *sides, measure, seed)
        if spec.exact:
            table = self.similarities.table
            table.space.limit = min(table.space.limit, memory() // table.cell_bytes())

    def new_scratch(self) -> State:
        return Workspace(self)

    def check(self, positives: Callable[[], pl.DataFrame]) -> None:
        if self.similarities.pearson and self.explicit and self.ratings.lowest == self.ratings.highest:
            given = positives().get_column("rating", default=pl.Series(dtype=pl.Float64))
            if (
                len(given) >= ALIKE
                and given.n_unique() == 1
                and (not self.ratings.added or given[0] == self.ratings.lowest)
            ):
                raise InputError(
                    f"Every rating is {given[0]:g}, so Pearson's correlation is undefined. Use the cosine."
                )
        if self.spec.exact:
            table, (row, witness) = self.similarities.table, ("item", "user")[:: 1 if self.of_items else -1]
            needed = SLACK * _pairs(positives().tail(self.most), row, witness)
            if needed > table.space.limit:
                size, room = (cells * table.cell_bytes() / 1e9 for cells in (needed, table.space.limit))
                raise InputError(
                    f"The exact table of {self.spec.name} would take about {size:,.0f} GB for these events, and "
                    f"{room:,.0f} GB is the most that it can have here. Leave out exact=true, or set a window."
                )

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        row, witness = (event.item, event.user) if self.of_items else (event.user, event.item)
        return self.ratings.reserve(steps) & self.similarities.reserve(row, witness, steps)

    @kernel
    def put(self, event: Event, count: int) -> None:
        self.similarities.add(self.replace(event, count))
        while self.ratings.size() > self.most:
            self.drop(self.ratings.by_age.oldest(0))

    @routine
    def drop(self, cell: int) -> None:
        self.similarities.remove(cell)
        self.ratings.remove(cell)

    @kernel
    def nearest(self, row: int, near: Near) -> None:
        self.similarities.gather(row, near, False)
        near.keep(self.k)

    @kernel
    def own(self, query: Query, decay: float, owned: Tally) -> None:
        """The asker's last items, each with its rating times `decay` for every newer one; and the virtual ones."""
        ratings, weight, left = self.ratings, 1.0, self.history
        cell = ABSENT if query.user == ABSENT else ratings.by_user.newest(query.user)
        while cell != ABSENT and left:
            item = ratings.by_item.owners[cell]
            if self.store.items.status[item] != VIRTUAL:
                owned.add(item, weight * ratings.values[cell])
                weight, left = weight * decay, left - 1
            cell = ratings.by_user.older(cell)
        for item in query.items[: query.count if query.user == ABSENT else 0]:
            if left and not owned.sums[item]:
                owned.add(item, weight)
                weight, left = weight * decay, left - 1
        for virtual in query.context.virtual:
            if virtual != ABSENT:
                owned.add(virtual, 1.0)

    @kernel
    def _rating(self, row: int, witness: int) -> int:
        return self.ratings.find(witness, row) if self.of_items else self.ratings.find(row, witness)

    @kernel
    def estimate(self, user: int, item: int, scratch: Workspace) -> float:
        """The weighted mean over the k nearest that have a rating to give; for Pearson, of deviations from means."""
        similarities, near, (row, witness) = (
            self.similarities,
            scratch.near,
            (item, user) if self.of_items else (user, item),
        )
        similarities.gather(row, near, similarities.pearson)
        count, near.count = near.count, 0
        for k in range(count):
            if self._rating(near.rows[k], witness) != ABSENT:
                near.add(near.rows[k], near.similarities[k])
        near.keep(self.k)
        weighted = 0.0
        for k in range(near.count):
            centre = similarities.mean(near.rows[k]) if similarities.pearson else 0.0
            weighted += near.similarities[k] * (self.ratings.values[self._rating(near.rows[k], witness)] - centre)
        if not near.count:
            return math.nan
        return weighted / near.total() + (similarities.mean(row) if similarities.pearson else 0.0)


def _pairs(events: pl.DataFrame, row: str, witness: str) -> float:
    """How many ordered pairs of rows share a witness, estimated from a sample of the rows."""
    if len(events) < SAMPLED:
        return float(len(events) ** 2)
    rows, witnesses = (events[name].rank("dense").to_numpy() - 1 for name in (row, witness))
    matrix = matrix_of(1, rows, witnesses, (rows.max() + 1, witnesses.max() + 1))
    sample, transposed = np.random.default_rng(0).permutation(matrix.shape[0])[:SAMPLED], matrix.T.tocsr()
    return float(np.mean([(matrix[[each]] @ transposed).nnz - 1 for each in sample]) * matrix.shape[0])
