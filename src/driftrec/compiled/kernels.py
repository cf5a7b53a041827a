"""The `kernel` decorator.

A kernel allocates nothing, checks no bounds and keeps strict IEEE arithmetic, so a piece of logic gives
the same bits in every loop that it is inlined into. It returns a number or nothing.
It has no negative indices, and no `:=`.

A `routine` is a kernel that others call, where they would take in its code. It is compiled and cached once for all.
"""

import contextlib
import functools
import gc
import threading
import time
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, cast

import numba
import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher

from driftrec.compiled.cache import KernelCache
from driftrec.compiled.pipeline import Pipeline
from driftrec.compiled.typed import BYTES, STR, Function, allow_method

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64, str: STR}


def _widened(kind: Any) -> Any:
    kind = types.unliteral(kind)
    if isinstance(kind, types.Array) and kind.dtype == types.uint8:
        return BYTES if kind.ndim == 1 and not kind.mutable else kind
    return types.int64 if isinstance(kind, types.Integer) else kind


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles a kernel once for all widths and values of an integer."""

    def __init__(self, function: Any, **options: bool) -> None:
        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=Pipeline)

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled  # Python never calls it through here.

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(_widened, arguments)), keywords)


def type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError("kernels take contiguous arrays")
        return _array_type(value.dtype, value.ndim, value.flags.writeable)
    return _SCALARS.get(type(value)) or value.numba_type


@functools.cache
def _array_type(dtype: Any, dimensions: int, writeable: bool) -> Any:
    return types.Array(numba.from_dtype(dtype), dimensions, "C", readonly=not writeable)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """The compiler makes millions of objects, and looking among them for cycles takes a tenth of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class Kernel:
    def __init__(self, function: Any, inlined: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.inlined = function, inlined
        self._dispatchers: dict[bool, Any] = {}  # They own the machine code.
        self._entries: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __set_name__(self, owner: type, name: str) -> None:
        _allow_method_once(name)

    def __get__(self, state: object, owner: type) -> Any:
        return self if state is None else MethodType(self, state)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        self._inner = _Dispatcher(self.function, no_cpython_wrapper=True) if self.inlined else self._whole(False)
        return types.Dispatcher(self._inner)

    def _whole(self, release_gil: bool) -> Any:
        dispatcher = _Dispatcher(self.function, nogil=release_gil)
        dispatcher._cache = KernelCache(self.function, release_gil)
        return self._dispatchers.setdefault(release_gil, dispatcher)

    def entry(self, signature: tuple[Any, ...], release_gil: bool) -> Callable[..., Any]:
        """The machine code for one signature, as a Python function that takes states by address."""
        key = (signature, release_gil)
        if key not in self._entries:
            began = time.perf_counter()
            with _uncollected():
                self._entries[key] = self._whole(release_gil).compile(signature)
            _this_thread.compiling = seconds_compiling() + time.perf_counter() - began
        return self._entries[key]

    def __call__(self, *arguments: Any) -> Any:
        entry = self.entry(tuple(map(type_of, arguments)), release_gil=True)
        return entry(*(getattr(argument, "address", argument) for argument in arguments))


_allow_method_once = functools.cache(allow_method)
_this_thread = threading.local()


def seconds_compiling() -> float:
    """That this thread has spent on compiling kernels, or on loading them."""
    return getattr(_this_thread, "compiling", 0.0)


def kernel(function: Function) -> Function:
    """Compile a function, or a method of a `State`, at its first call. Arguments go by position."""
    return cast("Function", Kernel(function, inlined=True))


def routine(function: Function) -> Function:
    """A kernel that is long enough for a call to cost nothing, and that several others use."""
    return cast("Function", Kernel(function, inlined=False))


def bind(method: Function, *parameters: type) -> Function:
    """A state's kernel method, for calls too short to pay for dispatch or for giving up the GIL.

    `parameters` are the Python types of its arguments. The result is valid while the state lives.
    """
    state, compiled = cast("Any", method).__self__, cast("Any", method).__func__
    entry = compiled.entry((state.numba_type, *(_SCALARS[kind] for kind in parameters)), release_gil=False)
    return cast("Function", functools.partial(entry, state.address))
