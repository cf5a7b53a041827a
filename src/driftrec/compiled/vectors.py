"""Arithmetic on float32 vectors that are padded to whole lanes."""

from driftrec.compiled.kernels import kernel
from driftrec.compiled.lanes import LANES, exp2, greatest, highest, load, multiply_add, spread, store, total
from driftrec.compiled.typed import Array

NOWHERE = -1e30  # the score of a lane that holds nothing


@kernel
def dot(first: Array, second: Array) -> float:
    sums = spread(0)
    for f in range(0, len(first), LANES):
        sums = multiply_add(load(first, f), load(second, f), sums)
    return float(total(sums))


@kernel
def add_scaled(target: Array, scale: float, vector: Array) -> None:
    for f in range(0, len(target), LANES):
        store(target, f, multiply_add(scale, load(vector, f), load(target, f)))


@kernel
def clear(vector: Array) -> None:
    for f in range(0, len(vector), LANES):
        store(vector, f, spread(0))


@kernel
def largest(values: Array, count: int) -> float:
    """Of the first `count`, rounded up to whole lanes."""
    best = spread(NOWHERE)
    for at in range(0, count, LANES):
        best = greatest(load(values, at), best)
    return float(highest(best))


@kernel
def softmax(scores: Array, count: int, shares: Array) -> None:
    """Shares in proportion to 2^score, of the first `count`, rounded up to whole lanes."""
    best, sums = largest(scores, count), spread(0)
    for at in range(0, count, LANES):
        store(shares, at, exp2(load(scores, at) - best))
        sums = sums + load(shares, at)
    scale = 1 / total(sums)
    for at in range(0, count, LANES):
        store(shares, at, load(shares, at) * scale)
