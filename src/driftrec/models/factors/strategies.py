"""The forgetting strategies, as a spec names them: `forget=last-n:50+user-fading`."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, NamedTuple

from driftrec.errors import SettingError, quoted, suggestion
from driftrec.models.spec import Spec, setting

MOST_RETAINED = 1000  # A user is retrained on no more ratings than this.


class Strategy(NamedTuple):
    default: float
    low: float
    high: float
    meaning: str


STRATEGIES = {
    "sensitivity": Strategy(3, 0, 100, "standard deviations above the user's mean move"),
    "global-sensitivity": Strategy(3, 0, 100, "standard deviations above everyone's mean move"),
    "last-n": Strategy(20, 1, MOST_RETAINED, "ratings kept"),
    "recent-n": Strategy(30, 0, 1e6, "days of ratings kept"),
    "recall-change": Strategy(1, 0, 100, "standard deviations below the user's mean recall"),
    "sensitivity-change": Strategy(3, 0, 100, "standard deviations above the user's mean move"),
    "unpopular": Strategy(2, 1.001, 1e300, "a, to keep 1 - a^-events of an item's vector"),
    "popular": Strategy(1.000001, 1, 1e300, "a, to keep a^-events of an item's vector"),
    "user-fading": Strategy(0.95, 0.001, 1, "the share of a user's vector that is kept"),
    "sd-fading": Strategy(1e10, 1, 1e300, "a, to keep a^-(the deviation of the user's moves) of their vector"),
    "recall-fading": Strategy(0.05, 0, 0.999, "the share lost at a recall of 0"),
}
Forget = Annotated[str, setting("forgetting strategies, as NAME or NAME:NUMBER, joined by +")]


def strategies_in(text: str) -> dict[str, float]:
    found: dict[str, float] = {}
    for part in filter(str.strip, re.split(r"\+(?!\d)", text) if text != "none" else ()):
        name, colon, number = (piece.strip() for piece in part.partition(":"))
        if name not in STRATEGIES:
            raise SettingError(f"There is no forgetting strategy {quoted(name)}. {suggestion(name, STRATEGIES)}")
        if name in found:
            raise SettingError(f"forget names {name} twice. Keep one.")
        default, low, high, meaning = STRATEGIES[name]
        try:
            found[name] = float(number) if colon else default
        except ValueError:
            found[name] = math.nan
        if not low <= found[name] <= high or (name == "last-n" and found[name] % 1):
            raise SettingError(f"{name} takes a number ({meaning}) from {low:g} to {high:g}, not {quoted(number)}.")
    return {name: found[name] for name in STRATEGIES if name in found}


class Forgets:
    """For a spec that has `forget`."""

    __slots__ = ()
    forget: Forget
    cannot_forget: ClassVar[Mapping[str, str]] = {}
    """The strategies that have no meaning for the model, each with the reason."""

    def __post_init__(self) -> None:
        assert isinstance(self, Spec)
        Spec.__post_init__(self)
        strategies = strategies_in(self.forget)
        for name in strategies.keys() & self.cannot_forget.keys():
            able = ", ".join(other for other in STRATEGIES if other not in self.cannot_forget)
            raise SettingError(f"{self.name} cannot forget by {name}: {self.cannot_forget[name]}. It can by: {able}.")
        self.settle("forget", "+".join(f"{name}:{value:.15g}".replace("e+", "e") for name, value in strategies.items()))
