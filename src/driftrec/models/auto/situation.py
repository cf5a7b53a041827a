"""What a history says about the moment: which of its events still matter, and the blend's context."""

import math

import numpy as np

from driftrec.compiled import Array, State, fixed, kernel
from driftrec.compiled.lanes import LANES, greatest, load, rough_log2, store
from driftrec.ranking import Query

VISIT = 1800.0  # seconds of silence that end a visit, where there are no sessions
DAY = 86_400.0
TASTE_WINDOW = 32  # events
ACROSS_VISITS = 0.7  # what is left of an event's weight after each break
CONTEXT = 2 * LANES

# The first half of the context is log2(1 + a measure) * scale - centre.
_MEASURES = {
    "a constant": (0, -1),
    "the length of the history": (1 / 3, 1),
    "seconds since the last event": (1 / 8, 1),
    "whether the visit has ended": (1, 0),
    "whether a day has passed": (1, 0),
    "whether no time has passed": (1, 0),
    "events in the last visit": (1 / 3, 0.5),
    "seconds between the last two": (1 / 8, 0.5),
    "whether there is only one": (1, 0),
    "events at the last one's time": (1 / 2, 0.5),
    "the mean seconds between events": (1 / 8, 1),
    "the weight of the last one's type": (1, 1),
    "the evidence on what follows the last item": (1 / 4, 1),
    "how well the last steps followed the rows": (1, 1),
    "the user's share of repeats": (2, 0),
    "padding": (0, 0),
}
_SCALES, _CENTRES = np.array(list(_MEASURES.values()), np.float32).T.copy()


@kernel
def same_visit(session: int, time: float, earlier_session: int, earlier_time: float) -> bool:
    return session == earlier_session if session and earlier_session else time - earlier_time < VISIT


class Situation(State):
    def __init__(self) -> None:
        self.count = 0  # events that shape the taste
        self.visit = 0  # events in the last visit
        self.ended = False
        self.nearness = fixed(np.float32, TASTE_WINDOW, saved=False)  # falls at each break between visits
        self.heard = fixed(np.float32, TASTE_WINDOW, saved=False)  # 1, or 0 if muted
        self.fading = fixed(np.float32, TASTE_WINDOW, saved=False)  # weights of unit length, as 1 / distance
        self.flat = fixed(np.float32, TASTE_WINDOW, saved=False)  # the same, as the squares of the types' weights

    @kernel
    def take(self, query: Query) -> None:
        count = self.count = min(query.count, TASTE_WINDOW)
        self.ended = not same_visit(query.session, query.time, query.sessions[0], query.times[0])
        self.visit, nearness, squares, flat_squares = 1, 1.0, 0.0, 0.0
        for k in range(count):
            if k and not same_visit(query.sessions[k - 1], query.times[k - 1], query.sessions[k], query.times[k]):
                nearness = max(nearness * ACROSS_VISITS, 0.25)
            elif self.visit == k:
                self.visit += 1
            self.nearness[k] = nearness
            self.fading[k] = nearness / (k + 1)
            self.flat[k] = query.weights[k] ** 2
            squares, flat_squares = squares + self.fading[k] ** 2, flat_squares + self.flat[k] ** 2
        fading_scale, flat_scale = 1 / math.sqrt(squares), 1 / math.sqrt(flat_squares)
        for k in range(count):
            heard = query.items[k] != query.muted
            self.heard[k] = heard
            self.fading[k] *= heard * fading_scale
            self.flat[k] *= heard * flat_scale

    @kernel
    def describe(self, query: Query, evidence: float, followed: float, repeating: float, context: Array) -> None:
        """Write the first half of the context."""
        times, ties = query.times, 1
        while ties < self.count and times[ties] == times[0]:
            ties += 1
        # Within a visit the blend has only ever been told the time of the newest event, so it is here too.
        now = query.time if self.ended else min(query.time, query.store.clock.now)
        silence = max(now - times[0], VISIT) if self.ended else min(now - times[0], VISIT)
        measures = (
            0.0,
            float(query.length),
            silence,
            1.0 * self.ended,
            1.0 * (silence > DAY),
            1.0 * (silence < 1),
            float(self.visit),
            times[0] - times[min(query.count - 1, 1)],
            1.0 * (query.count == 1),
            float(ties),
            (now - times[self.count - 1]) / self.count,
            float(query.weights[0]) * 1.0,
            evidence,
            followed,
            repeating,
            0.0,
        )
        for k in range(LANES):
            context[k] = measures[k]
        store(context, 0, rough_log2(1 + greatest(load(context, 0), 0)) * load(_SCALES, 0) - load(_CENTRES, 0))
