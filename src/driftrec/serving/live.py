"""A model's running recall."""

import msgspec
import numpy as np

from driftrec.answers import Alarm
from driftrec.compiled import Array
from driftrec.compiled.snapshot import capture
from driftrec.models.parts.drift import DriftDetector

LIST = 10  # items
WINDOW = 2000  # scored events
POINT = 250  # scored events between points of the curve
POINTS, ALARMS = 240, 20  # that are kept


class Tally(msgspec.Struct):
    """What is stored of a score."""

    position: int = 0
    """Of the log. Events up to there are not scored again when they are replayed."""
    scored: int = 0
    hits: int = 0
    recent: bytes = b""
    curve: list[tuple[float, float]] = []
    alarm_count: int = 0
    alarms: list[Alarm] = []
    detector: dict[str, int | float] = {}


class LiveScore:
    def __init__(self, tally: Tally | None) -> None:
        self.tally, self.detector = tally or Tally(), DriftDetector()
        for name, value in self.tally.detector.items():
            setattr(self.detector, name, value)

    def add(self, hits: Array, time: float) -> list[Alarm]:
        """Returns the alarms that these raise."""
        tally = self.tally
        tally.recent = (tally.recent + hits.tobytes())[-WINDOW:]
        if (tally.scored + len(hits)) // POINT > tally.scored // POINT:
            tally.curve = [*tally.curve, (time, tally.recent.count(1) / len(tally.recent))][-POINTS:]
        tally.scored, tally.hits = tally.scored + len(hits), tally.hits + int(np.count_nonzero(hits))
        alarms = [Alarm(time, before, after) for _, before, after in self.detector.alarms(hits)]
        tally.alarms, tally.alarm_count = (tally.alarms + alarms)[-ALARMS:], tally.alarm_count + len(alarms)
        return alarms

    def stored(self) -> Tally:
        return msgspec.structs.replace(self.tally, detector=capture(self.detector)[0])
