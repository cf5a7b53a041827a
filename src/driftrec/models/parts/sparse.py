"""A sparse matrix that kernels can read and that snapshots can hold."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from driftrec.compiled import Array, Axis, State, column, kernel, require

Matrix: TypeAlias = Any
"""SciPy's `csr_array`. SciPy is imported on first use, as it would add a tenth of a second to every command."""


def matrix_of(values: Any, rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """Values at the same place are added."""
    from scipy.sparse import csr_array

    return csr_array((np.broadcast_to(np.asarray(values, np.float64), len(rows)), (rows, columns)), shape)


def stacked(matrices: Sequence[Matrix], diagonally: bool = False) -> Matrix:
    from scipy import sparse

    return (sparse.block_diag if diagonally else sparse.vstack)(matrices, format="csr")


def checked_matrix(starts: Array, places: Array, values: Array, width: int) -> Matrix:
    """The matrix of stored arrays, which may be damaged."""
    lengths: Array = np.diff(starts.astype(np.int64))
    require(len(starts) and starts[0] == 0 and starts[-1] == len(places) == len(values), "the rows of a matrix")
    require((lengths >= 0).all() and ((places >= 0) & (places < width)).all(), "the rows of a matrix")
    require(((values >= 0) & (values < 1e100)).all(), "the weights of a matrix")
    return matrix_of(values, np.repeat(np.arange(len(lengths)), lengths), places, (len(lengths), width))


class Sparse(State):
    """Row r lies from `starts[r]` to `starts[r + 1]`, in rising order of `places`."""

    def __init__(self) -> None:
        self.bounds, self.entries = Axis(), Axis()
        self.starts = column(self.bounds, np.int64)
        self.places = column(self.entries, np.int32)
        self.values = column(self.entries, np.float64)

    def fill(self, matrix: Matrix) -> None:
        matrix.sort_indices()
        self.bounds.resize(len(matrix.indptr))
        self.entries.resize(matrix.nnz)
        self.starts[: self.bounds.size] = matrix.indptr
        self.places[: matrix.nnz], self.values[: matrix.nnz] = matrix.indices, matrix.data

    def matrix(self, width: int) -> Matrix:
        count = self.entries.size
        return checked_matrix(self.starts[: self.bounds.size], self.places[:count], self.values[:count], width)

    @kernel
    def value(self, row: int, place: int) -> float:
        low, high = self.starts[row], self.starts[row + 1]
        while low < high:
            middle = (low + high) >> 1
            if self.places[middle] < place:
                low = middle + 1
            else:
                high = middle
        return float(self.values[low]) if low < self.starts[row + 1] and self.places[low] == place else 0.0
