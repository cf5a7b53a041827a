"""The settings that tuning searches, and over what values."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from driftrec.errors import SettingError, quoted
from driftrec.events.dimensions import dimensions_in
from driftrec.models import Spec, parse_spec
from driftrec.models.spec import pairs_in, shown

# By default, a setting is searched from its default divided by so much to its default times so much...
AROUND = {
    **dict.fromkeys(["factors", "negatives", "successors", "links", "reach", "steps", "tastes", "depth", "epochs"], 4),
    **dict.fromkeys(["window", "history", "iterations", "neighbours", "sample", "recency", "spread"], 6),
    **dict.fromkeys(["learning_rate", "memory"], 10),
    **dict.fromkeys(["regularization", "user_regularization", "item_regularization", "lifetime", "half_life"], 30),
}
# ... or between these ends.
BETWEEN = {"decay": (0.3, 1.0), "backward": (0.0, 1.5), "shrinkage": (0.0, 50.0)}


class Range(NamedTuple):
    """Searched on a log scale where it is wide and above zero."""

    low: float
    high: float


class Space:
    """A spec as it was typed, whose settings stay fixed; and a range or a list of choices for others."""

    def __init__(self, model: str | Spec, search: Mapping[str, Any] | None) -> None:
        self.base = parse_spec(model)
        self.fixed = pairs_in(model if isinstance(model, str) else str(model))
        self.values = {key: self._checked(key, values) for key, values in search.items()} if search else self._usual()
        if not self.values:
            raise SettingError(f"{self.base} has no setting left to search. Name some with --search (search=).")

    def _usual(self) -> dict[str, Range | list[str]]:
        values: dict[str, Range | list[str]] = {}
        for key, about in self.base.settings().items():
            if key in BETWEEN and key not in self.fixed:
                values[key] = Range(*BETWEEN[key])
            elif key in AROUND and key not in self.fixed and (default := about["default"]):  # 0 turns it off.
                ends = max(default / AROUND[key], about["min"]), min(default * AROUND[key], about["max"])
                values[key] = Range(*(max(round(end), 1) if isinstance(default, int) else end for end in ends))
        return values

    def _checked(self, key: str, values: Any) -> Range | list[str]:
        if key in self.fixed:
            raise SettingError(f"The spec fixes {key}, so it cannot be searched too. Leave it out of one of them.")
        if isinstance(values, str) or not isinstance(values, Sequence) or len(values) < 2:
            raise SettingError(f"Search {key} over a range (low, high) or a list of choices, not {quoted(values)}.")
        texts = list(dict.fromkeys(map(shown, values)))
        settled = [getattr(parse_spec(self.spec({key: text})), key) for text in texts]
        if not isinstance(values, tuple):
            return texts
        if len(settled) != 2 or not all(isinstance(end, numbers.Real) for end in settled) or settled[0] >= settled[1]:
            raise SettingError(f"The range of {key} must be two numbers, the lower first. Give choices as a list.")
        return Range(*settled)

    def dimensions(self) -> list[str]:
        """Those of context that any point uses."""
        searched = [name for text in self.values.get("context", ()) for name in dimensions_in(str(text))]
        return [*self.base.dimensions, *searched]

    def start(self) -> dict[str, Any] | None:
        """The point of the spec itself, if it lies in the space."""
        point = {key: getattr(self.base, key) for key in self.values}
        for key, values in self.values.items():
            if not isinstance(values, Range):
                point[key] = shown(point[key])
            if not (values.low <= point[key] <= values.high if isinstance(values, Range) else point[key] in values):
                return None
        return point

    def spec(self, point: Mapping[str, Any]) -> str:
        """Numbers are rounded first, so that what is run is what can be pasted."""
        settings = dict(self.fixed)
        for key, value in point.items():
            if isinstance(value, float) and isinstance(span := self.values[key], Range):
                digits = 3 + len(f"{span.high / (span.high - span.low) / 2:.0f}") - 1  # more for a narrow range
                value = f"{min(max(float(f'{value:.{digits}g}'), span.low), span.high):.15g}"
            settings[key] = shown(value)
        return f"{self.base.name}:{','.join(f'{key}={value}' for key, value in settings.items())}".removesuffix(":")
