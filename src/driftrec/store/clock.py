"""The present, as the events tell it. Nothing reads the machine's clock."""

from driftrec.compiled import State, counter, kernel, require

LEAP = 30 * 86_400.0  # seconds


class Clock(State):
    """`now` is the time of the newest event, unless that one event was far ahead of all those around it."""

    def __init__(self) -> None:
        self.now = counter(0.0)
        self.confirmed = counter(0.0)  # The same, but it takes two events to move it by a leap.

    @kernel
    def observe(self, time: float) -> None:
        if time > self.now + LEAP:
            self.confirmed, self.now = self.now, time
        elif time >= self.now - LEAP:
            self.confirmed = self.now = max(self.now, time)
        else:
            self.confirmed = self.now = max(self.confirmed, time)

    def restored(self) -> None:
        require(0 <= self.confirmed <= self.now < 1e12, "the clock")
