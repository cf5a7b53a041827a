"""Turns any state into named arrays and back, verifying what comes in."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

import numpy as np

from driftrec.compiled.machine import cores
from driftrec.compiled.state import Axis, Column, State, require
from driftrec.compiled.typed import Array

BLOCK = 1 << 21  # values restored at a time, so that loading needs little more memory than the state
LARGEST_COUNT = 2**62


class Stored(Protocol):
    def shape(self, name: str) -> tuple[int, ...] | None:
        """The shape of a stored array, or None if there is none."""

    def block(self, name: str, rows: slice) -> Array:
        """Several threads may ask at once."""


class InMemory(dict[str, Array]):
    """Arrays as `capture` gives them, for `restore`."""

    def shape(self, name: str) -> tuple[int, ...] | None:
        return self[name].shape if name in self else None

    def block(self, name: str, rows: slice) -> Array:
        return self[name][rows]


def blocks_of(shape: Sequence[int]) -> Iterator[slice]:
    step = max(BLOCK // math.prod(shape[1:]), 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def _saved_arrays(root: State) -> Iterator[tuple[str, Array, Column]]:
    for path, state in root.walk():
        for name, declared in state.columns.items():
            if declared.saved:
                array = getattr(state, name)
                yield path + name, array if declared.axis is None else array[: declared.axis.size], declared


def capture(root: State) -> tuple[dict[str, Any], dict[str, Array]]:
    """The saved numbers, and views of the saved arrays. Nothing is copied."""
    numbers = {path + name: getattr(state, name) for path, state in root.walk() for name in state.counters}
    arrays = _saved_arrays(root)
    return numbers, {name: a for name, a, declared in arrays if (a.any() if declared.optional else a.size)}


def restore(root: State, numbers: dict[str, Any], stored: Stored) -> None:
    """Fill a new state. Raises `DamagedError` rather than leave one that a kernel could crash on."""
    for path, state in root.walk():
        for name in state.counters:
            value = numbers.get(path + name)
            require(type(value) is type(getattr(state, name)), path + name)
            require(isinstance(value, float) or -1 <= int(value or 0) < LARGEST_COUNT, path + name)
            setattr(state, name, value)
    axes = [state for _, state in root.walk() if isinstance(state, Axis)]
    require(all(0 <= axis.size <= axis.limit for axis in axes), "a table's size")
    # Shapes are compared first, so that a false size cannot ask for more memory than the file holds.
    for name, array, declared in _saved_arrays(root):
        shape = (len(array) if declared.axis is None else declared.axis.size, *array.shape[1:])
        if stored.shape(name) is not None or (all(shape) and not declared.optional):
            require(stored.shape(name) == shape, name)
    for axis in axes:
        axis.grow(axis.size)
    work = [
        (array[rows], name, rows, declared)
        for name, array, declared in _saved_arrays(root)
        if array.size and stored.shape(name)
        for rows in blocks_of(array.shape)
    ]
    # Most of the time goes on the first touch of each page, which cores can share.
    threads = min(cores(), sum(part.size for part, *_ in work) // BLOCK + 1)
    with ThreadPoolExecutor(threads) as pool:
        shares = (work[len(work) * k // threads : len(work) * (k + 1) // threads] for k in range(threads))
        list((pool.map if threads > 1 else map)(partial(_fill, stored), shares))
    del work  # A view that lived on would make the next growth copy.
    for _, state in root.walk():
        state.restored()


def _fill(stored: Stored, work: list[tuple[Array, str, slice, Column]]) -> None:
    for part, name, rows, declared in work:
        block = stored.block(name, rows)
        require(block.dtype == part.dtype, name)
        low, high = block.min(), block.max()
        require(np.isfinite(low) and np.isfinite(high), name)
        if declared.points_into is not None:
            require(low >= 0 and high < max(declared.points_into.size, 1), name)
        if low or high:  # Pages that stay unwritten take no memory.
            part[:] = block
