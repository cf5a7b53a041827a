"""Collects a query's candidates, each with its sums over the rows that name it, and picks the shortlist."""

import numpy as np

from driftrec.compiled import Array, Axis, State, column, fixed, kernel
from driftrec.compiled.lanes import (
    LANES,
    Lanes,
    at_least,
    bit_count,
    load,
    lowest_bit,
    multiply_add,
    rough_log2,
    spread,
    store,
    total,
)
from driftrec.compiled.vectors import NOWHERE, largest
from driftrec.models.auto.features import NEAR_GENTLE, NEAR_STEEP, NEXT_FADING, TWO_STEPS
from driftrec.models.parts.successors import Successors

FAINT = 0.5  # of the mean support, where there are at least PLENTY of candidates; less where there are fewer
PLENTY = 400
HEAVY = 0.8  # of the mean weight of a row
_HALF = np.float32(0.5)
# For each sum, the size below which it says little.
_FLOORS = np.array([2e-3] * 6 + [0.3, 0.01, 1.0] + [2e-3] + [5e-3] * 3 + [0.3] * 3, np.float32)


class Candidates(State):
    """Candidates have places from 1 to `count`. Place 0 has sums of zero, and stands for any other item."""

    def __init__(self, items: Axis, most: int) -> None:
        self.places = column(items, np.int32, saved=False)
        self.items = fixed(np.int32, most + LANES, saved=False)
        self.sums = fixed(np.float32, most + LANES, LANES, saved=False)
        self.count = 0
        # Those that the user may be shown, with their rough scores.
        self.open_items = fixed(np.int32, most + LANES, saved=False)
        self.rough = fixed(np.float32, most + 2 * LANES, saved=False)
        self.open_count = 0
        self.unlinked = 0  # The first are candidates whether or not a row names them.

    @kernel
    def clear(self) -> None:
        for place in range(1, self.count + 1):
            self.places[self.items[place]] = 0
            store(self.sums[place], 0, spread(0))
        self.count = 0

    @kernel
    def _add_to(self, item: int, amounts: Lanes, count: int) -> int:
        """Takes and returns the count of candidates, so that a loop can keep it in a register."""
        place: int = self.places[item]
        count += place == 0
        place = place or count
        self.places[item], self.items[place] = place, item
        store(self.sums[place], 0, load(self.sums[place], 0) + amounts)
        return count

    @kernel
    def add(self, item: int) -> int:
        self.count = self._add_to(item, spread(0), self.count)
        return int(self.places[item])

    @kernel
    def add_row(self, rows: Successors, row: int, per_weight: Lanes, per_entry: Lanes) -> None:
        items, weights, count = rows.items[row], rows.weights[row], self.count
        for at in range(rows.sizes[row]):
            count = self._add_to(items[at], multiply_add(weights[at], per_weight, per_entry), count)
        self.count = count

    @kernel
    def add_heavy(self, rows: Successors, row: int, per_weight: Lanes, per_entry: Lanes) -> None:
        """As `add_row`, but of a full row only the entries that are not much lighter than its mean."""
        items, weights, count, size = rows.items[row], rows.weights[row], self.count, rows.sizes[row]
        sums = spread(0)
        for at in range(0, size, LANES):
            sums = sums + load(weights, at)
        least = HEAVY * total(sums) / size if size == rows.width else 1e-30
        for first in range(0, size, 4 * LANES):
            found = 0
            for at in range(0, min(size - first, 4 * LANES), LANES):
                found |= at_least(load(weights, first + at), least) << at
            while found:
                at = first + lowest_bit(found)
                found &= found - 1
                count = self._add_to(items[at], multiply_add(weights[at], per_weight, per_entry), count)
        self.count = count

    @kernel
    def features(self, item: int) -> Lanes:
        floors = load(_FLOORS, 0)
        return (rough_log2(load(self.sums[self.places[item]], 0) + floors) - rough_log2(floors)) * 0.25

    @kernel
    def strongest(self, but: Array, items: Array, strengths: Array) -> None:
        """Fill `items` with the strongest successors of the last few items, other than `but`. Strength 0 is none."""
        sums, all_strengths, end = self.sums, self.rough, self.count + 1
        for place in range(end):
            all_strengths[place] = sums[place, NEAR_STEEP] + sums[place, NEXT_FADING] * _HALF
        store(all_strengths, end, spread(0))
        for item in but:
            all_strengths[self.places[item]] = 0
        for k in range(len(items)):
            strengths[k], place = largest(all_strengths, end), 0
            for at in range(0, end, LANES):
                found = at_least(load(all_strengths, at), strengths[k])
                if found:
                    place = at + lowest_bit(found)
                    break
            items[k], all_strengths[place] = self.items[place], 0

    @kernel
    def drop_faint(self) -> int:
        """Write the candidates to `open_items`, less those that the rows barely support, and return how many."""
        sums, support, unlinked, end = self.sums, self.rough, self.unlinked, self.count + 1
        for place in range(unlinked + 1, end):
            support[place] = sums[place, NEAR_GENTLE] + sums[place, NEXT_FADING] + sums[place, TWO_STEPS] * _HALF
        store(support, end, spread(0))
        masses = spread(0)
        for at in range(unlinked + 1, end, LANES):
            masses = masses + load(support, at)
        mass, count = total(masses), unlinked
        bar = np.float32(FAINT * mass / max(self.count - unlinked, 1) * min(self.count / PLENTY, 1.0) ** 2)
        items, open_items = self.items, self.open_items
        for place in range(unlinked):
            open_items[place] = items[1 + place]
        for place in range(unlinked + 1, end):
            open_items[count] = items[place]
            count += support[place] >= bar
        return count

    @kernel
    def shortlist(self, most: int, out: Array) -> int:
        """Write up to `most` of the open items, those with the best rough scores, and return how many."""
        store(self.rough, self.open_count, spread(NOWHERE))
        high = largest(self.rough, self.open_count) if self.open_count > most else NOWHERE / 2
        low = high - 32
        for _ in range(9 if self.open_count > most else 0):  # Bisection: no sort, and no branch for each item.
            middle, above = (low + high) / 2, 0
            for at in range(0, self.open_count, LANES):
                above += bit_count(at_least(load(self.rough, at), middle))
            low, high = (middle, high) if above > most else (low, middle)
        count = 0
        for at in range(0, self.open_count, LANES):
            found = at_least(load(self.rough, at), high)
            while found and count < most:
                out[count] = self.open_items[at + lowest_bit(found)]
                count += 1
                found &= found - 1
        return count
