"""A recommender that learns from every event as it happens."""

from importlib import import_module
from typing import TYPE_CHECKING

from driftrec.errors import DriftrecError, InputError, ModelFileError, PackError, SettingError
from driftrec.version import __version__

if TYPE_CHECKING:
    from driftrec import models, private
    from driftrec.engine.explanation import Explanation
    from driftrec.engine.recommender import Recommendation, Recommender, load
    from driftrec.evaluation.report import Report
    from driftrec.evaluation.running import evaluate, follow
    from driftrec.evaluation.tuning import Tuning, tune
    from driftrec.events.catalogue import read_items
    from driftrec.events.log import Events, read_events
    from driftrec.models.parts.drift import DriftDetector
    from driftrec.simulation import simulate_shop

__all__ = [
    "DriftDetector",
    "DriftrecError",
    "Events",
    "Explanation",
    "InputError",
    "ModelFileError",
    "PackError",
    "Recommendation",
    "Recommender",
    "Report",
    "SettingError",
    "Tuning",
    "__version__",
    "evaluate",
    "follow",
    "load",
    "models",
    "private",
    "read_events",
    "read_items",
    "simulate_shop",
    "tune",
]

# Numba and Polars take half a second to import, which `driftrec --help` should not pay.
_HOMES = {
    "DriftDetector": "models.parts.drift",
    "Events": "events.log",
    "Explanation": "engine.explanation",
    "Recommendation": "engine.recommender",
    "Recommender": "engine.recommender",
    "Report": "evaluation.report",
    "Tuning": "evaluation.tuning",
    "evaluate": "evaluation.running",
    "follow": "evaluation.running",
    "load": "engine.recommender",
    "read_events": "events.log",
    "read_items": "events.catalogue",
    "simulate_shop": "simulation",
    "tune": "evaluation.tuning",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("models", "private"):
            return import_module(f"driftrec.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'driftrec' has no attribute {name!r}")
        return getattr(import_module(f"driftrec.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
