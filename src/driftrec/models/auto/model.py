"""The settings of `auto`, and its answers to the engine."""

import math
from typing import Annotated, ClassVar

import numpy as np

from driftrec.compiled import State, counter, kernel, require, routine
from driftrec.compiled.lanes import LANES, lane
from driftrec.models.auto import features as f
from driftrec.models.auto.attribution import attribute
from driftrec.models.auto.situation import CONTEXT, TASTE_WINDOW, VISIT
from driftrec.models.auto.slate import SHORTLIST, Slate
from driftrec.models.auto.sources import Sources
from driftrec.models.learner import Learner
from driftrec.models.parts.blend import Blend
from driftrec.models.parts.newcomers import Newcomers
from driftrec.models.parts.pulse import FAST, SLOW
from driftrec.models.parts.successors import PRIOR
from driftrec.models.spec import Spec, setting
from driftrec.ranking import LONGEST_WINDOW, Query, Ranking
from driftrec.ranking.filters import Filters
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

# The blend has few weights. It learns from every event at first, and after each of these many from one in
# one more, down to one in `SPARSEST`. The sources always learn from all.
THINNING = 500_000
SPARSEST = 32


class Auto(Spec, frozen=True, kw_only=True):
    """A blend of successor rows, embeddings, popularity and the catalogue, all learned online.

    It needs no tuning. docs/models.md describes its sources and its blend.
    """

    name: ClassVar[str] = "auto"
    reads_virtual_items: ClassVar[bool] = True
    successors: Annotated[int, setting("links kept for each item, rounded up to 16s", 1, 1024)] = 128
    factors: Annotated[int, setting("the length of one embedding, and twice that of the other", 1, 512)] = 64

    def refusal(self, use: str) -> str | None:
        return "its blend needs all events, and weighs the context itself" if use == "pre-filter" else None

    def build(self, store: Store, seed: int) -> Learner:
        return AutoLearner(self, store, seed)


class AutoLearner(Learner):
    def __init__(self, spec: Auto, store: Store, seed: int) -> None:
        super().__init__(window=LONGEST_WINDOW if store.repeats else TASTE_WINDOW)
        self.store = store
        self.sources = Sources(store, spec.successors, spec.factors, seed)
        dimensions = store.context.kinds.joined
        self.blend = Blend(f.FEATURES + dimensions + dimensions % 2, f.CHEAP, CONTEXT, SHORTLIST, seed)
        self.newcomers = Newcomers(store)
        self.pace = counter(0.0)  # the mean of log2(1 + seconds since the user's last event), within visits
        self.filters = Filters(store)
        self.slate = self.new_scratch()

    def start(self) -> None:
        """A plain mixture, for the time before the blend has learned anything."""
        for gate in (self.blend.gate, self.blend.rough_gate):
            gate.values[0, [f.NEAR_GENTLE, f.NEAR_TYPED, f.NEXT_LAST, f.PULSE + FAST, f.PULSE + SLOW]] = 2, 2, 1, 1, 1
        self.blend.gate.values[0, [f.SEQUENCE, f.KINSHIP, f.CATEGORY, f.VECTOR]] = 0.5
        self.blend.gate.values[0, f.FEATURES : len(self.blend.inner.values)] = 0.3

    def new_scratch(self) -> Slate:
        return Slate(self.sources, self.blend, self.newcomers)

    def scratch_for_evaluation(self) -> State:
        return self.slate

    def attribute(self, query: Query, scratch: Slate, item: int, score: float) -> dict[str, float]:
        if not self.store.items.counts[item]:
            return {"baseline": scratch.log_total, "catalogue": score - scratch.log_total}
        return attribute(self.blend, scratch.scoring, scratch.count - 1)

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return self.sources.lifts.reserve()

    @routine
    def learn(self, event: Event, query: Query) -> None:
        slate, events, own = self.slate, self.store.events, self.store.events - self.store.examples
        self.sources.prefetch_lesson(event.item, query)
        repeat = self.store.seen.marks(event.user, event.item) != 0
        if query.count:
            if own % min(1 + own // THINNING, SPARSEST) == 0:
                self._teach_blend(query, event.item)
            if slate.prepared_at != events:
                slate.situation.take(query)
                self.sources.sum_causes(query, slate.situation, slate.tastes)
            silence = max(query.time - query.times[0], 0.0)
            if silence < VISIT:
                self.pace += (math.log2(1 + silence) - self.pace) * max(1 / (own + 1), 0.001)
        self.sources.learn(event, query, slate.situation, slate.tastes, self.store.kinds.weights[event.kind], repeat)

    @kernel
    def learn_example(self, event: Event, query: Query, weight: float, repeat: bool) -> None:
        """The list that the user was given depends on all that they have had, so the blend learns nothing."""
        slate = self.slate
        self.sources.prefetch_lesson(event.item, query)
        if query.count:
            slate.situation.take(query)
            self.sources.sum_causes(query, slate.situation, slate.tastes)
        self.sources.learn(event, query, slate.situation, slate.tastes, weight, repeat)

    @kernel
    def _teach_blend(self, query: Query, item: int) -> None:
        """Make the list that the user would have been given, and learn from where the item was in it."""
        slate = self.slate
        self.filters.begin(query.user, query.time)
        if self.filters.is_open(item):
            if slate.prepared_at != self.store.events:
                slate.prepare(query, self.filters)
                slate.prepared_at = self.store.events
            chosen = slate.place(item)
            if chosen >= 0:
                self.blend.learn(slate.scoring, slate.count, chosen)
            if self.newcomers.waiting.count:
                self.newcomers.learn(slate.tastes.likeness, item)

    @kernel
    def _prepare(self, query: Query, slate: Slate, filters: Filters) -> None:
        if query.user == ABSENT:  # The history has no times, so it is taken as one visit at this site's pace.
            query.time = self.store.clock.now
            for k in range(query.count):
                query.times[k] = query.time - (k + 1) * math.floor(2**self.pace - 0.5)
        slate.prepare(query, filters)

    @routine
    def score(self, query: Query, scratch: Slate, ranking: Ranking) -> None:
        if not query.count:
            return
        self._prepare(query, scratch, ranking.filters)
        shortlisted = scratch.count
        scratch.offer(query, ranking)
        scratch.prepared_at = self.store.events if scratch.count == shortlisted else -1

    @kernel
    def appraise(self, query: Query, scratch: Slate, ranking: Ranking, item: int) -> float:
        if not query.count:
            return math.nan
        self._prepare(query, scratch, ranking.filters)
        scratch.items[scratch.count] = item
        scratch.count += 1
        scratch.score(query, scratch.count - 1)
        if self.store.items.counts[item]:
            return float(scratch.scoring.scores[scratch.count - 1])
        if not self.store.items.profiles.has_any(item):
            return math.nan
        row, place = scratch.scoring.features[scratch.count - 1], self.newcomers.waiting.place(item)
        return scratch.newcomer_score(place, self.newcomers.first_fresh(), float(row[f.CATEGORY]), float(row[f.VECTOR]))

    @routine
    def similar(self, item: int, scratch: Slate, ranking: Ranking) -> None:
        """The items that occur near this one, by cosine; then those that the catalogue describes alike."""
        near = self.sources.near
        for at in range(near.sizes[item]):
            other = near.items[item, at]
            both = (near.totals[item] + PRIOR) * (near.totals[other] + PRIOR)
            ranking.offer(other, near.weights[item, at] / math.sqrt(both))
        if self.store.items.profiles.has_any(item) and ranking.close_section():
            items, likeness, size = scratch.items, scratch.tastes.likeness, self.store.items.rows.size
            items[0] = item
            likeness.take(items, scratch.block[LANES], 1)
            for first in range(0, size, LANES):
                for k in range(LANES):
                    items[k] = min(first + k, size - 1)
                categories, vectors = likeness.of(items, 0)
                for k in range(min(LANES, size - first)):
                    if lane(categories + vectors, k) > 0:
                        ranking.offer(first + k, float(lane(categories + vectors, k)))

    def restored(self) -> None:
        require(0 <= self.pace <= np.log2(1 + VISIT), "the pace of visits")
