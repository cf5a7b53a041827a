"""When a batch model is fitted."""

import math
from typing import Any

from driftrec.compiled import counter, kernel, routine
from driftrec.models.context import with_context
from driftrec.models.learner import Learner
from driftrec.models.parts.drift import DriftDetector
from driftrec.models.spec import DOUBLING, BatchSpec, Spec
from driftrec.models.wrapper import Wrapper
from driftrec.ranking import Query, Ranking
from driftrec.store import Event, Store

NEVER = -1
WATCHED_LIST = 10  # items
# The fits that drift calls for are at least so many events apart, and so large a share of all, which bounds their cost.
LEAST_PAUSE, LEAST_SHARE = 1000, 0.02


def learner_of(spec: Spec, store: Store, seed: int) -> Learner:
    """A spec's learner, within whatever its context and its schedule need."""
    learner = with_context(spec, store, seed)
    if not isinstance(spec, BatchSpec):
        return learner
    return (Watched if spec.refit_on_drift else Scheduled)(learner, spec, store)


class Scheduled(Wrapper):
    """A model that offers nothing until its first fit."""

    def __init__(self, inner: Learner, spec: BatchSpec, store: Store) -> None:
        super().__init__(inner)
        self.spec, self.store = spec, store
        self.next_fit = counter(spec.start)
        self.fits = counter(0)

    def fit(self) -> None:
        if self.store.events:
            self.inner.fit()
            pause = self.store.events if self.spec.refit_every == DOUBLING else int(self.spec.refit_every)
            self.next_fit = self.store.events + pause if pause else NEVER
            self.fits += 1

    def fit_if_due(self) -> None:
        if self.store.events == self.next_fit:
            self.fit()

    def status(self) -> dict[str, Any]:
        return {"fits": self.fits}

    @kernel
    def due(self) -> bool:
        return self.store.events == self.next_fit

    @routine
    def learn(self, event: Event, query: Query) -> None:
        self.inner.learn(event, query)

    @routine
    def score(self, query: Query, scratch: Any, ranking: Ranking) -> None:
        if self.fits:
            self.inner.score(query, scratch, ranking)

    @kernel
    def appraise(self, query: Query, scratch: Any, ranking: Ranking, item: int) -> float:
        return self.inner.appraise(query, scratch, ranking, item) if self.fits else math.nan

    @routine
    def similar(self, item: int, scratch: Any, ranking: Ranking) -> None:
        if self.fits:
            self.inner.similar(item, scratch, ranking)


class Watched(Scheduled):
    """It tests each event before it learns it, and is fitted again when its recall falls.

    That fit has seen little of what changed, so others follow, each twice as long after the alarm as the last.
    """

    def __init__(self, inner: Learner, spec: BatchSpec, store: Store) -> None:
        super().__init__(inner, spec, store)
        self.learning_window = max(inner.window, inner.learning_window)
        self.detector = DriftDetector()
        self.alarmed_at = counter(NEVER)
        self.earliest = counter(0)  # for the next fit
        self.scratch, self.ranking = inner.new_scratch(), Ranking(store)

    def fit(self) -> None:
        super().fit()
        events = self.store.events
        self.earliest = events + max(LEAST_PAUSE, int(LEAST_SHARE * events))
        if self.alarmed_at != NEVER:
            self._fit_by(2 * events - self.alarmed_at)

    @kernel
    def _fit_by(self, events: int) -> None:
        when = max(events, self.earliest)
        self.next_fit = when if self.next_fit == NEVER else min(self.next_fit, when)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        if self.fits and query.length:
            ranking = self.ranking
            ranking.filters.begin(query.user, query.time)
            if ranking.filters.is_open(event.item):
                ranking.begin(WATCHED_LIST, event.item)
                self.inner.score(query, self.scratch, ranking)
                if self.detector.add(1.0 * (ranking.target_rank() > 0)):
                    self.alarmed_at = self.store.events + 1
                    self._fit_by(self.alarmed_at)
        self.inner.learn(event, query)
