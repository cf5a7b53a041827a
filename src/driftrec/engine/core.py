"""The one learning path. `learn_one`, `learn_many` and evaluation all end in `Core.absorb`."""

import math

from driftrec.compiled import State, Text, counter, kernel, require, routine
from driftrec.engine.batch import Batch, session_code
from driftrec.engine.scout import SCOUTED, Scout
from driftrec.events.dimensions import ATTRIBUTE, CALENDAR
from driftrec.events.rules import Rules
from driftrec.models.parts.popularity import Popularity
from driftrec.models.schedule import NEVER, learner_of
from driftrec.models.spec import DAVI, Spec
from driftrec.models.trending import HALF_LIFE
from driftrec.ranking import Query
from driftrec.store import Event, Store, context
from driftrec.store.items import DELETED
from driftrec.store.vocabulary import ABSENT

# What a kernel tells Python when it returns.
DONE = 0
NEEDS_ROOM = 1  # Nothing of the event was learned.
NEEDS_FIT = 2  # The event was learned, and a batch fit or the choice of dimensions is due.


class Observer(State):
    """Sees each event of a batch once, and says whether it is to be learned."""

    @kernel
    def observe(self, event: Event) -> bool:
        return True


def _source(dimension: str) -> int:
    if dimension.startswith(ATTRIBUTE):
        return context.ATTRIBUTE
    return {"hour": context.HOUR, "weekday": context.WEEKDAY}.get(dimension, context.GIVEN)


class Core(State):
    def __init__(self, spec: Spec, rules: Rules, seed: int) -> None:
        self.spec = spec
        sources, calendar = list(map(_source, spec.dimensions)), CALENDAR["hour"] + CALENDAR["weekday"]
        dimensions = context.Dimensions(sources, calendar, spec.context_use in DAVI)
        self.store = Store(rules.exclude_for, rules.allows_repeats, rules.max_users, dimensions)
        self.fallback = Popularity(self.store.items.rows, HALF_LIFE)
        self.model = learner_of(spec, self.store, seed)
        self.min_rating = -math.inf if rules.min_rating is None else rules.min_rating
        self.next_choice = counter(spec.choose_after if spec.chooses else NEVER)
        self.told = counter(0)  # examples and other changes that it has had for other shards, which numbers them
        self.scout = Scout(self.store, self.fallback)
        self.event = Event(dimensions)
        self.query = Query(self.store, self.event.context)

    def start(self) -> None:
        if self.spec.chooses:
            self.store.context.used = 0

    def restored(self) -> None:
        require(self.spec.chooses or self.next_choice == NEVER, "the choice of dimensions")

    @kernel
    def learn(self, user_id: Text, item_id: Text, time: float, rating: float, kind: int, session: Text) -> int:
        if not self._prepare(user_id, item_id, time, rating, kind, session):
            return NEEDS_ROOM
        return self.absorb(user_id, item_id)

    @kernel
    def learn_batch(self, batch: Batch, stop: int, observer: Observer) -> int:
        scout, users, items, sessions = self.scout, batch.users, batch.items, batch.sessions
        for k in range(batch.position, stop):
            if k % SCOUTED == 0:
                count = scout.find(batch, k)
                for ahead in range(count):
                    self.model.prefetch(scout.users[ahead], scout.items[ahead])
                scout.follow(count)
            user_id = users.bytes[users.ends[k] : users.ends[k + 1]]
            item_id = items.bytes[items.ends[k] : items.ends[k + 1]]
            first, last = (sessions.ends[k], sessions.ends[k + 1]) if len(sessions.bytes) else (0, 0)
            time = batch.times[k] if len(batch.times) else math.nan
            rating = batch.ratings[k] if len(batch.ratings) else math.nan
            self.event.context.take(batch.contexts[k])
            if not self._prepare(user_id, item_id, time, rating, batch.kinds[k], sessions.bytes[first:last]):
                return NEEDS_ROOM
            batch.position = k + 1
            if observer.observe(self.event) and self.absorb(user_id, item_id) == NEEDS_FIT:
                return NEEDS_FIT
        return DONE

    @kernel
    def _prepare(self, user_id: Text, item_id: Text, time: float, rating: float, kind: int, session: Text) -> bool:
        """Fill `event`, which has the codes that were given for its context. False if learning it takes more room."""
        event = self.event
        event.time, event.rating, event.kind, event.session = time, rating, kind, session_code(session)
        return self.store.admit(event, user_id, item_id) and self.model.reserve(event, 1)

    @kernel
    def is_positive(self) -> bool:
        return self.store.kinds.positive[self.event.kind] != 0 and not self.event.rating < self.min_rating

    @kernel
    def is_deleted(self) -> bool:
        return self.event.item != ABSENT and self.store.items.status[self.event.item] == DELETED

    @routine
    def absorb(self, user_id: Text, item_id: Text) -> int:
        event, store = self.event, self.store
        marks = store.kinds.marks[event.kind]
        if marks == 0 or self.is_deleted():
            return DONE
        new = event.user == ABSENT
        if new:
            evicted = store.user_to_evict()
            if evicted != ABSENT:
                self.erase_user(evicted)
            event.user = store.users.add(user_id)
        store.mark_active(event.user, new)
        if event.item == ABSENT:
            event.item = store.items.ids.add(item_id)
        if self.is_positive():
            self.query.recall(event.user, self.model.learning_window, store.clock.now, 0)
            self.model.learn(event, self.query)
            self.fallback.add(event.item)
            store.record(event)
            if self.next_choice != NEVER:
                store.histories.note_context(event)
        store.seen.note(event.user, event.item, marks, event.time)
        store.clock.observe(event.time)
        return NEEDS_FIT if self.model.due() | (store.events == self.next_choice) else DONE

    @kernel
    def erase_user(self, user: int) -> None:
        self.model.erase_user(user)
        self.store.erase_user(user)

    def rename_user(self, user: int, user_id: str) -> None:
        users = self.store.users
        while not users.reserve(user_id):
            users.make_room()
        users.remove(user)
        users.add(user_id)  # It gets the slot that was given back last.
        self.store.mark_active(user, False)

    def merge_users(self, source: int, target: int) -> None:
        self.store.mark_active(target, False)
        self.query.recall(source, len(self.query.items), self.store.clock.now, 0)
        if self.query.length:
            self.model.merge_user(self.query, target)
        self.store.copy_user(source, target)
        self.erase_user(source)
