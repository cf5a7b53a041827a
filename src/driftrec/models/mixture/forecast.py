"""The distribution of the next item: equation 7 of the paper."""

import numpy as np

from driftrec.compiled import Array, Axis, State, kernel
from driftrec.compiled.lanes import LANES, at_least, dots, lowest_bit
from driftrec.models.mixture.chains import Chains
from driftrec.models.parts.tally import Tally
from driftrec.ranking import Ranking
from driftrec.ranking.ranking import beats
from driftrec.store.vocabulary import ABSENT

LARGE_GROUP = 200  # members
MOST_LARGE = 16
SLACK = 1 - 1e-4  # covers the rounding of float32


@kernel
def _product(weights: Array, emphasis: Array, first: int, stop: int) -> float:
    """Four sums run side by side, since each addition waits for the one before it."""
    a = b = c = d = 0.0
    whole = stop - (stop - first & 3)
    for k in range(first, whole, 4):
        a += weights[k] * emphasis[k]
        b += weights[k + 1] * emphasis[k + 1]
        c += weights[k + 2] * emphasis[k + 2]
        d += weights[k + 3] * emphasis[k + 3]
    for k in range(whole, stop):
        a += weights[k] * emphasis[k]
    return (a + b) + (c + d)


class Forecast(State):
    """An item's probability is what links give it, for a few items, plus a background.

    The background comes from the floors, and from the source's large groups, which would take too long to list.
    """

    def __init__(self, chains: Chains, items: Axis) -> None:
        self.chains = chains
        self.linked = Tally(items)
        self.source = ABSENT
        self.on_links, self.on_floors = np.zeros((2, chains.count))  # what emphasis is worth, in each activity
        self.ceilings = np.zeros(chains.count)  # and the most that it can be worth in the background
        self.rough = np.zeros(chains.emphasis.shape[1], np.float32)
        self.large = np.zeros((MOST_LARGE, 2), np.int64)  # each group's family and row
        self.large_count = 0

    @kernel
    def start_from(self, source: int, weights: Array) -> None:
        """Before a first item there is no source, and each activity follows its emphasis."""
        chains, self.source, self.large_count = self.chains, source, 0
        self.linked.clear()
        for family in range(len(chains.grouped)):
            for k in range(chains.firsts[family], chains.firsts[family + 1]):
                if source == ABSENT:
                    self.on_floors[k] = weights[k] / chains.masses[k] if chains.masses[k] else 0.0
                else:
                    self.on_links[k] = weights[k] * chains.scales[source, k]
                    self.on_floors[k] = self.on_links[k] * chains.floors[source, family]
                self.ceilings[k] = self.on_floors[k]
            if source != ABSENT:
                self._add_links(family)
        for item in self.linked.touched[: self.linked.count]:
            self.linked.sums[item] += self._background(item)

    @kernel
    def _add_links(self, family: int) -> None:
        chains, rows_of, links = self.chains, self.chains.rows_of, self.chains.links
        own, grouped = family * chains.items.size + self.source, chains.grouped[family]
        for row in rows_of.places[rows_of.starts[own] : rows_of.starts[own + 1]]:
            start, stop = links.starts[row], links.starts[row + 1]
            if grouped and stop - start > LARGE_GROUP and self.large_count < MOST_LARGE:
                self.large[self.large_count, 0], self.large[self.large_count, 1] = family, row
                self.large_count += 1
                for k in range(chains.firsts[family], chains.firsts[family + 1]):
                    self.ceilings[k] += self.on_links[k] * links.values[start]
                continue
            for at in range(start, stop):
                if links.places[at] != self.source or not grouped:
                    self.linked.add(links.places[at], self._through(family, at, chains.emphasis[links.places[at]]))

    @kernel
    def _through(self, family: int, link: int, emphasis: Array) -> float:
        firsts = self.chains.firsts
        return float(
            self.chains.links.values[link] * _product(self.on_links, emphasis, firsts[family], firsts[family + 1])
        )

    @kernel
    def _background(self, item: int) -> float:
        return 0.0 if item == self.source else self._background_of(self.chains.emphasis[item], item)

    @kernel
    def _background_of(self, emphasis: Array, item: int) -> float:
        """Without an item, as for a member of every group."""
        chains = self.chains
        total = _product(self.on_floors, emphasis, 0, chains.count)
        for k in range(self.large_count):
            family, row = self.large[k, 0], self.large[k, 1]
            if item == ABSENT or chains.rows_of.value(family * chains.items.size + item, row):
                total += self._through(family, chains.links.starts[row], emphasis)
        return total

    @kernel
    def write(self, source: int, weights: Array, out: Array) -> None:
        """Every item's probability."""
        self.start_from(source, weights)
        for item in range(len(out)):
            out[item] = self.linked.sums[item] or self._background(item)

    @kernel
    def offer(self, source: int, weights: Array, ranking: Ranking) -> None:
        chains, unit = self.chains, 1e-300
        self.start_from(source, weights)
        self.linked.offer(ranking)
        for k in range(chains.count):
            unit = max(unit, self.ceilings[k])
        for k in range(chains.count):
            self.rough[k] = max(self.ceilings[k] / unit, 1e-12)  # Rounding up keeps a bound a bound.
        for first in range(0, chains.blocks.size, LANES):
            blocks = at_least(dots(chains.peaks, None, first, self.rough), ranking.floor / unit * SLACK)
            while blocks:
                block = first + lowest_bit(blocks)
                blocks &= blocks - 1
                if ranking.settled or block >= chains.blocks.size:
                    return
                self._offer_block(block, unit, ranking)

    @kernel
    def _offer_block(self, block: int, unit: float, ranking: Ranking) -> None:
        chains, first = self.chains, block * LANES
        if beats(
            self._background_of(chains.peaks[block], ABSENT), chains.order[first], ranking.floor, ranking.floor_item
        ):
            places = at_least(dots(chains.emphasis, chains.order, first, self.rough), ranking.floor / unit * SLACK)
            while places:
                at = first + lowest_bit(places)
                places &= places - 1
                if at < chains.known_count and not self.linked.sums[chains.order[at]]:
                    ranking.offer(chains.order[at], self._background(chains.order[at]))
