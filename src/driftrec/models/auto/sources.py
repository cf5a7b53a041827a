"""All that `auto` knows about items: it learns each event, proposes candidates, and gives their features."""

import numpy as np

from driftrec.compiled import Array, State, fixed, kernel, routine
from driftrec.compiled.lanes import LANES, lane, load, spread, store
from driftrec.compiled.vectors import clear
from driftrec.compiled.words import prefetch
from driftrec.models.auto import features as f
from driftrec.models.auto.candidates import Candidates
from driftrec.models.auto.situation import TASTE_WINDOW, Situation, same_visit
from driftrec.models.parts.embedding import SAMPLE, Embedding, Negatives
from driftrec.models.parts.lifts import Lifts, NoLifts
from driftrec.models.parts.newcomers import Likeness
from driftrec.models.parts.pulse import FAST, SLOW, Leaders, Pulse
from driftrec.models.parts.successors import PRIOR, Successors
from driftrec.ranking import LONGEST_WINDOW, Query
from driftrec.store import Event, Store

# `near` links an event to the user's last REACH items, both ways; `next` to the last two, forward, and forgets.
REACH, NEXT_REACH = 8, 2
NEXT_WIDTH, NEXT_MEMORY = 16, 30.0
BACKWARD = 0.7  # the weight of a link against the order of events
ACROSS_VISITS = 0.35
OF_A_REPEAT = 0.3  # Where lists hold no repeats, a return to an item says little about what they should hold.

NEAR_ROWS, NEXT_ROWS = 6, 3  # last items whose rows a query reads
WHOLE_ROWS = 3  # Of the other `near` rows, only the heavier entries are read.
SECOND_STEPS, SECOND_STEP_FROM = 6, 3  # The best few successors of the last few items have their rows read too.
CACHED_ITEMS = 8192  # The rows and vectors of fewer stay in the processor's cache.
HOT, STEADY = 64, 32  # popular items among every query's candidates


class Tastes(State):
    """A history as each embedding, and the catalogue, sees it."""

    def __init__(self, sources: "Sources") -> None:
        sequence, kinship = (each.causes.width for each in (sources.sequence, sources.kinship))
        self.sequence = fixed(np.float32, 2, sequence, saved=False)  # of causes, and of effects
        self.kinship = fixed(np.float32, 3, kinship, saved=False)  # fading, flat, and of the last item
        self.likeness = Likeness(sources.store)
        self.shares = fixed(np.float32, 2, LANES, saved=False)  # what a row adds, per weight and per entry
        self.best = fixed(np.int32, SECOND_STEPS, saved=False)
        self.best_sums = fixed(np.float32, SECOND_STEPS, saved=False)


class Sources(State):
    def __init__(self, held: Store, successors: int, factors: int, seed: int) -> None:
        self.store = held
        items = held.items.rows
        self.near = Successors(items, successors, seed)
        self.next = Successors(items, NEXT_WIDTH, seed + 1, NEXT_MEMORY)
        self.pulse = Pulse(items)
        self.hot, self.steady = Leaders(items, HOT), Leaders(items, STEADY)
        self.negatives = Negatives(items, seed)
        self.sequence = Embedding(items, (factors + 1) // 2, self.negatives, tied=False)
        self.kinship = Embedding(items, factors, self.negatives, tied=True)
        self.lifts = Lifts(held) if held.context.kinds.joined else NoLifts()
        # Fields, not constants, so that the ablation benchmark can turn each off.
        self.near_rows, self.next_rows, self.second_steps = NEAR_ROWS, NEXT_ROWS, SECOND_STEPS

    def most_candidates(self) -> int:
        return (NEAR_ROWS + SECOND_STEPS) * self.near.width + NEXT_ROWS * NEXT_WIDTH + LONGEST_WINDOW + HOT + STEADY

    @routine
    def prefetch_lesson(self, item: int, query: Query) -> None:
        """In a large catalogue, most of learning is waiting for memory, which can fetch many rows side by side."""
        if self.store.items.rows.size > CACHED_ITEMS:
            for k in range(min(query.count, TASTE_WINDOW)):
                self.sequence.causes.prefetch(query.items[k])
                self.kinship.causes.prefetch(query.items[k])
            for k in range(min(query.count, REACH)):
                self.near.prefetch_keys(query.items[k])
            for k in range(min(query.count, NEXT_REACH)):
                self.next.prefetch(query.items[k])
            self.near.prefetch(item)
            self.pulse.prefetch(item)

    @routine
    def learn(
        self, event: Event, query: Query, situation: Situation, tastes: Tastes, weight: float, repeat: bool
    ) -> None:
        """Unless the query is empty, the situation and the tastes' causes are its own. `weight` is its type's."""
        held, item = self.store, event.item
        within = query.count > 0 and same_visit(event.session, event.time, query.sessions[0], query.times[0])
        if held.items.counts[item] == 0:
            self.sequence.welcome(item)
            self.kinship.welcome(item)
        self.negatives.draw_against(item)
        if query.count:
            for other in self.negatives.sample[: SAMPLE * (held.items.rows.size > CACHED_ITEMS)]:
                self.sequence.effects.prefetch(other)
                self.kinship.causes.prefetch(other)
            strength = np.sqrt(weight) * (OF_A_REPEAT if repeat and not held.repeats else 1.0)
            self._link(item, strength, query, situation.visit if within else 0)
            self.sequence.learn(query.items, situation.fading, situation.count, tastes.sequence[0])
            self.kinship.learn(query.items, situation.fading, situation.count, tastes.kinship[0])
        self.pulse.add(item, held.events, held.clock.now, query.length, within, repeat)
        self.lifts.add(event)
        self.hot.update(item, self.pulse.standing(item, FAST))
        self.steady.update(item, self.pulse.standing(item, SLOW))

    @kernel
    def _link(self, item: int, weight: float, query: Query, visit: int) -> None:
        for k in range(min(query.count, REACH)):
            earlier = query.items[k]
            link = weight * (1.0 if k < visit else ACROSS_VISITS) / ((k + 1) * (1 + k / 5))
            self.near.add(earlier, item, link)
            if earlier != item:
                self.near.add(item, earlier, link * BACKWARD)
            if k < NEXT_REACH:
                self.next.add(earlier, item, link / (k + 1))

    @kernel
    def describe(self, query: Query, situation: Situation, context: Array) -> None:
        held, items, last = self.store, query.items, min(query.count, 4)
        followed, pulse = 0.0, spread(0)
        for k in range(last):
            pulse = pulse + self.pulse.features(items[k], held.events, held.clock.now)
            if k + 1 < query.count:
                followed += 2 * (self.next.place(items[k + 1], items[k]) < self.next.sizes[items[k + 1]]) / (k + 1)
        repeating = 1 - held.seen.counts[query.user] / query.length if query.user >= 0 else 0.0
        situation.describe(query, self.next.evidence[items[0]], followed, repeating, context)
        store(context, LANES, pulse * (0.5 / last))

    @kernel
    def propose(self, query: Query, situation: Situation, tastes: Tastes, candidates: Candidates) -> None:
        """The user's own items and the popular ones, and then those that rows name."""
        for k in range(min(query.count, self.near_rows)):
            self.near.prefetch(query.items[k])
            self.next.prefetch(query.items[k])
        candidates.clear()
        for k in range(query.count if self.store.repeats else 0):
            if query.items[k] != query.muted:
                sums = candidates.sums[candidates.add(query.items[k])]
                sums[f.OWN_COUNT] += 1
                sums[f.OWN_RECENCY] += 4 / (k + 1)
                sums[f.OWN_VISIT] += k < situation.visit
        for leaders in (self.hot, self.steady):
            for item in leaders.items:
                candidates.add(item)
        candidates.unlinked = candidates.count
        rows = min(query.count, self.near_rows)
        for k in range(min(query.count, self.next_rows)):
            self._add_next_row(query.items[k], k, situation, tastes.shares[0], candidates)
        for k in range(rows):
            self._add_near_row(query, k, rows, situation, tastes.shares, candidates)
            if k == min(rows, SECOND_STEP_FROM) - 1:
                self._choose_second_step(query, tastes, candidates)
        if rows:
            self._take_second_step(tastes, candidates)

    @kernel
    def _add_next_row(self, row: int, k: int, situation: Situation, shares: Array, candidates: Candidates) -> None:
        share = situation.heard[k] * self.next.share_per_weight(row, 2.0)
        if share:
            clear(shares)
            shares[f.NEXT_LAST], shares[f.NEXT_FADING] = share * (k == 0), share * 0.7**k * situation.nearness[k]
            candidates.add_row(self.next, row, load(shares, 0), spread(0))

    @kernel
    def _add_near_row(
        self, query: Query, k: int, rows: int, situation: Situation, shares: Array, candidates: Candidates
    ) -> None:
        row = query.items[k]
        share = situation.heard[k] * self.near.share_per_weight(row, PRIOR)
        if share:
            per_weight, per_entry, evidence = shares[0], shares[1], self.near.evidence[row] + PRIOR
            clear(per_weight)
            per_weight[f.NEAR_LAST], per_weight[f.NEAR_SECOND] = share * (k == 0), share * (k == 1)
            per_weight[f.NEAR_TYPED] = share * 0.7**k * max(query.weights[k] - 1, 0)
            per_weight[f.NEAR_STEEP] = share * 0.5**k
            per_weight[f.NEAR_GENTLE] = share * 0.8**k * situation.nearness[k] / 2
            per_weight[f.NEAR_FLAT] = share / rows
            per_weight[f.NEAR_VISIT] = share * (k < situation.visit) / min(situation.visit, rows)
            per_weight[f.NEAR_COUNT] = share * evidence * 0.6**k
            per_weight[f.NEAR_SURE] = share * np.sqrt(evidence) * 0.9**k * 0.3
            per_entry[f.NEAR_ROWS] = 0.9**k
            if k < WHOLE_ROWS:
                candidates.add_row(self.near, row, load(per_weight, 0), load(per_entry, 0))
            else:
                candidates.add_heavy(self.near, row, load(per_weight, 0), load(per_entry, 0))

    @kernel
    def _choose_second_step(self, query: Query, tastes: Tastes, candidates: Candidates) -> None:
        """The strongest successors so far. Their own rows reach further where the data is thin."""
        candidates.strongest(query.items[: min(query.count, NEAR_ROWS)], tastes.best, tastes.best_sums)
        for item in tastes.best:
            self.near.prefetch(item)

    @kernel
    def _take_second_step(self, tastes: Tastes, candidates: Candidates) -> None:
        best, sums, shares = tastes.best, tastes.best_sums, tastes.shares[0]
        clear(shares)
        for k in range(self.second_steps):
            shares[f.TWO_STEPS] = 10 * sums[k] * self.near.share_per_weight(best[k], PRIOR) if sums[k] else 0.0
            if shares[f.TWO_STEPS]:
                candidates.add_heavy(self.near, best[k], load(shares, 0), spread(0))

    @routine
    def sum_causes(self, query: Query, situation: Situation, tastes: Tastes) -> None:
        """The tastes that learning needs."""
        self.sequence.causes.add_up(query.items, situation.fading, situation.count, tastes.sequence[0])
        self.kinship.causes.add_up(query.items, situation.fading, situation.count, tastes.kinship[0])

    @kernel
    def sum_tastes(self, query: Query, situation: Situation, tastes: Tastes) -> None:
        items, count = query.items, situation.count
        self.sum_causes(query, situation, tastes)
        self.sequence.effects.add_up(items, situation.fading, min(count, 8), tastes.sequence[1])
        self.kinship.causes.add_up(items, situation.flat, count, tastes.kinship[1])
        self.kinship.causes.add_up(items, situation.heard, 1, tastes.kinship[2])
        if self.store.items.profiles.described:
            tastes.likeness.take(items, situation.fading, min(count, 16))

    @kernel
    def prefetch_vectors(self, item: int) -> None:
        prefetch(self.sequence.causes.values, item)
        prefetch(self.sequence.effects.values, item)
        prefetch(self.kinship.causes.values, item)

    @kernel
    def add_costly_features(self, query: Query, tastes: Tastes, items: Array, at: int, rows: Array) -> None:
        """For the 16 items from `at`."""
        category = vector = spread(0)
        if self.store.items.profiles.described:
            category, vector = tastes.likeness.of(items, at)
        forward = self.sequence.effects.products(items, at, tastes.sequence[0]) * 0.5
        backward = self.sequence.causes.products(items, at, tastes.sequence[1]) * 0.5
        fading = self.kinship.causes.products(items, at, tastes.kinship[0]) * 0.5
        flat = self.kinship.causes.products(items, at, tastes.kinship[1]) * 0.5
        last = self.kinship.causes.products(items, at, tastes.kinship[2]) * 0.5
        for k in range(LANES):
            row = rows[at + k]
            row[f.SEQUENCE], row[f.SEQUENCE_BACKWARD] = lane(forward, k), lane(backward, k)
            row[f.KINSHIP], row[f.KINSHIP_FLAT], row[f.KINSHIP_LAST] = lane(fading, k), lane(flat, k), lane(last, k)
            row[f.CATEGORY], row[f.VECTOR] = lane(category, k), lane(vector, k)
        for dimension, virtual in enumerate(query.context.virtual):
            for k in range(at, at + LANES):
                rows[k, f.FEATURES + dimension] = np.log2(self.lifts.of(items[k], dimension, virtual))
        for k in range(at, at + LANES if self.store.repeats else at):
            had = query.user >= 0 and items[k] != query.muted and self.store.seen.marks(query.user, items[k]) != 0
            rows[k, f.HAD] = had or rows[k, f.OWN_COUNT] > 0
