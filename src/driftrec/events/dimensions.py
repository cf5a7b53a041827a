"""Dimensions of context, and where their values come from."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.ids import id_text

MOST_DIMENSIONS = 16
ATTRIBUTE = "item."  # begins a dimension that is a column of the catalogue
# Where no value is given for these, it is taken from the time, in UTC.
CALENDAR = {
    "hour": [str(hour) for hour in range(24)],
    "weekday": ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"],
}
_NO_CONTEXT = ("user", "item", "time", "rating", "row", "")


def dimensions_in(text: str) -> list[str]:
    """The names in `device+hour`."""
    names = [name.strip() for name in text.split("+")] if text.strip() else []
    for name in names:
        if name.removeprefix(ATTRIBUTE).casefold() in _NO_CONTEXT or "," in name:
            raise SettingError(
                f"{quoted(name)} cannot be a dimension of context. Name a column of the log, hour, weekday, or a "
                "column of the catalogue, and join them as in context=device+hour+item.category."
            )
    if len(set(names)) < len(names) or len(names) > MOST_DIMENSIONS:
        raise SettingError(f"Name each dimension of context once, and at most {MOST_DIMENSIONS}, not {quoted(text)}.")
    return names


def log_columns(dimensions: Iterable[str]) -> list[str]:
    """The dimensions for which a log may have a column."""
    return list(dict.fromkeys(name for name in dimensions if not name.startswith(ATTRIBUTE)))


def require_columns(dimensions: Sequence[str], columns: Sequence[str]) -> None:
    for name in log_columns(dimensions):
        if name in CALENDAR and not {name, "time"} & set(columns):
            raise InputError(f"The context {name} comes from the time, and these events have none. Add a time column.")
        if name not in CALENDAR and name not in columns:
            raise InputError(f"These events were read without {quoted(name)}. Pass read_events context={[name]}.")


def value_text(value: object, name: str) -> str:
    """A value as a column of a file would hold it; empty for none."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return "" if value is None or value == "" else id_text(value, f"context {quoted(name)}")


def values_in(context: object, dimensions: Sequence[str]) -> list[str]:
    """The value of each dimension in a caller's dict. Other keys mean nothing to the model."""
    if not isinstance(context, Mapping):
        raise InputError(f'The context must be a dict such as {{"device": "phone"}}, not {quoted(context)}.')
    return ["" if name.startswith(ATTRIBUTE) else value_text(context.get(name), name) for name in dimensions]
