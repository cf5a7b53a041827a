"""What a log says of pairs of items, where enough users say it."""

import math

import numpy as np

from driftrec.compiled import Array, State, kernel
from driftrec.compiled.lanes import LANES, load, store
from driftrec.compiled.vectors import dot
from driftrec.models.mixture.sequences import Sequences
from driftrec.models.mixture.vectors import RANK, Company
from driftrec.models.parts.nearest import nearest
from driftrec.ranking import Ranking
from driftrec.store.vocabulary import ABSENT

WINDOW = 20  # events either way, within which two items are a pair
SHARED_WINDOW = 40  # and within which their contexts overlap

# The counts of a pair. Each user adds at most 1 to each.
USERS, FORWARD, BACKWARD, NEXT, LATELY, CLOSE = range(6)
COUNTS = 6
# An item's users, each counted by 2^(-rate * age), and what is added before the logarithm.
FADINGS = ((0, 1.0), (8, 0.3), (40, 0.1), (200, 0.05))


class Evidence:
    """Everything here comes from items that have `min_users`, and from pairs that have as many."""

    def __init__(self, log: Sequences, min_users: int, width: int, random: np.random.Generator) -> None:
        self.log, self.width = log, width
        self.company = Company(log, random)
        self.known = np.flatnonzero(log.audiences)
        items, ages = log.items[log.firsts], log.ages[log.firsts]
        faded = [np.bincount(items, np.exp2(-rate * ages), log.size) + least for rate, least in FADINGS]
        self.popularity = np.log(np.column_stack(faded))
        self._directions = self.company.directions(RANK)[self.known]
        self._pairs = _Pairs(log, self.company, min_users, width)

    def candidates(self, rows: Array) -> tuple[Array, Array, Array]:
        """The pairs that might deserve a link from these items: their sources, targets and features."""
        bonuses = 0.05 * self.popularity[self.known, 1]
        near = self.known[nearest(self._directions, bonuses, np.searchsorted(self.known, rows), 2 * self.width)]
        targets = np.full((len(rows), 3 * self.width), ABSENT)
        found = np.zeros((*targets.shape, COUNTS + 1), np.float32)
        self._pairs.describe(rows, near, targets, found)
        at = np.nonzero(targets != ABSENT)
        sources, targets, found = rows[at[0]], targets[at], found[at]
        cosine, counted = found[:, COUNTS], found[:, USERS] > 0
        own, other, other_lately = self.popularity[sources, 0], *self.popularity[targets, :2].T
        features = [np.ones(len(found)), counted, *np.log(found[:, :COUNTS] + 0.5).T, cosine, cosine * cosine * cosine]
        features += [cosine * counted, own, other, other_lately, cosine * own, counted * own, counted * other]
        return sources, targets, np.array(features, np.float32).T


class _Pairs(State):
    def __init__(self, log: Sequences, company: Company, min_users: int, width: int) -> None:
        self.users, self.items, self.firsts, self.audiences = log.users, log.items, log.firsts, log.audiences
        self.lately = np.exp2(-8 * log.ages)
        self.contexts, self.sums = company.contexts, company.sums
        self.min_users, self.width = min_users, width
        self.events = np.argsort(log.items, kind="stable")  # item by item, from `starts`
        self.starts = np.concatenate([[0], np.cumsum(np.bincount(log.items, minlength=log.size))])
        self.ranking = Ranking.among(log.size)
        self.counts = np.zeros((log.size, COUNTS))
        self.last_user, self.place = np.full((2, log.size), ABSENT)
        self.touched = np.zeros(log.size, np.int64)
        self.shared = np.zeros(3 * width, np.int64)
        self.own_rest, self.other_rest = np.zeros((2, 3 * width, company.sums.shape[1]), np.float32)

    @kernel
    def describe(self, rows: Array, near: Array, targets: Array, found: Array) -> None:
        """For each row, list its most counted pairs and then its `near` items, each with its counts and its cosine."""
        for k in range(len(rows)):
            touched = self._count(rows[k])
            listed = self._choose(touched, near[k], targets[k], found[k])
            self._cosines(rows[k], targets[k, :listed], found[k])
            for other in self.touched[:touched]:
                self.counts[other][:] = 0
                self.last_user[other] = ABSENT

    @kernel
    def _count(self, item: int) -> int:
        touched = 0
        for event in self.events[self.starts[item] : self.starts[item + 1]]:
            user = self.users[event]
            for step in range(2, 2 * WINDOW + 2):
                distance, forward = step >> 1, step & 1 == 0
                at = event + distance if forward else event - distance
                if 0 <= at < len(self.users) and self.users[at] == user:
                    other = self.items[at]
                    if other != item and self.last_user[other] != user:
                        counts, self.last_user[other] = self.counts[other], user
                        if not counts[USERS]:
                            self.touched[touched] = other
                            touched += 1
                        counts[USERS] += 1
                        counts[FORWARD if forward else BACKWARD] += 1 / distance
                        counts[NEXT] += step == 2
                        counts[LATELY] += self.lately[event] / distance
                        counts[CLOSE] += 1 / (distance * distance)
        return touched

    @kernel
    def _choose(self, touched: int, near: Array, targets: Array, found: Array) -> int:
        ranking = self.ranking
        ranking.begin(self.width, ABSENT)
        for other in self.touched[:touched]:
            counts = self.counts[other]
            if counts[USERS] >= self.min_users:
                strength = counts[FORWARD] + counts[BACKWARD] + counts[NEXT]
                ranking.offer(other, strength / math.sqrt(math.sqrt(self.audiences[other])))
        listed = 0
        for k in range(ranking.count + len(near)):
            other = ranking.items[k] if k < ranking.count else near[k - ranking.count]
            if self.place[other] == ABSENT:
                self.place[other], targets[listed] = listed, other
                for c in range(COUNTS if self.counts[other, USERS] >= self.min_users else 0):
                    found[listed, c] = self.counts[other, c]
                listed += 1
        return listed

    @kernel
    def _cosines(self, item: int, targets: Array, found: Array) -> None:
        """Where too few users had a pair, they are taken out of both vectors, or the link would give them away."""
        for k in range(len(targets)):
            self.shared[k] = 0
            for f in range(0, self.sums.shape[1], LANES):
                store(self.own_rest[k], f, load(self.sums[item], f))
                store(self.other_rest[k], f, load(self.sums[targets[k]], f))
        for event in self.events[self.starts[item] : self.starts[item + 1]]:
            if self.firsts[event]:
                self._take_out(event, found)
        for k in range(len(targets)):
            own, other, target = self.own_rest[k], self.other_rest[k], targets[k]
            squares = dot(own, own) * dot(other, other)
            self.place[target] = ABSENT
            if squares and self.audiences[item] + self.audiences[target] - 2 * self.shared[k] >= self.min_users:
                found[k, COUNTS] = dot(own, other) / math.sqrt(squares)
            elif not found[k, USERS]:
                targets[k] = ABSENT

    @kernel
    def _take_out(self, event: int, found: Array) -> None:
        for at in range(max(event - SHARED_WINDOW, 0), min(event + SHARED_WINDOW + 1, len(self.users))):
            k = self.place[self.items[at]] if self.users[at] == self.users[event] and self.firsts[at] else ABSENT
            if k != ABSENT and not found[k, USERS]:
                self.shared[k] += 1
                for f in range(0, self.sums.shape[1], LANES):
                    store(self.own_rest[k], f, load(self.own_rest[k], f) - load(self.contexts[event], f))
                    store(self.other_rest[k], f, load(self.other_rest[k], f) - load(self.contexts[at], f))
