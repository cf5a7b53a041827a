"""One query's way through the sources and the blend: candidates, a shortlist, and scores."""

import math

import numpy as np

from driftrec.compiled import State, fixed, kernel, routine
from driftrec.compiled.lanes import LANES, dots, exp2, highest_bit, lane, load, multiply_add, spread, store, total
from driftrec.compiled.vectors import NOWHERE, largest
from driftrec.models.auto import features as f
from driftrec.models.auto.candidates import Candidates
from driftrec.models.auto.situation import Situation
from driftrec.models.auto.sources import CACHED_ITEMS, Sources, Tastes
from driftrec.models.parts.blend import Blend, Scoring
from driftrec.models.parts.newcomers import Newcomers
from driftrec.ranking import Query, Ranking
from driftrec.ranking.filters import Filters

SHORTLIST = 64
MOST_CHOICES = 1024  # Of the items that a filter allows, this many of the most popular are scored, candidates or not.
OPTIMISM = 1.0  # A fresh item's odds are learned while it is seldom shown, so lists double them.


class Slate(State):
    """The scratch space of one reader. `items[:count]` have their features and scores in `scoring`.

    An item's score depends on the user and the moment, never on the filters or the length of the list.
    """

    def __init__(self, sources: Sources, blend: Blend, newcomers: Newcomers) -> None:
        self.sources, self.blend, self.newcomers = sources, blend, newcomers
        most = sources.most_candidates() + MOST_CHOICES
        self.situation = Situation()
        self.tastes = Tastes(sources)
        self.candidates = Candidates(sources.store.items.rows, most)
        self.scoring = Scoring(blend, most)
        self.items = fixed(np.int32, most + 2 * LANES, saved=False)
        self.count = 0
        self.log_total = 0.0  # log2 of the sum of 2^score over the shortlist, for newcomers
        self.block = fixed(np.float32, LANES + 1, LANES, saved=False)
        self.by_count = fixed(np.int64, 64, saved=False)
        self.prepared_at = -1  # the count of events when the slate was made, if learning may reuse it

    def start(self) -> None:
        self.block[LANES] = 1

    @routine
    def prepare(self, query: Query, filters: Filters) -> None:
        """Make and score the shortlist."""
        sources = self.sources
        self.situation.take(query)
        sources.describe(query, self.situation, self.scoring.context)
        self.blend.take_context(self.scoring)
        for k in range(self.situation.count if sources.store.items.rows.size > CACHED_ITEMS else 0):
            sources.prefetch_vectors(query.items[k])
        sources.propose(query, self.situation, self.tastes, self.candidates)
        sources.sum_tastes(query, self.situation, self.tastes)
        self._screen(filters)
        self.count = self.candidates.shortlist(SHORTLIST, self.items)
        self.score(query, 0)
        if sources.store.items.profiles.described:
            self._add_up_odds()

    @kernel
    def _add_up_odds(self) -> None:
        best, sums = largest(self.scoring.scores, self.count), spread(0)
        for at in range(0, self.count, LANES):
            sums = sums + exp2(load(self.scoring.scores, at) - best)
        self.log_total = best + math.log2(total(sums)) if self.count else 0.0

    @kernel
    def _screen(self, filters: Filters) -> None:
        candidates, held, pulse = self.candidates, self.sources.store, self.sources.pulse
        count = candidates.open_count = filters.keep_open(candidates.open_items, candidates.drop_faint())
        for k in range(count if held.items.rows.size > CACHED_ITEMS else 0):
            pulse.prefetch(candidates.open_items[k])
        by_rows, by_pulse = load(self.scoring.rough, 0), load(self.scoring.rough, f.PULSE)
        events, now = held.events, held.clock.now
        for at in range(0, count, LANES):
            for k in range(LANES):
                item = candidates.open_items[at + k]
                terms = multiply_add(pulse.features(item, events, now), by_pulse, candidates.features(item) * by_rows)
                store(self.block[k], 0, terms)
            store(candidates.rough, at, dots(self.block, None, 0, self.block[LANES]))

    @routine
    def score(self, query: Query, first: int) -> None:
        """Score the items from `first` on."""
        sources, held, rows = self.sources, self.sources.store, self.scoring.features
        first &= -LANES
        for k in range(first, self.count):
            if held.items.rows.size > CACHED_ITEMS:
                sources.prefetch_vectors(self.items[k])
            store(rows[k], 0, self.candidates.features(self.items[k]))
            store(rows[k], f.PULSE, sources.pulse.features(self.items[k], held.events, held.clock.now))
        for at in range(first, self.count, LANES):
            sources.add_costly_features(query, self.tastes, self.items, at, rows)
        self.blend.score(self.scoring, first, self.count)

    @kernel
    def place(self, item: int) -> int:
        for k in range(self.count):
            if self.items[k] == item:
                return k
        return -1

    @kernel
    def offer(self, query: Query, ranking: Ranking) -> None:
        """The shortlist and the newcomers; then, for a deep page or a narrow filter, all other candidates."""
        filters, first = ranking.filters, self.count
        if ranking.target >= 0 and self.sources.store.items.counts[ranking.target]:
            place = self.place(ranking.target)
            if place >= 0 or self.count > ranking.n:
                ranking.aim(self.scoring.scores[place] if place >= 0 else NOWHERE)
        self._offer_from(0, ranking)
        if self.sources.store.items.profiles.described:
            self._offer_newcomers(ranking)
        if filters.restricted or (ranking.count < ranking.n and ranking.close_section()):
            for item in self.items[:first]:
                filters.mark_listed(item)
            for item in self.candidates.items[1 : self.candidates.count + 1]:
                if filters.allows(item):
                    self._append(item)
            if filters.restricted:
                self._append_choices(filters)
            self.score(query, first)
            self._offer_from(first, ranking)

    @kernel
    def _append(self, item: int) -> None:
        self.items[self.count] = item
        self.count += 1

    @kernel
    def _offer_from(self, first: int, ranking: Ranking) -> None:
        counts, scores = self.sources.store.items.counts, self.scoring.scores
        for k in range(first, self.count):
            if ranking.settled:
                break
            if scores[k] >= ranking.floor and counts[self.items[k]]:
                ranking.offer(self.items[k], float(scores[k]))

    @kernel
    def _append_choices(self, filters: Filters) -> None:
        counts, choices = self.sources.store.items.counts, filters.choices[: filters.choice_count]
        least, room = 1, MOST_CHOICES
        if len(choices) > MOST_CHOICES:  # Find the power of two that the counts of the most popular reach.
            self.by_count[:] = 0
            for item in choices:
                self.by_count[highest_bit(counts[item] | 1)] += 1
            power, above = 63, 0
            while above + self.by_count[power] <= MOST_CHOICES:
                above += self.by_count[power]
                power -= 1
            least, room = 1 << power, MOST_CHOICES - above
        for item in choices:
            marginal = len(choices) > MOST_CHOICES and counts[item] < 2 * least
            if counts[item] >= least and (room or not marginal) and not self.candidates.places[item]:
                room -= marginal
                if filters.allows(item):
                    self._append(item)

    @kernel
    def newcomer_score(self, place: int, first_fresh: int, category: float, vector: float) -> float:
        """`place` is among those waiting, or -1."""
        stale = place < first_fresh
        return self.log_total + self.newcomers.log_odds(stale, first_fresh, category, vector) + OPTIMISM * (not stale)

    @kernel
    def _offer_newcomers(self, ranking: Ranking) -> None:
        held, filters, waiting = self.sources.store, ranking.filters, self.newcomers.waiting
        first_fresh = self.newcomers.first_fresh()
        narrow = filters.restricted and filters.choice_count <= MOST_CHOICES
        items, count = (filters.choices, filters.choice_count) if narrow else (waiting.items, waiting.count)
        for at in range(0, count, LANES):
            categories, vectors = self.tastes.likeness.of(items, at)
            for k in range(min(LANES, count - at)):
                item = items[at + k]
                if not narrow or (held.items.counts[item] == 0 and held.items.profiles.has_any(item)):
                    place = waiting.place(item) if narrow else at + k
                    category, vector = float(lane(categories, k)), float(lane(vectors, k))
                    ranking.offer(item, self.newcomer_score(place, first_fresh, category, vector))
