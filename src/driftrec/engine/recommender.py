"""The public face of the engine. It validates arguments; the work is done elsewhere."""

import datetime
import logging
import math
import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import msgspec
import numpy as np
import polars as pl

from driftrec.engine import model_file, stock
from driftrec.engine.bulk import recommend_many, user_column
from driftrec.engine.choice import choose_dimensions
from driftrec.engine.engine import Engine, Progress
from driftrec.engine.explanation import Explanation, explain
from driftrec.engine.item_ids import Id, IdKind, ItemIds
from driftrec.engine.listing import Lister, Moment, Recommendation, count_of, id_texts, narrowing
from driftrec.engine.overlap import unlearned
from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.catalogue import as_catalogue
from driftrec.events.dimensions import values_in
from driftrec.events.ids import id_text
from driftrec.events.log import as_events
from driftrec.events.numbers import rating_number
from driftrec.events.rules import Meaning, Rules
from driftrec.events.sources import Source
from driftrec.events.times import seconds
from driftrec.models import DEFAULT, Spec, parse_spec
from driftrec.store.items import HIDDEN
from driftrec.store.vocabulary import ABSENT

__all__ = ["Recommendation", "Recommender", "load"]

log = logging.getLogger("driftrec")

Time: TypeAlias = float | datetime.date | str
Ids: TypeAlias = Iterable[Id] | Id
Context: TypeAlias = Mapping[str, Any]


def seed_of(seed: Any) -> int:
    try:
        if abs(number := operator.index(seed)) < 2**63:
            return number
    except TypeError:
        pass
    raise SettingError(f"The seed must be a whole number that fits 64 bits, not {quoted(seed)}.")


def _asker(user: Id | None, history: Ids | None) -> tuple[str, list[str]]:
    if history is None:
        return "" if user is None else id_text(user, "user"), []
    if user is not None:
        raise InputError("Give a user or a history, not both. To add to a user's history, use learn_one.")
    return "", id_texts(history, "item of a history")


class Recommender:
    """A model that learns from each event as it comes. Any number of threads may share one.

    Args:
        model: A spec such as `"isgd:factors=32"`, or its object from `driftrec.models`.
        seed: Fixes every random choice.
        repeats: Whether a list may hold what its user already had.
        min_rating: Events rated lower are not learned from, though their items count as had.
        event_types: The types that are positives. By default, all but the well-known negative ones.
        exclude_events: The types that keep an item out of its user's lists. By default, the positives.
        exclude_for: How long they do so, in seconds or as a timedelta. By default, for good.
        event_weights: How much each type says of its user. By default 3 for a purchase, 2 for a cart, else 1.
        max_users: Past this many users, the least recently active one is deleted.
        item_ids: `"text"` or `"integer"`: how items come back. By default, as the first one came.
    """

    def __init__(
        self,
        model: str | Spec = DEFAULT,
        *,
        seed: int = 0,
        repeats: bool = False,
        min_rating: float | None = None,
        event_types: Iterable[str] | None = None,
        exclude_events: Iterable[str] | None = None,
        exclude_for: float | datetime.timedelta | None = None,
        event_weights: Mapping[str, float] | None = None,
        max_users: int | None = None,
        item_ids: IdKind | None = None,
    ) -> None:
        rules = Rules.of(
            repeats=repeats,
            min_rating=min_rating,
            event_types=event_types,
            exclude_events=exclude_events,
            exclude_for=exclude_for,
            event_weights=event_weights,
            max_users=max_users,
        )
        self._attach(Engine(parse_spec(model), rules, seed_of(seed), choose_dimensions), item_ids)

    def _attach(self, engine: Engine, item_ids: IdKind | None) -> None:
        self._engine, self._store = engine, engine.store
        self._item_ids = ItemIds(engine.store.items.ids, item_ids)
        self._lister = Lister(engine, self._item_ids)
        self._no_context, self._needs_ratings = [""] * len(engine.dimensions), engine.spec.needs_ratings

    def _moment(self, time: Time | None, session: Id | None, context: Context | None) -> Moment:
        return (
            math.nan if time is None else seconds(time),
            "" if session is None else id_text(session, "session"),
            self._no_context if context is None else values_in(context, self._engine.dimensions),
        )

    def __repr__(self) -> str:
        return f"<Recommender {self.model}: {self._store.events:,} events>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Recommender is not pickled or copied. Use save() and driftrec.load().")

    @property
    def model(self) -> Spec:
        return self._engine.spec

    @property
    def rules(self) -> Rules:
        return self._engine.rules

    def learn_one(
        self,
        user: Id,
        item: Id,
        *,
        time: Time | None = None,
        rating: float | None = None,
        event: str | None = None,
        session: Id | None = None,
        context: Context | None = None,
    ) -> None:
        """Learn one event. The next read reflects it. Without a `time`, it takes that of the newest event."""
        user_id, item_id = id_text(user, "user"), id_text(item, "item")
        when, session_id, values = self._moment(time, session, context)
        stars = math.nan if rating is None else rating_number(rating)
        event_type = None if event is None else id_text(event, "event type")
        if self._needs_ratings and rating is None and self.rules.meaning(event_type) is Meaning.POSITIVE:
            raise self._engine.unrated("this event has none")
        with self._engine.writing:
            if self._item_ids.kind != "text":
                self._item_ids.admit(item, item_id)
            self._engine.learn(user_id, item_id, when, stars, event_type, session_id, values)

    def learn_many(self, events: Source, *, skip_learned: bool = False, progress: Progress | None = None) -> int:
        """Learn a log in time order, and return the number of positives. If it is refused, nothing changes.

        `events` is what `read_events` takes or returns. With `skip_learned`, events that the model holds
        already are left out, so exports may overlap.
        """
        rows = as_events(events, self._engine.dimensions).rows
        if skip_learned and "time" not in rows.columns:
            raise InputError(
                "Without a time column, events already learned cannot be told from new ones. "
                "If all of these are new, say so with --all-new (skip_learned=False in Python)."
            )
        with self._engine.writing:
            kind, before = self._item_ids.kind_after(table["item"] for table in rows.parts("item")), self._store.events
            self._engine.check_log(rows)
            self._item_ids.kind = kind
            if skip_learned and len(rows):
                offered, rows = len(rows), unlearned(self._engine, rows)
                log.info("Events skipped as already learned: %s.", f"{offered - len(rows):,}")
            for table in rows.parts():
                self._engine.learn_table(table, progress)
            return self._store.events - before

    def fit(self) -> None:
        """Make a batch model's fit now, from all that it holds. Its schedule then counts from here."""
        with self._engine.writing, self._engine.turn():
            self._engine.core.model.fit()

    def set_items(self, items: Source) -> None:
        """Add items to the catalogue, or update them: `item`, `title`, `category`, `hidden`, `vector` and any others.

        A column that is absent keeps its values. Listing a deleted item brings it back.
        """
        catalogue = as_catalogue(items)
        rows = stock.Rows(catalogue)

        def work(start: int, stop: int) -> None:
            self._lister.members.cache_clear()
            rows.upsert(self._engine, start, stop)

        with self._engine.writing:
            rows.check(self._engine)
            self._item_ids.kind = self._item_ids.kind_after([table["item"] for table in catalogue.tables])
            self._engine.in_turns(len(rows), work, None)

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        *,
        history: Ids | None = None,
        offset: int = 0,
        include: Ids | None = None,
        exclude: Ids | None = None,
        categories: Ids | None = None,
        all_categories: bool = False,
        max_category_share: float | None = None,
        time: Time | None = None,
        session: Id | None = None,
        context: Context | None = None,
    ) -> list[Recommendation]:
        """The best `n` items after the first `offset`, for a user or for a `history` of items, oldest first.

        `include` allows only those items, and `categories` only items in any of them, or in all of them with
        `all_categories`. `max_category_share` moves items down so that no category has more of the list than that,
        while others are left. The list is shorter than `n` only if no eligible item is left. Nothing is stored.
        """
        return self._lister.recommend(
            *_asker(user, history),
            count_of(n, "n"),
            count_of(offset, "offset"),
            narrowing(include, exclude, categories, all_categories, max_category_share),
            self._moment(time, session, context),
        )

    def recommend_many(
        self,
        users: Ids,
        n: int = 10,
        *,
        offset: int = 0,
        include: Ids | None = None,
        exclude: Ids | None = None,
        categories: Ids | None = None,
        all_categories: bool = False,
        max_category_share: float | None = None,
        time: Time | None = None,
        context: Context | None = None,
        progress: Progress | None = None,
    ) -> pl.DataFrame:
        """The lists of `recommend` as one table: `user`, `rank` (from 1), `item`, `score` and `source`."""
        return recommend_many(
            self._lister,
            user_column(users),
            count_of(n, "n"),
            count_of(offset, "offset"),
            narrowing(include, exclude, categories, all_categories, max_category_share),
            self._moment(time, None, context),
            progress,
        )

    def similar(
        self,
        item: Id,
        n: int = 10,
        *,
        offset: int = 0,
        include: Ids | None = None,
        exclude: Ids | None = None,
        categories: Ids | None = None,
        all_categories: bool = False,
        max_category_share: float | None = None,
    ) -> list[Recommendation]:
        """The items most like this one, with the filters of `recommend`."""
        filters = narrowing(include, exclude, categories, all_categories, max_category_share)
        return self._lister.similar(id_text(item, "item"), count_of(n, "n"), count_of(offset, "offset"), filters)

    def explain(
        self,
        user: Id | None = None,
        item: Id | None = None,
        *,
        history: Ids | None = None,
        time: Time | None = None,
        session: Id | None = None,
        context: Context | None = None,
    ) -> Explanation:
        """Which sources, and which of the user's items, make up an item's score in `recommend`."""
        moment = self._moment(time, session, context)
        return explain(self._lister, *_asker(user, history), id_text(item, "item"), moment)

    def predict(self, user: Id, item: Id, *, time: Time | None = None, context: Context | None = None) -> float:
        """The rating that the user would give, within the range learned. For strangers it comes from means."""
        self.model.require_predictions()
        rating = self._lister.predict(id_text(user, "user"), id_text(item, "item"), self._moment(time, None, context))
        if math.isnan(rating):
            raise InputError("The model holds no rating yet, so it cannot predict one.")
        return rating

    def merge_users(self, source: Id, target: Id) -> bool:
        """Give `target` the history of `source`, who is then deleted. False if there is no such source."""
        source_id, target_id = id_text(source, "user"), id_text(target, "user")
        with self._engine.writing, self._engine.turn():
            user, other = self._store.users.find(source_id), self._store.users.find(target_id)
            if user != ABSENT and other == ABSENT:
                self._engine.core.rename_user(user, target_id)
            elif user not in (ABSENT, other):
                self._engine.core.merge_users(user, other)
            return user != ABSENT

    def delete_user(self, user: Id) -> bool:
        """Erase a user's id, history and vectors. False if there is no such user.

        What their events added to the statistics of items remains, with no link to them.
        """
        user_id = id_text(user, "user")
        with self._engine.writing, self._engine.turn():
            if (slot := self._store.users.find(user_id)) != ABSENT:
                self._engine.core.erase_user(slot)
                self._engine.core.query.wipe()
                for reader in (self._lister.reader, *self._lister.spare_readers):
                    reader.query.wipe()
            return slot != ABSENT

    def delete_item(self, item: Id) -> bool:
        """Take an item out of every list and ignore its events from now on. False if there is no such item."""
        item_id, items = id_text(item, "item"), self._store.items
        with self._engine.writing, self._engine.turn():
            if (slot := items.find(item_id)) != ABSENT:
                items.delete(slot)
            return slot != ABSENT

    def item(self, item: Id) -> dict[str, Any] | None:
        """What the catalogue says of an item: nothing if only events name it, None if it is unknown."""
        item_id = id_text(item, "item")
        with self._engine.turn():
            slot = self._store.items.find(item_id)
            return None if slot == ABSENT else stock.details_of(self._store.items, slot)

    def history(self, user: Id) -> list[Id]:
        """The items of a user's positive events, oldest first."""
        user_id, histories = id_text(user, "user"), self._store.histories
        with self._engine.turn():
            slot = self._store.users.find(user_id)
            items = [] if slot == ABSENT else histories.items.ravel()[histories.positions(np.array([slot]))].tolist()
            return [self._item_ids[item] for item in items]

    def users(self) -> list[str]:
        """Every user's id, as text."""
        with self._engine.writing:
            return self._store.users.texts.get(np.flatnonzero(self._store.users.slots.in_use()))

    def info(self) -> dict[str, Any]:
        """What the model is and holds, as `driftrec inspect --json` prints it."""
        store, items = self._store, self._store.items
        with self._engine.turn():
            return {
                "model": self.model.text(),
                "seed": self._engine.seed,
                "events": store.events,
                "users": len(store.users),
                "items": int(np.count_nonzero(items.status[: items.rows.size] <= HIDDEN)),
                "catalogue_items": int(np.count_nonzero(items.details.lengths[: items.rows.size])),
                "context": self._engine.dimensions_used(),
                **self._engine.core.model.status(),
                "last_time": store.clock.now or None,
                "item_ids": self._item_ids.kind,
                "rules": msgspec.json.decode(msgspec.json.encode(self.rules)),
            }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file. If this fails or is interrupted, a file that was there stays whole."""
        model_file.write(self._engine, self._item_ids, Path(path))


def load(path: str | os.PathLike[str]) -> Recommender:
    """Open a model file. It goes on exactly as the model that was saved would have."""
    return holding(*model_file.read(Path(path)))


def holding(engine: Engine, item_ids: IdKind | None) -> Recommender:
    recommender = Recommender.__new__(Recommender)
    recommender._attach(engine, item_ids)
    return recommender
