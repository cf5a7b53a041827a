"""The items: their ids, whether they may be shown, and what the catalogue says of them."""

import numpy as np

from driftrec.compiled import Array, State, Text, column, kernel
from driftrec.store.profiles import Profiles
from driftrec.store.ragged import Ragged, Texts
from driftrec.store.vocabulary import ABSENT, Vocabulary

SHOWN, HIDDEN, DELETED, VIRTUAL = range(4)


class Items(State):
    """An item keeps its slot for good, even when deleted, because histories and models refer to it."""

    def __init__(self) -> None:
        self.ids = Vocabulary()
        self.rows = self.ids.rows
        self.counts = column(self.rows, np.int64)  # positive events learned
        self.status = column(self.rows, np.uint8)
        self.details = Texts(self.rows)  # the catalogue's row, as JSON
        self.category_names = Vocabulary()
        self.categories = Ragged(self.rows, np.uint32)  # 1 + each category's slot, then zeros
        self.profiles = Profiles(self.rows)

    @kernel
    def find(self, text: Text) -> int:
        """The item's slot, or `ABSENT` if it is unknown or deleted."""
        item = self.ids.find(text)
        return ABSENT if item == ABSENT or self.status[item] == DELETED else item

    @kernel
    def describe(self, item: int, details: Text, status: int, category_count: int) -> bool:
        """Replace an item's row, leaving its categories to `categorise`. False if that takes more room."""
        if not self.details.reserve(details) & self.categories.reserve(category_count):
            return False
        self.erase_row(item)
        self.status[item] = status
        self.details.put(item, details)
        if category_count:
            self.categories.assign(item, category_count)
        return True

    @kernel
    def categorise(self, item: int, place: int, category: int) -> None:
        self.categories.cells[self.categories.starts[item] + place] = category + 1

    @kernel
    def profile(self, item: int, events: int) -> None:
        """Finish an item's row, once its categories and its vector are set."""
        start = self.categories.starts[item]
        self.profiles.set_categories(item, self.categories.cells[start : start + self.categories.size(item)])
        described = self.profiles.has_any(item)
        self.profiles.described |= described
        if described and self.counts[item] == 0 and self.status[item] == SHOWN:
            self.profiles.waiting.add(item, events)
        elif self.counts[item] == 0:
            self.profiles.waiting.remove(item)

    def delete(self, item: int) -> None:
        self.erase_row(item)
        self.status[item] = DELETED
        if self.profiles.vector_length:
            self.profiles.vectors[item] = 0
        self.profile(item, 0)

    @kernel
    def erase_row(self, item: int) -> None:
        self.details.clear(item)
        self.categories.release(item)

    def members(self, categories: list[int], at_least: int) -> Array:
        """The items that are in `at_least` of the categories."""
        found = np.empty(self.rows.size, np.int64)
        return found[: self._list_members(np.array(categories, np.int64), at_least, found)].copy()

    @kernel
    def _list_members(self, wanted: Array, at_least: int, found: Array) -> int:
        count = 0
        for item in range(self.rows.size):
            start, held = self.categories.starts[item], 0
            for at in range(start, start + self.categories.size(item)):
                for category in wanted:
                    held += category != ABSENT and self.categories.cells[at] == category + 1
            found[count] = item
            count += held >= at_least
        return count
