"""The checks on numbers that the classes of this package share."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driftrec.compiled import Array
from driftrec.errors import SettingError, quoted, suggestion
from driftrec.models.mixture.table import Rule

OWN: Any = ...
"""The default of `tilt`, for which None has a meaning."""


def within(value: Any, name: str, low: float, high: float) -> float:
    if not (isinstance(value, numbers.Real) and low <= float(value) <= high):
        raise SettingError(f"{name} must be a number from {low:g} to {high:g}, not {quoted(value)}.")
    return float(value)


def rule_of(tilt: float | None, discount: float | None, own: Rule) -> Rule:
    if discount is not None:
        if tilt is not OWN and tilt is not None:
            raise SettingError("Give tilt or discount, not both: each is a way to forget.")
        return Rule(1.0, within(discount, "discount", 0, 1), relaxes=True)
    if tilt is OWN or tilt is None:
        return own if tilt is OWN else Rule()
    return Rule(within(tilt, "tilt", 0, 1), 1 - float(tilt))


def prior_of(prior: Any, names: Sequence[str]) -> Array:
    """Weights by name or in order, scaled to add up to 1. An activity that is not named gets none."""
    if isinstance(prior, Mapping):
        for name in prior.keys() - set(names):
            raise SettingError(f"The pack has no activity {quoted(name)}. {suggestion(str(name), names)}")
        prior = [prior.get(name, 0) for name in names]
    if not isinstance(prior, Sequence | np.ndarray) or len(prior) != len(names):
        raise SettingError(f"The prior must be a dict by activity, or {len(names)} numbers; not {quoted(prior)}.")
    weights = np.array([within(weight, "Each weight of the prior", 0, 1e100) for weight in prior])
    if not weights.any():
        raise SettingError("The prior must give some activity a weight above 0.")
    return np.asarray(weights / weights.sum())
