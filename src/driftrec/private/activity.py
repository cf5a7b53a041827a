"""Ways of moving from item to item: the paper's Markov chains."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from driftrec.compiled import Array
from driftrec.engine.item_ids import Id
from driftrec.engine.listing import count_of, id_texts
from driftrec.errors import InputError, quoted
from driftrec.models.mixture.table import Table
from driftrec.models.parts.nearest import MOST_VECTORS, nearest
from driftrec.models.parts.sparse import Matrix, matrix_of
from driftrec.private.checks import within

SMOOTHING = 0.05
MIN_USERS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Activity:
    """A Markov chain over `items`, held sparsely. Make one with a `from_` method.

    `smoothing` is the share of each row that is spread evenly over all other items of the pack. Without it, one
    move that the chain cannot make rules the chain out for good.
    """

    items: list[str]
    table: Table

    def __repr__(self) -> str:
        return f"<Activity over {len(self.items):,} items>"

    @classmethod
    def from_groups(cls, items: Iterable[Id], groups: Iterable[Any], epsilon: float = 10.0) -> "Activity":
        """A move within a group weighs `epsilon`, and any other 1 / `epsilon`.

        `groups` has each item's label, several labels, or None. Each further label that two items share adds as
        much as the first.
        """
        ids, epsilon = _distinct(items), within(epsilon, "epsilon", 1, 1e6)
        cells = [
            []
            if cell is None or (isinstance(cell, float) and np.isnan(cell))
            else dict.fromkeys(id_texts(cell, "group"))
            for cell in groups
        ]
        _check_count(len(cells), ids, "entries in groups")
        numbers: dict[str, int] = {}
        labels = np.array([numbers.setdefault(label, len(numbers)) for cell in cells for label in cell], np.int64)
        members = matrix_of(1, np.repeat(np.arange(len(ids)), list(map(len, cells))), labels, (len(ids), len(numbers)))
        return cls(ids, Table.of_groups(np.full(len(ids), 1 / epsilon), members, epsilon - 1 / epsilon))

    @classmethod
    def from_embeddings(
        cls,
        items: Iterable[Id],
        vectors: Any,
        *,
        neighbours: int = 32,
        perplexity: float = 12.0,
        temperature: float | None = None,
        smoothing: float = SMOOTHING,
    ) -> "Activity":
        """Moves to an item's nearest `neighbours`, in proportion to exp(-squared distance / temperature).

        Each item's temperature is set so that it has about `perplexity` likely successors, unless one is given for
        all. With a temperature of 1 and every item a neighbour, this is the paper's equation 8.
        """
        ids, points = _distinct(items), _numbers(vectors, "vectors")
        _check_count(len(points), ids, "vectors")
        if len(ids) > MOST_VECTORS:
            raise InputError(f"An activity takes the vectors of up to {MOST_VECTORS:,} items, not {len(ids):,}.")
        points -= points.mean(axis=0)
        unit = float(np.abs(points).max(initial=0)) or 1.0
        points /= unit
        rows = np.arange(len(ids))
        near = nearest(points, -(points**2).sum(axis=1) / 2, rows, int(within(neighbours, "neighbours", 1, 1e9)))
        gaps = np.zeros(near.shape)
        for start in range(0, len(ids), 64):
            apart = points[near[start : start + 64]] - points[start : start + 64, None]
            gaps[start : start + 64] = np.einsum("ijk,ijk->ij", apart, apart)
        gaps -= gaps.min(axis=1, keepdims=True, initial=np.inf)  # or raw distances would underflow
        if temperature is None:
            shares = _of_perplexity(gaps, within(perplexity, "perplexity", 1, 1e9))
        else:
            shares = _shares(gaps * unit / within(temperature, "temperature", 1e-100, 1e100) * unit)
        return cls._smoothed(ids, Table.of_rows(np.zeros(len(ids)), near, shares).links, smoothing)

    @classmethod
    def from_sequences(
        cls,
        sequences: Iterable[Iterable[Id]],
        *,
        users: Iterable[Id] | None = None,
        min_users: int = MIN_USERS,
        smoothing: float = SMOOTHING,
    ) -> "Activity":
        """The likeliest chain to have made the sequences, such as carts in the order that they were filled.

        A move is kept only if `min_users` made it. `users` has each sequence's user; without it, each sequence is
        taken for another person's.
        """
        lists = [id_texts(sequence, "item of a sequence") for sequence in sequences]
        owners = list(map(str, range(len(lists)))) if users is None else id_texts(users, "user")
        if len(owners) != len(lists):
            raise InputError(f"There are {len(lists):,} sequences and {len(owners):,} users. Give one for each.")
        table = pl.DataFrame({"user": owners, "item": lists}, {"user": pl.String, "item": pl.List(pl.String)})
        steps = table.with_row_index("sequence").filter(pl.col("item").list.len() > 0).explode("item")
        return cls._from_steps(steps, min_users, smoothing)

    @classmethod
    def _from_steps(cls, steps: pl.DataFrame, min_users: int, smoothing: float = SMOOTHING) -> "Activity":
        """`steps` has `user`, `sequence` and `item`, sequence by sequence."""
        moves = (
            steps.with_columns(source=pl.col("item").shift())
            .filter(pl.col("sequence") == pl.col("sequence").shift(), pl.col("item") != pl.col("source"))
            .group_by("source", "item")
            .agg(pl.len(), pl.col("user").n_unique())
            .filter(pl.col("user") >= count_of(min_users, "min_users"))
        )
        if moves.is_empty():
            raise InputError(
                f"No move from one item to another was made by {min_users} users, so there is nothing to publish. "
                "Give more sequences, or lower min_users."
            )
        ids = pl.concat([moves["source"], moves["item"]]).unique().sort()
        sources, targets = (ids.search_sorted(moves[name]).to_numpy() for name in ("source", "item"))
        counts = matrix_of(moves["len"].to_numpy(), sources, targets, (len(ids), len(ids)))
        return cls._smoothed(ids.to_list(), counts, smoothing)

    @classmethod
    def from_matrix(cls, items: Iterable[Id], matrix: Any, smoothing: float = SMOOTHING) -> "Activity":
        """`matrix[i][j]`, dense or one of SciPy's, is the probability of moving from item i to item j."""
        from scipy.sparse import csr_array, issparse

        ids = _distinct(items)
        rows = csr_array(matrix if issparse(matrix) else _numbers(matrix, "matrix"), dtype=np.float64, copy=True)
        if rows.shape != (len(ids), len(ids)):
            shape = " by ".join(map(str, rows.shape))
            raise InputError(
                f"The matrix is {shape}, and there are {len(ids):,} items. It needs a row and column for each."
            )
        rows.sum_duplicates()
        sums, least = rows.sum(axis=1), rows.min(axis=1).toarray().ravel()
        for row in np.flatnonzero(~(np.abs(sums - 1) < 1e-4) | (least < 0))[:1]:
            fault = f"holds {least[row]:g}" if least[row] < 0 else f"adds up to {sums[row]:g}"
            raise InputError(
                f"The row of {quoted(ids[row])} {fault}. Each row must be a distribution: numbers of 0 or more that "
                "add up to 1."
            )
        return cls._smoothed(ids, rows, smoothing)

    @classmethod
    def _smoothed(cls, ids: list[str], weights: Matrix, smoothing: float) -> "Activity":
        smoothing, sums = within(smoothing, "smoothing", 0, 1), weights.sum(axis=1)
        weights.data *= np.repeat((1 - smoothing) / np.maximum(sums, 1e-300), np.diff(weights.indptr))
        weights.eliminate_zeros()
        return cls(ids, Table(np.where(sums > 0, smoothing, 1) / max(len(ids) - 1, 1), weights))

    def among(self, numbers: dict[str, int]) -> Table:
        """The table over a pack's items, which may be more or fewer. From one without links, all moves are alike."""
        table, size = self.table, len(numbers)
        places = np.array([numbers.get(item, -1) for item in self.items])
        kept = np.flatnonzero(places >= 0)
        moved, floors = matrix_of(1, kept, places[kept], (len(places), size)), np.ones(size)
        if table.groups is not None:
            floors[places[kept]] = table.floors[kept]
            groups = (moved.T @ table.groups).tocsr()
            return Table.of_groups(floors, groups[:, np.unique(groups.indices)], table.bond())
        floors[places[kept]] = table.floors[kept] * (max(len(places) - 1, 1) / max(size - 1, 1))
        links = (moved.T @ table.links @ moved).tocsr()
        return Table(np.where(np.diff(links.indptr), floors, 1), links)


def _distinct(items: Iterable[Id]) -> list[str]:
    ids = id_texts(items, "item")
    if not ids:
        raise InputError("An activity needs at least one item.")
    if len(set(ids)) < len(ids):
        raise InputError(f"The item {quoted(Counter(ids).most_common(1)[0][0])} is listed twice. List each once.")
    return ids


def _check_count(count: int, ids: list[str], what: str) -> None:
    if count != len(ids):
        raise InputError(f"There are {len(ids):,} items and {count:,} {what}. Give one for each item.")


def _numbers(rows: Any, name: str) -> Array:
    try:
        values = np.array(rows.to_list() if isinstance(rows, pl.Series) else rows, np.float64)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 2 or not (np.abs(values) < 1e100).all():
        raise InputError(f"The {name} must be rows of finite numbers, all of one length.")
    return values


def _shares(gaps: Array) -> Array:
    weights = np.exp(-gaps)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _of_perplexity(gaps: Array, perplexity: float) -> Array:
    """Each row's shares at the temperature that gives it this perplexity, found by halving a range."""
    gaps = gaps / np.maximum(gaps.max(axis=1, keepdims=True, initial=0), 1e-300)
    coldness = np.full((len(gaps), 1), 8.0)  # its logarithm to base 2
    for step in 8 * 0.5 ** np.arange(20):
        shares = _shares(gaps * 2**coldness)
        entropy = -(shares * np.log(shares + 1e-300)).sum(axis=1, keepdims=True)
        coldness += np.where(entropy > np.log(perplexity), step, -step)
    return _shares(gaps * 2**coldness)
