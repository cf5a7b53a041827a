"""Each vector's nearest others, exactly."""

import numpy as np

from driftrec.compiled import Array, kernel
from driftrec.compiled.lanes import LANES, at_least, load, lowest_bit, padded
from driftrec.ranking import Ranking

MOST_VECTORS = 200_000  # The work grows with the square of their number.
AT_ONCE = 1 << 22  # products


def nearest(vectors: Array, bonuses: Array, rows: Array, count: int) -> Array:
    """For each of `rows`, the `count` other rows j with the largest product with it, plus `bonuses[j]`."""
    size = len(vectors)
    found, ranking = np.zeros((len(rows), min(count, size - 1)), np.int32), Ranking.among(size)
    others = np.pad(np.column_stack([vectors, bonuses]).astype(np.float32), ((0, padded(size) - size), (0, 0)))
    step = max(AT_ONCE // size, 256)
    for start in range(0, len(rows) if found.size else 0, step):
        own = others[rows[start : start + step]]
        own[:, -1] = 1
        _keep_best(own @ others.T, size, rows[start : start + step], ranking, found[start : start + step])
    return found


@kernel
def _keep_best(scores: Array, size: int, rows: Array, ranking: Ranking, found: Array) -> None:
    for k in range(len(rows)):
        ranking.begin(found.shape[1], -1)
        for first in range(0, size, LANES):
            hopeful = at_least(load(scores[k], first), ranking.floor)
            while hopeful:
                other = first + lowest_bit(hopeful)
                hopeful &= hopeful - 1
                if other < size and other != rows[k]:
                    ranking.offer(other, float(scores[k, other]))
        for at in range(ranking.count):
            found[k, at] = ranking.items[at]
