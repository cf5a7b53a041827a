"""Notices when a running mean, such as recall, falls."""

import math
import numbers
from collections.abc import Callable
from functools import cached_property

import numpy as np

from driftrec.compiled import Array, State, bind, counter, kernel, require
from driftrec.errors import InputError, quoted

BLOCK = 100  # values to a mean
SETTLING = 5  # blocks that set a new level before it is watched
MEMORY = 100  # blocks, of the level and of the noise
SLACK = 0.5  # deviations of a block that count for nothing
LARGEST_STEP = 3.0  # deviations, so that no one burst of events raises an alarm
THRESHOLD = 8.0


class DriftDetector(State):
    """Page's CUSUM, on the means of blocks of values from 0 to 1.

    A block's deviation is measured from the stream itself, since one user's events are far from independent.
    A rise raises no alarm, but starts a new level as a fall does.
    """

    def __init__(self) -> None:
        self.total, self.count = counter(0.0), counter(0)  # of the open block
        self.level, self.blocks = counter(0.0), counter(0)  # since the last change
        self.variance, self.measured = counter(0.0), counter(0)
        self.fall, self.rise = counter(0.0), counter(0.0)
        self.low_total, self.low_blocks = counter(0.0), counter(0)  # since `fall` was last zero
        self.before, self.after = counter(0.0), counter(0.0)  # the levels at the last alarm

    def update(self, value: float) -> bool:
        """Add a value, such as whether a list held what its user chose next. True if it raises an alarm."""
        if not (isinstance(value, numbers.Real | np.bool_) and 0 <= float(value) <= 1):
            raise InputError(f"A drift detector takes values from 0 to 1, not {quoted(value)}.")
        return self._bound_add(float(value))

    @cached_property
    def _bound_add(self) -> Callable[[float], bool]:
        return bind(self.add, float)

    @kernel
    def add(self, value: float) -> bool:
        self.total += value
        self.count += 1
        if self.count < BLOCK:
            return False
        mean, self.total, self.count = self.total / BLOCK, 0.0, 0
        if self.blocks >= SETTLING:
            self._weigh(mean)
        alarm = self.fall > THRESHOLD
        if alarm:
            self.after = self.low_total / max(self.low_blocks, 1)
        if alarm or self.rise > THRESHOLD:
            self.blocks, self.fall, self.rise = 0, 0.0, 0.0
        self._adapt(mean)
        return alarm

    @kernel
    def _weigh(self, mean: float) -> None:
        independent = (self.level * (1 - self.level) + 1 / BLOCK) / BLOCK
        deviation = math.sqrt(max(self.variance, independent) * (1 + 1 / min(self.blocks, MEMORY)))
        step = min(max((mean - self.level) / deviation, -LARGEST_STEP), LARGEST_STEP)
        if self.fall == 0:
            self.before, self.low_total, self.low_blocks = self.level, 0.0, 0
        self.low_total, self.low_blocks = self.low_total + mean, self.low_blocks + 1
        self.fall, self.rise = max(self.fall - step - SLACK, 0.0), max(self.rise + step - SLACK, 0.0)

    @kernel
    def _adapt(self, mean: float) -> None:
        # A change that is being confirmed must not pass for noise.
        if self.blocks and max(self.fall, self.rise) < THRESHOLD / 4:
            self.measured += 1
            self.variance += ((mean - self.level) ** 2 - self.variance) / min(self.measured, MEMORY)
        self.blocks += 1
        self.level += (mean - self.level) / min(self.blocks, MEMORY)

    @kernel
    def _scan(self, values: Array, start: int) -> int:
        for k in range(start, len(values)):
            if self.add(values[k]):
                return k
        return len(values)

    def alarms(self, values: Array) -> list[tuple[int, float, float]]:
        """Add each value. For each that raises an alarm: its place, the level before, and the level after."""
        values, found, place = np.array(values, np.float64), [], -1
        while (place := self._scan(values, place + 1)) < len(values):
            found.append((place, self.before, self.after))
        return found

    def restored(self) -> None:
        require(min(self.count, self.blocks, self.measured) >= 0 and 0 <= self.level <= 1, "the drift detector")
