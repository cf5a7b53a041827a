"""Random numbers whose whole state is one saved count, so that a resumed run equals an unbroken one."""

from statistics import NormalDist

import numpy as np
import xxhash

from driftrec.compiled.kernels import kernel, routine
from driftrec.compiled.state import State, counter
from driftrec.compiled.typed import Array
from driftrec.compiled.words import scramble

_QUANTILES = np.array([NormalDist().inv_cdf((k + 0.5) / 1024) for k in range(1024)], np.float32)


@kernel
def hashed_below(key: int, bound: int) -> int:
    """A draw that needs no state: each key has its own."""
    return int((scramble(key) & 0xFFFFFFFF) * bound >> 32)


class Random(State):
    """SplitMix64. Each `purpose` gets its own sequence from a seed."""

    def __init__(self, seed: int, purpose: str) -> None:
        self.origin = xxhash.xxh3_64_intdigest(f"{seed} {purpose}".encode()) >> 3
        self.draws = counter(0)

    @kernel
    def bits(self) -> int:
        """32 random bits."""
        self.draws += 1
        return int(scramble(self.origin + self.draws) & 0xFFFFFFFF)

    @kernel
    def uniform(self) -> float:
        return self.bits() / 2.0**32

    @kernel
    def below(self, bound: int) -> int:
        return int(self.uniform() * bound)

    @routine
    def fill_normal(self, values: Array, count: int, deviation: float) -> None:
        """Set the first `count` values from a normal distribution, cut into 1,024 equally likely steps."""
        for k in range(count):
            values[k] = deviation * _QUANTILES[self.bits() & 1023]
