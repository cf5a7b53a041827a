"""The sparse form of a transition matrix."""

from dataclasses import dataclass

import numpy as np

from driftrec.compiled import Array
from driftrec.models.parts.sparse import Matrix, matrix_of


@dataclass(frozen=True, eq=False)
class Table:
    """Weights from each item i to each item j: `floors[i]`, unless j is i, plus the links of i to j.

    An item's links are its row of `links`. But if there are `groups`, that matrix gives each item any number of
    rows, which list their members at one weight, and which never lead an item to itself.
    """

    floors: Array
    links: Matrix
    groups: Matrix | None = None

    @classmethod
    def of_rows(cls, floors: Array, items: Array, weights: Array) -> "Table":
        """From an equal number of links for each item. Those of weight 0 are left out."""
        rows, places = np.nonzero(weights)
        return cls(floors, matrix_of(weights[rows, places], rows, items[rows, places], (len(floors), len(floors))))

    @classmethod
    def of_groups(cls, floors: Array, groups: Matrix, bond: float) -> "Table":
        return cls(floors, groups.T.tocsr() * bond, groups)

    def bond(self) -> float:
        """The weight between two members of a group."""
        return float(self.links.data.max(initial=0))

    def rows_of_items(self) -> Matrix:
        items = np.arange(len(self.floors))
        return matrix_of(1, items, items, self.links.shape) if self.groups is None else self.groups

    def totals(self, emphasis: Array) -> Array:
        """For each item, and each column of `emphasis`, the sum over j of its weight to j times `emphasis[j]`."""
        emphasis = emphasis.astype(np.float64)
        linked = self.links @ emphasis
        if self.groups is not None:
            own = self.groups.multiply(self.links.T).sum(axis=1)
            linked = np.maximum(self.groups @ linked - own[:, None] * emphasis, 0)
        return np.asarray(linked + self.floors[:, None] * (emphasis.sum(axis=0) - emphasis))


@dataclass(frozen=True, eq=False)
class Family:
    """Activities that share a table. Activity k moves from i to j in proportion to table(i, j) * emphasis[j, k]."""

    table: Table
    emphasis: Array


@dataclass(frozen=True)
class Rule:
    """log π ← memory * log π + strength * log L, plus (1 - memory) * log prior if it `relaxes`."""

    strength: float = 1.0
    memory: float = 1.0
    relaxes: bool = False


def rounded(values: Array, steps: int) -> Array:
    """To one of `steps` values in each doubling, so that a pack compresses well. Zero stays zero."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp2(np.rint(np.log2(values) * steps) / steps))
