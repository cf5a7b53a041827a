"""One visitor's side of a pack. `web/driftrec.js` does the same in a browser, and tests hold the two equal."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from typing import Any, TypeAlias

import msgspec
import numpy as np
import polars as pl

from driftrec.compiled import Array, State, bind, kernel
from driftrec.engine.listing import Recommendation, count_of, id_texts
from driftrec.engine.recommender import Ids
from driftrec.errors import InputError, needs_extra, quoted
from driftrec.events.columns import find_column
from driftrec.events.ids import id_text
from driftrec.models.mixture import Mixture
from driftrec.models.mixture.belief import Belief
from driftrec.models.mixture.chains import Chains
from driftrec.models.mixture.forecast import Forecast
from driftrec.models.mixture.table import Rule
from driftrec.private.contents import Contents
from driftrec.ranking import Ranking
from driftrec.store.vocabulary import ABSENT

Utility: TypeAlias = str | Callable[[str, str | None], float]
Seed: TypeAlias = int | np.random.Generator | None

MOST_CELLS = 400_000_000  # of a dense matrix
MOST_MAPPED = 3000


class Shared:
    """A pack as its visitors use it. Whoever holds `lock` may use the scratch space."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.items = contents, tuple(contents.items)
        self.numbers = {item: number for number, item in enumerate(self.items)}
        self.chains = Chains([family.emphasis.shape[1] for family in contents.families])
        self.chains.fill(contents.families)
        self.lock, self.ranking = threading.Lock(), Ranking.among(len(self.items))
        self.forecast = Forecast(self.chains, self.chains.items)


class Exported(msgspec.Struct):
    pack: str
    log_weights: list[float | None]
    last: str | None
    recent: list[str]


class _Device(State):
    def __init__(self, shared: Shared, prior: Array, rule: Rule, recent: int) -> None:
        self.belief = Belief(shared.chains, prior, rule)
        self.ranking, self.forecast = shared.ranking, shared.forecast
        self.recent = np.full(recent, ABSENT)  # newest first

    @kernel
    def view(self, item: int, update: bool) -> None:
        if item != ABSENT:
            self.belief.see(item)
            moved = item
            for at in range(len(self.recent)):
                self.recent[at], moved = moved, self.recent[at]
                if moved == item:
                    break
        if update:
            self.belief.update()

    @kernel
    def rank(self, n: int) -> int:
        ranking = self.ranking
        ranking.filters.begin(ABSENT, 0.0)
        for item in self.recent:
            if item != ABSENT:
                ranking.filters.exclude(item)
        ranking.begin(n, ABSENT)
        self.forecast.offer(self.belief.last, self.belief.weights, ranking)
        ranking.close_section()
        return ranking.count


class Visitor:
    """Its whole state is the weights, the last item, and the recent items, which no list repeats.

    `Pack.visitor` makes one. Items come back as text.
    """

    def __init__(self, shared: Shared, prior: Array, rule: Rule, recent: int, state: Mapping[str, Any] | None) -> None:
        self._shared, self._device = shared, _Device(shared, prior, rule, recent)
        self._belief = self._device.belief
        self._view, self._rank = bind(self._device.view, int, bool), bind(self._device.rank, int)
        self.wipe()
        if state is not None:
            self._restore(state)

    def observe(self, items: Ids) -> None:
        """One update, from the items viewed since the last. Unknown items and reloaded pages count for nothing."""
        numbers = self._shared.numbers
        if type(items) is str:
            return self._view(numbers.get(items, ABSENT), True)
        several = isinstance(items, list | Iterable) and not isinstance(items, str | bytes)
        for item in [each if type(each) is str else id_text(each, "item") for each in (items if several else [items])]:  # type: ignore[union-attr]
            self._view(numbers.get(item, ABSENT), False)
        return self._view(ABSENT, True)

    @property
    def posterior(self) -> dict[str, float]:
        return dict(zip(self._shared.contents.names, self._belief.weights.tolist(), strict=True))

    @property
    def last(self) -> str | None:
        return None if self._belief.last == ABSENT else self._shared.items[self._belief.last]

    def predictive(self) -> dict[str, float]:
        """Each item's probability of being the next: equation 7."""
        return dict(zip(self._shared.items, self._row(self._belief.last, self._belief.weights).tolist(), strict=True))

    def transition_matrix(self, items: Ids | None = None) -> Array:
        """The visitor's own chain, dense: a row for each of `items`, by default all, and a column for each item."""
        sources, size = self._known(items), len(self._shared.items)
        if len(sources) * size > MOST_CELLS:
            raise InputError(f"That is over {MOST_CELLS:,} numbers. Ask for the rows of a few items at a time.")
        matrix = np.empty((len(sources), size))
        for row, source in zip(matrix, sources, strict=True):
            row[:] = self._row(source, self._belief.weights)
        return matrix

    def map(self, items: Ids | None = None, seed: int = 0) -> pl.DataFrame:
        """`item`, `x` and `y`, by t-SNE on the transition matrix: items lie close if moves between them are likely."""
        with needs_extra("plot", "A map"):
            import openTSNE
            from scipy.sparse import csr_matrix
        numbers = self._known(items)
        if not 3 <= len(numbers) <= MOST_MAPPED:
            raise InputError(f"A map takes 3 to {MOST_MAPPED:,} items, not {len(numbers):,}. Choose them with items=.")
        moves = np.array([self._row(source, self._belief.weights)[numbers] for source in numbers])
        np.fill_diagonal(moves, 0)
        affinities = openTSNE.affinity.PrecomputedAffinities(csr_matrix(moves + moves.T))
        points = openTSNE.TSNE(initialization="random", random_state=seed).fit(affinities=affinities)
        return pl.DataFrame({"item": [self._shared.items[k] for k in numbers], "x": points[:, 0], "y": points[:, 1]})

    def recommend(
        self, n: int = 10, *, utility: Utility | None = None, include: Ids | None = None, exclude: Ids | None = None
    ) -> list[Recommendation]:
        """The `n` likeliest next items or, given a `utility`, those whose probability times it is highest.

        A utility is a column of the pack, such as "price", or a function of the next item and the current one.
        An item that has no value in the column is not listed.
        """
        n, shared = count_of(n, "n"), self._shared
        if utility is None and include is None and exclude is None:
            with shared.lock:
                count = self._rank(n) if n else 0
                return self._listed(shared.ranking.items[:count].tolist(), shared.ranking.scores[:count].tolist())
        scores, allowed = self._row(self._belief.last, self._belief.weights), self._allowed(include, exclude)
        if utility is not None:
            scores *= self._utilities(utility, allowed)
        choices = np.flatnonzero(allowed & ~np.isnan(scores))
        best = choices[np.argsort(-scores[choices], kind="stable")[:n]]
        return self._listed(best.tolist(), scores[best].tolist())

    def sample(self, n: int = 10, seed: Seed = None) -> list[Recommendation]:
        """Up to `n` different draws of the next item, each with its probability."""
        row = self._row(self._belief.last, self._belief.weights)
        return self._draws(n, np.random.default_rng(seed), lambda last: row)

    def sequence(self, n: int = 10, seed: Seed = None) -> list[Recommendation]:
        """A draw of the next `n` views: one activity, then a walk along it. Each has the probability of its step."""
        random, only = np.random.default_rng(seed), np.zeros_like(self._belief.weights)
        only[_drawn(self._belief.weights, random)] = 1
        return self._draws(n, random, lambda last: self._row(last, only))

    def export(self) -> dict[str, Any]:
        """The whole state, as JSON can hold it. The browser client stores the same."""
        logs = [None if weight == -math.inf else weight for weight in self._belief.log_weights.tolist()]
        recent = [self._shared.items[item] for item in self._device.recent if item != ABSENT]
        return msgspec.structs.asdict(Exported(self._shared.contents.id, logs, self.last, recent))

    def wipe(self) -> None:
        """Forget everything."""
        self._belief.forget()
        self._device.recent[:] = ABSENT
        self._belief.likelihood[:] = 0

    def _restore(self, state: Mapping[str, Any]) -> None:
        """Weights about another pack's activities mean nothing here, so only the items are kept from it."""
        try:
            held = msgspec.convert(state, Exported)
        except msgspec.ValidationError as error:
            raise InputError(f"That is not what a visitor's export() gives: {error}.") from None
        numbers, belief = self._shared.numbers, self._belief
        if held.pack == self._shared.contents.id:
            logs = np.array([-math.inf if weight is None else weight for weight in held.log_weights])
            if len(logs) != len(belief.weights) or not np.isfinite(logs.max()):
                raise InputError("The state's weights do not fit the pack. Start a new visitor.")
            belief.log_weights[:] = logs
            belief.normalise()
        recent = [numbers[item] for item in dict.fromkeys(held.recent) if item in numbers][: len(self._device.recent)]
        self._device.recent[: len(recent)], belief.last = recent, numbers.get(held.last or "", ABSENT)

    def _listed(self, numbers: list[int], scores: list[float]) -> list[Recommendation]:
        rows = zip(map(self._shared.items.__getitem__, numbers), scores, repeat(Mixture.name))
        return list(map(tuple.__new__, repeat(Recommendation), rows))

    def _row(self, source: int, weights: Array) -> Array:
        row = np.empty(len(self._shared.items))
        with self._shared.lock:
            self._shared.forecast.write(source, weights, row)
        return row

    def _known(self, items: Ids | None) -> list[int]:
        numbers = self._shared.numbers
        try:
            return [numbers[item] for item in (numbers if items is None else id_texts(items, "item"))]
        except KeyError as error:
            raise InputError(f"The pack has no item {quoted(error.args[0])}.") from None

    def _allowed(self, include: Ids | None = None, exclude: Ids | None = None) -> Array:
        numbers, recent = self._shared.numbers, self._device.recent
        allowed = np.full(len(numbers), include is None)
        for items, value in ((include, True), (exclude, False)):
            if items is not None:
                allowed[[numbers[item] for item in id_texts(items, "item") if item in numbers]] = value
        allowed[recent[recent != ABSENT]] = False
        return allowed

    def _utilities(self, utility: Utility, allowed: Array) -> Array:
        items, columns, current = self._shared.items, self._shared.contents.columns, self.last
        values: list[Any]
        if callable(utility):
            values = [utility(item, current) if wanted else None for item, wanted in zip(items, allowed, strict=True)]
        else:
            values = columns[find_column(str(utility), list(columns), "The pack")]
        for item, value in zip(items, values, strict=True):
            if not (value is None or (isinstance(value, int | float | np.number) and math.isfinite(value))):
                raise InputError(f"A utility must be a finite number, and that of {quoted(item)} is {quoted(value)}.")
        return np.array(values, np.float64)

    def _draws(self, n: int, random: np.random.Generator, row_after: Callable[[int], Array]) -> list[Recommendation]:
        allowed, last, numbers, scores = self._allowed(), self._belief.last, [], []
        for _ in range(count_of(n, "n")):
            row = row_after(last) * allowed
            if not row.any():
                break
            last = _drawn(row, random)
            allowed[last] = False
            numbers.append(last)
            scores.append(float(row[last]))
        return self._listed(numbers, scores)


def _drawn(weights: Array, random: np.random.Generator) -> int:
    sums = np.cumsum(weights)
    return int(min(np.searchsorted(sums, random.random() * sums[-1], "right"), np.searchsorted(sums, sums[-1])))
