"""How an evaluation is to be run."""

import dataclasses
import datetime
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from driftrec.engine.listing import count_of
from driftrec.engine.recommender import seed_of
from driftrec.errors import SettingError, quoted, suggestion
from driftrec.events.rules import Rules

Protocol = Literal["prequential", "temporal", "leave-one-out", "holdout"]

MOST_CUTOFFS = 20
MOST_FOLDS = 100
MOST_HELD_OUT = 100

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
# The protocols that have a use for each option, and its value if none is given.
_OWN: dict[str, dict[str, Any]] = {
    "warm_up": {"prequential": 0.2, "temporal": 0.8},
    "delay": {"prequential": 0},
    "hold_out": {"leave-one-out": 1},
    "folds": {"holdout": 5},
}


def duration(text: str) -> datetime.timedelta | None:
    """A span written as 90s, 10m, 2h or 1d; or None."""
    found = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?([smhd])", text.strip())
    return datetime.timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else None


def whole(value: Any, name: str, low: int, high: int | None = None) -> int:
    if (number := count_of(value, name)) < low or (high is not None and number > high):
        span = f"{low} or more" if high is None else f"from {low} to {high}"
        raise SettingError(f"{name} must be {span}, not {number}.")
    return number


def share_of(value: Any, name: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
        raise SettingError(f"{name} must be a share from 0 to below 1, not {quoted(value)}.")
    return float(value)


@dataclass(kw_only=True)
class Options:
    """The keywords of `evaluate`, checked. docs/evaluation.md says what each does."""

    n: Any = 10
    protocol: Protocol = "prequential"
    warm_up: Any = None
    delay: Any = None
    hold_out: Any = None
    folds: Any = None
    shuffle_ties: bool = False
    new_users: bool = False
    exposure: bool = False
    seed: int = 0
    repeats: bool = False
    min_rating: float | None = None
    event_types: Iterable[str] | None = None
    event_weights: Mapping[str, float] | None = None

    @classmethod
    def of(cls, **given: Any) -> "Options":
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given.keys() - names:
            raise SettingError(f"An evaluation has no option {quoted(name)}. {suggestion(name, names)}")
        return cls(**given)

    def __post_init__(self) -> None:
        if self.protocol not in (protocols := get_args(Protocol)):
            raise SettingError(
                f"There is no protocol {quoted(self.protocol)}. {suggestion(str(self.protocol), protocols)}"
            )
        for name, defaults in _OWN.items():
            if getattr(self, name) is None:
                setattr(self, name, defaults.get(self.protocol))
            elif self.protocol not in defaults:
                raise SettingError(f"{name} goes with the protocol {' or '.join(defaults)}, not with {self.protocol}.")
        several = isinstance(self.n, Iterable) and not isinstance(self.n, str)
        self.cutoffs = list(dict.fromkeys(whole(n, "n", 1) for n in (self.n if several else [self.n])))
        if not 1 <= len(self.cutoffs) <= MOST_CUTOFFS:
            raise SettingError(f"n must give from 1 to {MOST_CUTOFFS} lengths of list.")
        self.n, self.seed = self.cutoffs[0], seed_of(self.seed)
        if self.warm_up is not None:
            self.warm_up = share_of(self.warm_up, "warm_up")
        if self.delay is not None:
            self.delay = _delay(self.delay)
        if self.hold_out is not None:
            self.hold_out = whole(self.hold_out, "hold_out", 1, MOST_HELD_OUT)
        if self.folds is not None:
            self.folds = whole(self.folds, "folds", 2, MOST_FOLDS)
        if self.repeats and self.protocol == "holdout":
            raise SettingError("holdout hides all of a user's events on an item, so it has no repeats to score.")
        self.rules = Rules.of(
            repeats=self.repeats,
            min_rating=self.min_rating,
            event_types=self.event_types,
            event_weights=self.event_weights,
        )
        self.event_types, self.event_weights = self.rules.event_types, self.rules.event_weights

    @property
    def over_time(self) -> bool:
        """Whether the questions follow one another in time."""
        return self.protocol in _OWN["warm_up"]

    def keywords(self) -> dict[str, Any]:
        """Those that give this evaluation again, as plain values."""
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | {"n": self.cutoffs}
        if isinstance(self.delay, datetime.timedelta):
            given["delay"] = f"{self.delay.total_seconds():.15g}s"
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in given.items()
            if value is not None
        }


def _delay(value: Any) -> int | datetime.timedelta:
    if isinstance(value, str):
        value = (
            int(value) if re.fullmatch(r"\d{1,18}", value) else value if duration(value) is None else duration(value)
        )
    if isinstance(value, datetime.timedelta) and value.total_seconds() >= 0:
        return value
    if isinstance(value, numbers.Integral) and int(value) >= 0:
        return count_of(value, "delay")
    raise SettingError(f"delay must be a number of events, or a span such as 30s, 10m, 2h or 1d, not {quoted(value)}.")
