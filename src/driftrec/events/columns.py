"""Finds what each column is for, from its name."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from driftrec.errors import InputError, quoted, suggestion

Choice: TypeAlias = str | Literal[False] | None
"""A column's name or position from 1; False for no column; None to find it."""

_NUMBER = re.compile(r"\d+([.,]\d+)?")
_TIME_ENDINGS = {"date", "time", "timestamp", "datetime", "ts", "at", "on"}
_TIME_UNITS = {
    "utc",
    "gmt",
    "local",
    "s",
    "sec",
    "seconds",
    "ms",
    "millis",
    "us",
    "ns",
    "unix",
    "epoch",
    "iso",
}
_OTHER_TIMES = re.compile(
    "birth|releas|sign|regist|join|expir|publish|dwell|watch|play|load|spent|elapsed|duration|response|read"
)


def _words(name: str) -> list[str]:
    bare = re.sub(r":(token|float)(_seq)?$", "", name.strip())  # RecBole's type suffixes
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).casefold())


@functools.lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return "".join(_words(name))


@functools.cache
def _one_of(names: str, *endings: str) -> Callable[[str], bool]:
    keys = {name + ending for name in names.split() for ending in endings or [""]}
    return lambda name: _key(name) in keys


def _looks_like_time(name: str) -> bool:
    words = [word for word in _words(name) if word not in _TIME_UNITS]
    if not words or _OTHER_TIMES.search("".join(words[:-1])):
        return False
    joined = re.fullmatch("(invoice|order|event|purchase|click|transaction|review)(date|time)", words[-1])
    return words[-1] in _TIME_ENDINGS or words[0] in {"date", "timestamp"} or joined is not None


_ID = ("id", "no", "number", "code", "key", "uuid", "idx")
_USERS = "user visitor customer client member reviewer shopper cust"
_ITEMS = "item product movie article stock track song book video content news game business"

# For each role, tests from the surest kind of name to the loosest. The first that any column passes decides.
_ITEM = (_one_of(_ITEMS, *_ID), _one_of("item sku asin isbn iid clickarticleid"), _one_of(_ITEMS))
_EVENT_ROLES = {
    "user": (
        lambda name: _one_of(_USERS, *_ID)(name) or _key(name) in {"user", "uid"},
        _one_of(f"{_USERS} accountid userpseudoid anonymousid distinctid"),
        _one_of("username email customeremail"),
    ),
    "item": (lambda name: _ITEM[0](name) or _key(name) == "item", *_ITEM[1:]),
    "time": (
        _one_of("time timestamp datetime ts eventtime eventtimestamp unixtime unixreviewtime epoch"),
        _looks_like_time,
    ),
    "rating": (_one_of("rating ratings stars starrating overall bookrating"),),
    "event": (
        _one_of("event action behavior behaviour interaction activity", "", "type", "name"),
        _one_of("type"),
    ),
    "session": (
        _one_of("session usersession visit", "", *_ID),
        lambda name: _one_of("invoice order basket cart transaction", *_ID)(name) or _key(name) == "invoice",
    ),
    "quantity": (_one_of("quantity qty"),),
}
_CATALOGUE_ROLES = {
    "item": (*_EVENT_ROLES["item"][:2], _one_of("id"), _ITEM[2]),
    "title": (
        _one_of("title movietitle producttitle"),
        _one_of("name productname itemname"),
        _one_of("description"),
    ),
    "category": (
        _one_of("category categories genre genres"),
        _one_of("categoryname categorycode categoryid class"),
    ),
    "hidden": (_one_of("hidden"),),
    "vector": (_one_of("vector embedding"),),
}


def _movielens_events(cells: Sequence[str], separator: str) -> list[str]:
    numeric = [_NUMBER.fullmatch(cell) is not None for cell in cells]
    if len(cells) == 4 and all(numeric[2:] if separator in ("\t", "::") else numeric):
        # Without a header, only the sizes of the numbers vouch for their order.
        rating, time = (float(cell.replace(",", ".")) for cell in cells[2:])
        if separator == "::" or rating <= 100 < time:
            return ["user", "item", "rating", "time"]
    return []


def _movielens_items(cells: Sequence[str], separator: str) -> list[str]:
    if separator == "::" and len(cells) in (2, 3):
        return ["item", "title", "category"][: len(cells)]
    return ["item", "title"] if separator == "|" and len(cells) == 24 and cells[0].isdigit() else []


@dataclass(frozen=True)
class Layout:
    """The roles that a kind of table has, and the columns that the user chose for some of them."""

    roles: Mapping[str, Sequence[Callable[[str], bool]]]
    needs: Sequence[Sequence[str]]  # One role of each group must be there.
    headerless: Callable[[Sequence[str], str], list[str]]  # names for a first row of a known format
    keeps_others: bool
    chosen: Mapping[str, Choice] = field(default_factory=dict)
    context: Mapping[str, bool] = field(default_factory=dict)  # further columns, and whether each must be there

    def fit(self, names: Sequence[str]) -> int:
        """How well a row would do as the header: the number of roles it fills, or 0 if it will not do."""
        if not all(any(self._candidates(role, names) for role in group) for group in self.needs):
            return 0
        return sum(bool(self._candidates(role, names)) for role in self.roles)

    def names_for(self, cells: Sequence[str], separator: str) -> list[str]:
        """Column names for a table whose first row is data, or none if its layout is unknown."""
        numbered = [str(k + 1) for k in range(len(cells))]
        return numbered if self.fit(numbered) else self.headerless(cells, separator)

    def assign(self, names: Sequence[str], source: str) -> dict[str, int]:
        """The position of each role's column. `date` is added where the day and the time of day are apart."""
        found = {}
        for role in self.roles:
            candidates = self._candidates(role, names)
            if len(candidates) > 1:
                first, second = (quoted(names[k]) for k in candidates[:2])
                raise InputError(f"{source}: both {first} and {second} look like the {role}. {_choose(role)}")
            if candidates:
                found[role] = candidates[0]
            elif wanted := self.chosen.get(role):
                raise _no_column(source, wanted, names)
        for group in self.needs:
            if not found.keys() & set(group):
                raise InputError(
                    f"{source}: none of the columns {', '.join(map(quoted, names[:40]))} looks like the "
                    f"{group[0]}. {_choose(group[0])} In a file with no header, give its position, from 1."
                )
        if "time" in found and _key(names[found["time"]]).endswith("time"):
            day = _key(names[found["time"]]).removesuffix("time") + "date"
            if day in (keys := [_key(name) for name in names]):
                found["date"] = keys.index(day)
        return found

    def _candidates(self, role: str, names: Sequence[str]) -> list[int]:
        wanted = self.chosen.get(role)
        if wanted is False:
            return []
        if wanted is not None:
            exact = [k for k, name in enumerate(names) if name == wanted]
            return exact or [k for k, name in enumerate(names) if name and _key(name) == _key(wanted)]
        taken = {_key(name) for name in self.chosen.values() if name}
        for test in self.roles[role]:
            if passed := [k for k, name in enumerate(names) if test(name) and _key(name) not in taken]:
                return passed
        return []


def _choose(role: str) -> str:
    return f"Choose one with --{role} ({role}= in Python)."


def column_meant(wanted: str, names: Sequence[str]) -> str | None:
    """The column that a user means, in whatever case and spacing."""
    return wanted if wanted in names else next((name for name in names if _key(name) == _key(wanted)), None)


def find_column(wanted: str, names: Sequence[str], source: str) -> str:
    found = column_meant(wanted, names)
    if found is None:
        raise _no_column(source, wanted, names)
    return found


def _no_column(source: str, wanted: str, names: Sequence[str]) -> InputError:
    shown = [quoted(name)[1:-1] for name in names[:40] if name]
    return InputError(f"{source} has no column {quoted(wanted)}. {suggestion(wanted, shown)}")


def event_layout(chosen: Mapping[str, Choice], context: Mapping[str, bool]) -> Layout:
    return Layout(_EVENT_ROLES, [["user", "session"], ["item"]], _movielens_events, False, chosen, context)


def event_columns(names: Sequence[str]) -> dict[str, list[str]]:
    """Those that would fit each role of a log."""
    found = {
        role: [name for name in names if any(test(name) for test in tests)] for role, tests in _EVENT_ROLES.items()
    }
    return {role: fitting for role, fitting in found.items() if fitting and role != "item"}


def catalogue_layout(chosen: Mapping[str, Choice]) -> Layout:
    return Layout(_CATALOGUE_ROLES, [["item"]], _movielens_items, True, chosen)
