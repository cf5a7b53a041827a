"""What kernels are written with. Nothing here knows about recommending."""

from driftrec.compiled.kernels import bind, kernel, routine
from driftrec.compiled.state import Axis, DamagedError, Slots, State, column, counter, fixed, require
from driftrec.compiled.typed import Array, Text

__all__ = [
    "Array",
    "Axis",
    "DamagedError",
    "Slots",
    "State",
    "Text",
    "bind",
    "column",
    "counter",
    "fixed",
    "kernel",
    "require",
    "routine",
]
