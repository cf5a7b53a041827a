"""What the models that keep a ratings matrix share."""

import math
from typing import Annotated, Any, Literal

from driftrec.compiled import kernel, routine
from driftrec.models.learner import Learner
from driftrec.models.parts.ratings import Ratings, implicit_rating
from driftrec.models.spec import DAVI, setting
from driftrec.ranking import Query
from driftrec.store import Event, Store
from driftrec.store.vocabulary import ABSENT

Feedback = Annotated[
    Literal["binary", "ratings", "counts"], setting("a pair is worth 1, its last rating, or log2(1 + its events)")
]


class Rated:
    """For a spec that has `feedback`."""

    __slots__ = ()
    feedback: Feedback

    @property
    def predicts(self) -> bool:
        return self.feedback != "binary"

    @property
    def needs_ratings(self) -> bool:
        return self.feedback == "ratings"

    def refusal(self, use: str) -> str | None:
        return "a virtual item has no rating" if self.needs_ratings and use in DAVI else None


class Rater(Learner):
    """Keeps one rating for each pair of a user and an item. A later event replaces it, and makes it the newest."""

    def keep_ratings(self, store: Store, feedback: str = "binary") -> None:
        """To be called in `__init__`."""
        self.ratings = Ratings(store.users.rows, store.items.rows)
        self.explicit, self.counting = feedback == "ratings", feedback == "counts"
        self.moved = Event()

    @kernel
    def reserve(self, event: Event, steps: int) -> bool:
        return self.ratings.reserve(steps)

    @routine
    def learn(self, event: Event, query: Query) -> None:
        self.put(event, 1)

    @kernel
    def put(self, event: Event, count: int) -> None:
        """Take in `count` events of a pair, of which this is the last."""
        self.replace(event, count)

    @kernel
    def drop(self, cell: int) -> None:
        self.ratings.remove(cell)

    @kernel
    def replace(self, event: Event, count: int) -> int:
        old = self.ratings.find(event.user, event.item)
        if old != ABSENT:
            count += self.ratings.counts[old]
            self.drop(old)
        return self.ratings.add(event.user, event.item, self._value(event, count), count, event.time)

    @kernel
    def _value(self, event: Event, count: int) -> float:
        return event.rating if self.explicit else implicit_rating(count) if self.counting else 1.0

    @kernel
    def rating_of(self, event: Event) -> float:
        old = self.ratings.find(event.user, event.item)
        return self._value(event, 1 if old == ABSENT else 1 + self.ratings.counts[old])

    @kernel
    def estimate(self, user: int, item: int, scratch: Any) -> float:
        """The model's own prediction, or NaN."""
        return math.nan

    @kernel
    def predict(self, query: Query, scratch: Any, item: int) -> float:
        rating = math.nan if query.user == ABSENT or item == ABSENT else self.estimate(query.user, item, scratch)
        if not math.isfinite(rating):
            rating = self.ratings.expected(query.user, item)
        return rating if math.isnan(rating) else min(max(rating, self.ratings.lowest), self.ratings.highest)

    def merge_user(self, source: Query, target: int) -> None:
        while not self._move_ratings(source.user, target):
            self.make_room()

    @kernel
    def _move_ratings(self, source: int, target: int) -> bool:
        """False if it stopped for lack of room."""
        ratings, event = self.ratings, self.moved
        while ratings.by_user.lengths[source]:
            cell = ratings.by_user.oldest(source)
            self.recount(cell, event)
            event.user, count = target, ratings.counts[cell]
            if not self.reserve(event, 1):
                return False
            self.drop(cell)
            self.put(event, count)
        event.user = event.item = event.session = event.rating = event.time = 0
        return True

    @kernel
    def recount(self, cell: int, event: Event) -> None:
        """Describe the last event of a cell."""
        ratings = self.ratings
        event.item, event.rating, event.time = ratings.by_item.owners[cell], ratings.values[cell], ratings.times[cell]

    @kernel
    def drop_all(self, user: int) -> None:
        while self.ratings.by_user.lengths[user]:
            self.drop(self.ratings.by_user.newest(user))

    @kernel
    def erase_user(self, user: int) -> None:
        self.drop_all(user)
