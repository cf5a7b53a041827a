"""A recommender that learns from every event as it happens."""

from importlib import import_module
from typing import TYPE_CHECKING

from driftrec.errors import DriftrecError, InputError, ModelFileError, PackError, SettingError
from driftrec.version import __version__

if TYPE_CHECKING:
    from driftrec import models, private
    from driftrec.engine.explanation import Explanation
    from driftrec.engine.recommender import Recommendation, Recommender, load
    from driftrec.evaluation.prequential import evaluate
    from driftrec.evaluation.report import Report
    from driftrec.events.catalogue import read_items
    from driftrec.events.log import Events, read_events
    from driftrec.simulation import simulate_shop

__all__ = [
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
    "__version__",
    "evaluate",
    "load",
    "models",
    "private",
    "read_events",
    "read_items",
    "simulate_shop",
]

# Numba and Polars take half a second to import, which `driftrec --help` should not pay.
_HOMES = {
    "Events": "events.log",
    "Explanation": "engine.explanation",
    "Recommendation": "engine.recommender",
    "Recommender": "engine.recommender",
    "Report": "evaluation.report",
    "evaluate": "evaluation.prequential",
    "load": "engine.recommender",
    "read_events": "events.log",
    "read_items": "events.catalogue",
    "simulate_shop": "simulation",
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
