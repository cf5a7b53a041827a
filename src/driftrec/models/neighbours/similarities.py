"""Cosine and Pearson similarities, kept up to date from sums."""

import math
from typing import NamedTuple

import numpy as np

from driftrec.compiled import Array, State, column, counter, kernel, require, routine
from driftrec.compiled.random import Random
from driftrec.models.neighbours.near import Near
from driftrec.models.neighbours.table import PairTable
from driftrec.models.parts.lists import Lists
from driftrec.models.parts.ratings import Ratings
from driftrec.store.vocabulary import ABSENT

UNBOUNDED = 2**31 - 1
RIVALS = 4  # cells of a full row that a newcomer is compared with
RESCALE_AT = 2.0**128
SMALLEST = 2.0**-900  # The processor is slow with numbers much smaller.
FLAT = 1e-9  # A variance that is a smaller share of its terms is rounding.

# A row's own sums, and Pearson's for a pair, whose x is the row's rating and y the partner's. Cosine keeps XY alone.
N, X, XX, Y, YY, XY = range(6)


class Measure(NamedTuple):
    pearson: bool
    shrinkage: float
    fading: float
    reach: int
    links: int


class Similarities(State):
    """Compares the owners of one side's lists, by the ratings that lie together in the other side's.

    For items, the rows are items and the witnesses users; for users, the other way round.

    A rating is paired with the witness's last `reach` others. Removing it takes back exactly the terms that it
    brought, wherever they still are. A row has at most `links` cells: when it is full, a newcomer of weight x
    replaces a light cell of weight w with probability x / (w + x).

    Fading is lazy: each rating gets a larger amplitude than the last. A term's weight is the product of two.
    """

    def __init__(self, ratings: Ratings, rows: Lists, witnesses: Lists, measure: Measure, seed: int) -> None:
        self.ratings, self.rows, self.witnesses = ratings, rows, witnesses
        self.pearson, self.shrinkage, fading, self.reach, self.links = measure
        self.table = PairTable(rows.axis, 6 if self.pearson else 1)
        self.own = column(rows.axis, np.float64, 3)
        self.scales = column(rows.axis, np.float64, saved=False)  # 1 / the root of a row's XX, or for Pearson of its N
        self.paired_from = column(ratings.cells, np.int64)  # the stamp of a rating's oldest partner
        self.amplitudes = column(ratings.cells, np.float64)
        self.growth, self.amplitude = fading**-0.5, counter(1.0)
        self.random = Random(seed, "similarities")

    @kernel
    def reserve(self, row: int, witness: int, steps: int) -> bool:
        """Room for so many ratings like this, whose row and witness may be absent."""
        table, witnesses = self.table, self.witnesses
        partners = min(0 if witness == ABSENT else witnesses.lengths[witness], self.reach) + steps
        if self.links != UNBOUNDED:
            return table.space.reserve(steps * (partners + 1) * (4 * self.links + 16))
        needed = 4 * (partners + (0 if row == ABSENT else table.sizes[row])) + 16
        rating = ABSENT if witness == ABSENT else witnesses.newest(witness)
        while rating != ABSENT:
            # A row that loses its last cell on the way gives up its block, and may need another.
            needed += table.growth(self.rows.owners[rating], steps) + 16
            rating = witnesses.older(rating)
        return table.space.reserve(steps * needed)

    @routine
    def add(self, rating: int) -> None:
        """Pair the newest rating."""
        self.amplitude *= self.growth
        if self.amplitude > RESCALE_AT:
            self._rescale()
        self.amplitudes[rating] = self.amplitude
        self._count(rating, 1)
        oldest, other = rating, self.witnesses.older(rating)
        for _ in range(self.reach):
            if other == ABSENT:
                break
            self._pair(rating, other, 1)
            oldest, other = other, self.witnesses.older(other)
        self.paired_from[rating] = self.ratings.stamps[oldest]

    @routine
    def remove(self, rating: int) -> None:
        """Take back a rating, which is still listed."""
        stamps, other = self.ratings.stamps, self.witnesses.older(rating)
        while other != ABSENT and stamps[other] >= self.paired_from[rating]:
            self._pair(rating, other, -1)
            other = self.witnesses.older(other)
        other = self.witnesses.newer(rating)
        for _ in range(self.reach):
            if other == ABSENT:
                break
            if self.paired_from[other] <= stamps[rating]:
                self._pair(other, rating, -1)
            other = self.witnesses.newer(other)
        self._count(rating, -1)
        self.amplitudes[rating] = self.paired_from[rating] = 0

    @kernel
    def _count(self, rating: int, sign: int) -> None:
        row, x = self.rows.owners[rating], np.float64(self.ratings.values[rating])
        own, weight = self.own[row], sign * self.amplitudes[rating] ** 2
        own[N], own[X], own[XX] = own[N] + weight, own[X] + weight * x, own[XX] + weight * x * x
        if sign < 0 and self.rows.lengths[row] == 1:
            own[:] = 0
        self._set_scale(row)

    @kernel
    def _set_scale(self, row: int) -> None:
        size = self.own[row, N if self.pearson else XX]
        self.scales[row] = 1 / math.sqrt(size) if size > SMALLEST else 0.0

    @kernel
    def _pair(self, newer: int, older: int, sign: int) -> None:
        values, owners, made = self.ratings.values, self.rows.owners, self.ratings.stamps[newer]
        weight = sign * self.amplitudes[newer] * self.amplitudes[older]
        x, y = np.float64(values[newer]), np.float64(values[older])
        self._change(owners[newer], owners[older], x, y, weight, sign, made)
        self._change(owners[older], owners[newer], y, x, weight, sign, made)

    @kernel
    def _change(self, row: int, partner: int, x: float, y: float, weight: float, sign: int, made: int) -> None:
        """Add or take back a term. It is not in a cell that was opened after it was made."""
        table, leading = self.table, weight if self.pearson else weight * x * y
        cell = table.find(row, partner)
        if cell == ABSENT and sign > 0:
            cell = self._admit(row, partner, abs(leading) * self.scales[partner], made)
        if cell == ABSENT or table.opened[cell] > made:
            return
        sums = table.sums[cell]
        sums[0] += leading
        if self.pearson:
            sums[X], sums[XX] = sums[X] + weight * x, sums[XX] + weight * x * x
            sums[Y], sums[YY] = sums[Y] + weight * y, sums[YY] + weight * y * y
            sums[XY] += weight * x * y
        table.counts[cell] += sign
        if table.counts[cell] <= 0:
            table.remove(row, cell)

    @kernel
    def _admit(self, row: int, partner: int, weight: float, now: int) -> int:
        table = self.table
        if table.sizes[row] < self.links:
            return table.append(row, partner, now)
        first = table.blocks.starts[row] + self.random.below(self.links - RIVALS + 1)
        lightest, least = first, math.inf
        for cell in range(first, first + RIVALS):
            held = abs(table.sums[cell, 0]) * self.scales[table.partner(cell)]
            lightest, least = cell if held < least else lightest, min(held, least)
        if self.random.uniform() * (least + weight) >= weight:
            return ABSENT
        table.open(lightest, partner, now)
        return int(lightest)

    @kernel
    def _rescale(self) -> None:
        self.amplitude /= RESCALE_AT
        _shrink(self.amplitudes[: self.ratings.cells.size], RESCALE_AT, SMALLEST**0.5)
        for cell in range(self.table.space.size):
            _shrink(self.table.sums[cell], RESCALE_AT**2, SMALLEST)
        for row in range(self.rows.axis.size):
            _shrink(self.own[row], RESCALE_AT**2, SMALLEST)
        self._set_scales()

    @kernel
    def _set_scales(self) -> None:
        for row in range(self.rows.axis.size):
            self._set_scale(row)

    @kernel
    def mean(self, row: int) -> float:
        return float(self.own[row, X] / self.own[row, N])

    @kernel
    def _correlation(self, row: int, cell: int) -> float:
        """Over the ratings that both have, each centred on the mean of all of its own."""
        sums, a, b = self.table.sums[cell], self.mean(row), self.mean(self.table.partner(cell))
        first, second = sums[XX] + a * a * sums[N], sums[YY] + b * b * sums[N]
        spread, other_spread = first - 2 * a * sums[X], second - 2 * b * sums[Y]
        if not (spread > FLAT * first and other_spread > FLAT * second):
            return 0.0
        return float(
            (sums[XY] - b * sums[X] - a * sums[Y] + a * b * sums[N]) / math.sqrt(spread) / math.sqrt(other_spread)
        )

    @kernel
    def gather(self, row: int, near: Near, signed: bool) -> None:
        """All partners with a positive similarity or, if `signed`, with any."""
        table, count, scale = self.table, 0, self.scales[row]
        start = table.blocks.starts[row]
        for cell in range(start, start + table.sizes[row]):
            partner = table.partner(cell)
            value = self._correlation(row, cell) if self.pearson else table.sums[cell, 0] * scale * self.scales[partner]
            value = max(min(value, 1.0), -1.0)
            if self.shrinkage:
                value *= table.counts[cell] / (table.counts[cell] + self.shrinkage)
            near.rows[count], near.similarities[count] = partner, value
            count += (value > 0) | signed & (value < 0)
        near.count = count

    def restored(self) -> None:
        require(1 <= self.amplitude <= RESCALE_AT, "the weight of a rating")
        require(self.table.sizes.max() <= self.links, "the rows of similarities")
        self._set_scales()


@kernel
def _shrink(values: Array, divisor: float, smallest: float) -> None:
    for k in range(len(values)):
        values[k] = values[k] / divisor if abs(values[k]) > smallest * divisor else 0.0
