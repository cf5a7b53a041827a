"""The context of events and queries, as virtual items."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from driftrec.compiled import Array, State, Text, bind, column, counter, kernel, require
from driftrec.compiled.words import hash_text
from driftrec.store.items import VIRTUAL, Items
from driftrec.store.vocabulary import ABSENT

GIVEN, HOUR, WEEKDAY, ATTRIBUTE = range(4)  # where a dimension's value comes from
THURSDAY = 3  # 1970-01-01


@kernel
def value_code(value: Text) -> int:
    """Values are only ever compared, so a hash stands for each. 0 is no value."""
    return hash_text(value, 0) | 1 if len(value) else 0


class Dimensions(NamedTuple):
    sources: Sequence[int] = ()
    calendar: Sequence[str] = ()
    """The values of the 24 hours, and then of the weekdays from Monday."""
    joining: bool = False
    """Whether virtual items join the user's own, as in DaVI, or only filter."""

    @property
    def joined(self) -> int:
        """How many virtual items a model sees."""
        return len(self.sources) if self.joining else 0


NO_DIMENSIONS = Dimensions()


class Values(State):
    """The context of one event or query: for each dimension, its value's code and its virtual item."""

    def __init__(self, dimensions: Dimensions) -> None:
        self.codes = np.zeros(len(dimensions.sources), np.int64)
        self.items: Array = np.full(len(dimensions.sources), ABSENT, np.int64)
        self.virtual = self.items[: dimensions.joined]
        self.known = False  # whether any has an item
        self.words = np.zeros(2, np.int64)
        self.item_id = self.words.view(np.uint8)
        self.item_id.flags.writeable = False

    def give(self, values: Sequence[str]) -> None:
        for dimension, value in enumerate(values):
            self._bound_give(dimension, value)

    def wipe(self) -> None:
        self.codes[:] = self.words[:] = 0
        self.items[:] = ABSENT

    @cached_property
    def _bound_give(self) -> Callable[..., None]:
        return bind(self._give, int, str)

    @kernel
    def _give(self, dimension: int, value: Text) -> None:
        self.codes[dimension] = value_code(value)

    @kernel
    def take(self, codes: Array) -> None:
        for dimension in range(len(codes)):
            self.codes[dimension] = codes[dimension]

    @kernel
    def spell(self, dimension: int) -> None:
        """Set `item_id` to that of a virtual item. It has a byte that no UTF-8 has, so it is no real item's."""
        self.words[0], self.words[1] = dimension << 8 | 0xFF, self.codes[dimension]


class NoContext(State):
    """That of a model with no dimensions, which so compiles none of the code for them."""

    def __init__(self, items: Items, dimensions: Dimensions) -> None:
        self.kinds, self.dimensions = dimensions, len(dimensions.sources)
        self.used = counter((1 << self.dimensions) - 1)  # a bit for each dimension that the model is given
        self.attributes = column(items.rows, np.int64, max(self.dimensions, 1), optional=True)  # codes
        self.events = column(items.rows, np.int64, optional=True)  # of each virtual item

    @kernel
    def look_up(self, values: Values, time: float, last_item: int) -> None:
        """Complete the codes of a query, and find those of its virtual items that have been learned."""

    @kernel
    def admit(self, values: Values, time: float, last_item: int) -> bool:
        """Complete the codes of an event, and find or make its virtual items. False if that takes more room."""
        return True

    @kernel
    def count(self, values: Values) -> None:
        """Note that an event was learned."""

    def restored(self) -> None:
        require(0 <= self.used < 1 << self.dimensions, "the dimensions of context")


class Context(NoContext):
    """A virtual item has a slot among the items, but is in no history and no list."""

    def __init__(self, items: Items, dimensions: Dimensions) -> None:
        super().__init__(items, dimensions)
        sources, calendar, _ = dimensions
        self.items = items
        self.sources = np.array(sources, np.int64)
        self.calendar = np.array([value_code(value) for value in calendar], np.int64)

    @kernel
    def _complete(self, values: Values, time: float, last_item: int) -> None:
        """Fill in the codes that follow from the time, and from the item before the one to be guessed."""
        for dimension in range(self.dimensions):
            source, hours = self.sources[dimension], int(time // 3600)
            if source == ATTRIBUTE:
                values.codes[dimension] = 0 if last_item == ABSENT else self.attributes[last_item, dimension]
            elif source != GIVEN and not values.codes[dimension]:
                place = hours % 24 if source == HOUR else 24 + (hours // 24 + THURSDAY) % 7
                values.codes[dimension] = self.calendar[place]

    @kernel
    def look_up(self, values: Values, time: float, last_item: int) -> None:
        self._complete(values, time, last_item)
        values.known = False
        for dimension in range(self.dimensions):
            values.spell(dimension)
            item = self.items.ids.find(values.item_id) if values.codes[dimension] else ABSENT
            learned = item != ABSENT and self.events[item] > 0
            values.items[dimension] = item if learned else ABSENT
            values.known |= learned

    @kernel
    def admit(self, values: Values, time: float, last_item: int) -> bool:
        self._complete(values, time, last_item)
        values.known = False
        for dimension in range(self.dimensions):
            values.items[dimension] = ABSENT
            if values.codes[dimension] and self.used >> dimension & 1:
                values.spell(dimension)
                item = values.items[dimension] = self.items.ids.intern(values.item_id)
                if item == ABSENT:
                    return False
                self.items.status[item], values.known = VIRTUAL, True
        return True

    @kernel
    def count(self, values: Values) -> None:
        for item in values.items:
            if item != ABSENT:
                self.events[item] += 1
