"""Answers requests for lists."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from driftrec.compiled import Array, bind
from driftrec.engine.engine import Engine
from driftrec.engine.item_ids import Id, ItemIds
from driftrec.engine.reader import FOR_QUERY, Reader
from driftrec.errors import InputError, quoted
from driftrec.events.ids import id_text
from driftrec.store.items import Items
from driftrec.store.vocabulary import ABSENT

FALLBACK = "fallback"
DEEPEST = 2**31 - 1  # No list is this long, so larger values of `n` and `offset` mean the same.
NOTHING = np.zeros(0, np.int64)


class Recommendation(NamedTuple):
    item: Id
    score: float
    """Never rises down a list. Its scale is the source's own."""
    source: str
    """The model's name, or `fallback` for an item that is there only because it is popular or left over."""


Moment: TypeAlias = tuple[float, str, Sequence[str]]
"""A request's time or NaN, its session, and the value of each dimension of context."""


class Narrowing(NamedTuple):
    """The filters of a request, with ids as text."""

    include: list[str] | None
    exclude: list[str]
    categories: tuple[str, ...] | None
    all_categories: bool
    category_share: float


def id_texts(values: Any, role: str) -> list[str]:
    """One id or several, as a list of text."""
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return [id_text(value, role) for value in (values if several else [values])]


def narrowing(include: Any, exclude: Any, categories: Any, all_categories: bool, share: Any) -> Narrowing | None:
    if include is None and exclude is None and categories is None and share is None:
        return None
    if share is not None and not (isinstance(share, numbers.Real) and 0 < float(share) <= 1):
        raise InputError(f"max_category_share must be above 0 and at most 1, not {quoted(share)}.")
    return Narrowing(
        None if include is None else id_texts(include, "item to include"),
        [] if exclude is None else id_texts(exclude, "item to exclude"),
        None if categories is None else tuple(sorted(set(id_texts(categories, "category")))),
        all_categories,
        1.0 if share is None else float(share),
    )


def count_of(value: Any, name: str) -> int:
    if type(value) is int and 0 <= value < DEEPEST:
        return value
    try:
        if (count := operator.index(value)) >= 0 and value is not True and value is not False:
            return min(count, DEEPEST)
    except TypeError:
        pass
    raise InputError(f"{name} must be a whole number, 0 or more, not {quoted(value)}.")


def _members(items: Items, categories: tuple[str, ...], all_categories: bool) -> Array:
    """Not a method: its cache would hold the lister in a cycle, and a dropped model would keep its memory."""
    slots = [items.category_names.find(name) for name in categories]
    return items.members(slots, len(slots) if all_categories else 1)


class Lister:
    """One reader and its kernels, each compiled at first use."""

    def __init__(self, engine: Engine, item_ids: ItemIds) -> None:
        self.engine, self.item_ids = engine, item_ids
        self.reader = Reader(engine.core, engine.rules.repeats)
        self.spare_readers: list[Reader] = []  # for bulk lists; making one takes a millisecond
        self._source = (FALLBACK, engine.spec.name).__getitem__
        self.members = lru_cache(maxsize=256)(partial(_members, engine.store.items))

    @cached_property
    def _ask(self) -> Callable[..., None]:
        return bind(self.reader.ask_by_id, str, float, str)

    @cached_property
    def _add_earlier(self) -> Callable[..., None]:
        return bind(self.reader.add_earlier, str)

    @cached_property
    def _rank(self) -> Callable[..., int]:
        return bind(self.reader.make_list, int, int)

    @cached_property
    def _find(self) -> Callable[..., int]:
        return bind(self.engine.store.items.find, str)

    @cached_property
    def _predict(self) -> Callable[..., float]:
        return bind(self.reader.predict, int)

    def predict(self, user: str, item: str, moment: Moment) -> float:
        with self.engine.queue, self.engine.busy:
            self.ask(user, [], moment)
            return self._predict(self._find(item))

    def ask(self, user: str, history: list[str], moment: Moment) -> None:
        time, session, context = moment
        self._ask(user, time, session)
        if context:
            self.reader.query.context.give(context)
        for item in reversed(history):
            self._add_earlier(item)

    def recommend(
        self,
        user: str,
        history: list[str],
        n: int,
        offset: int,
        filters: Narrowing | None,
        moment: Moment,
    ) -> list[Recommendation]:
        with self.engine.queue, self.engine.busy:
            self.ask(user, history, moment)
            if filters:
                self.reader.exclude(self.narrow(self.reader, filters))
            return self._page(offset, self._rank(offset + n, FOR_QUERY) if n else 0)

    def similar(self, item: str, n: int, offset: int, filters: Narrowing | None) -> list[Recommendation]:
        with self.engine.queue, self.engine.busy:
            self._ask("", math.nan, "")
            if filters:
                self.reader.exclude(self.narrow(self.reader, filters))
            return self._page(offset, self._rank(offset + n, self._find(item)) if n else 0)

    def narrow(self, reader: Reader, filters: Narrowing) -> Array:
        """Restrict the reader's current request as the filters say, and return the items to exclude."""
        allowed = None if filters.include is None else self._slots(filters.include)
        if filters.categories is not None:
            members = self.members(filters.categories, filters.all_categories)
            allowed = members if allowed is None else np.intersect1d(allowed, members)
        if allowed is not None:
            reader.ranking.filters.restrict(allowed)
        reader.variety.share = filters.category_share
        return self._slots(filters.exclude)

    def _slots(self, items: list[str]) -> Array:
        return np.array([slot for slot in map(self._find, items) if slot != ABSENT], np.int64)

    def _page(self, start: int, stop: int) -> list[Recommendation]:
        ranking = self.reader.ranking
        items = map(self.item_ids.__getitem__, ranking.items[start:stop].tolist())
        sources = map(self._source, ranking.own.data[start:stop])
        rows = zip(items, ranking.scores[start:stop].tolist(), sources)  # noqa: B905 - a keyword slows the call
        return list(map(tuple.__new__, repeat(Recommendation), rows))
