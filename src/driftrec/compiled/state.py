"""State as flat arrays and numbers, shared by Python and kernels, and grown and saved generically."""

import array
import functools
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from driftrec.compiled.kernels import kernel, type_of
from driftrec.compiled.memory import Buffer
from driftrec.compiled.typed import Array, StateType, state_type
from driftrec.errors import InputError

Number = TypeVar("Number", int, float)
MOST_ROWS = 2**31 - 128  # Rows are referred to by 32-bit integers.
_FORMATS: dict[type, Any] = {bool: "?", int: "q", float: "d"}
_NUMBERS = int | float


class DamagedError(Exception):
    """Restored state breaks an invariant that kernels rely on."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise DamagedError(what)


@dataclass
class Counter:
    start: float


@dataclass
class Column:
    buffer: Buffer = field(repr=False)
    axis: "Axis | None"
    saved: bool
    points_into: "Axis | None"
    optional: bool = False


def counter(start: Number) -> Number:
    """Declare a number that is saved. A plain number is a setting or scratch space, and is not."""
    return cast("Number", Counter(start))


def column(
    axis: "Axis",
    dtype: DTypeLike,
    *row_shape: int,
    saved: bool = True,
    points_into: "Axis | None" = None,
    optional: bool = False,
) -> Array:
    """Declare an array of zeros with a row for each row of `axis`, which it grows with.

    `points_into` says that its values are rows of another axis, which loading then verifies.
    An `optional` column is left out of snapshots while it is all zeros.
    """
    return cast("Array", Column(Buffer(dtype, row_shape, axis.capacity), axis, saved, points_into, optional))


def fixed(dtype: DTypeLike, *shape: int, saved: bool = True, points_into: "Axis | None" = None) -> Array:
    """Declare an array of zeros that keeps its shape."""
    return cast("Array", Column(Buffer(dtype, shape[1:], shape[0]), None, saved, points_into))


class _Number:
    """An attribute that, once its state is laid out, lives where kernels see it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, state: "State", owner: type) -> object:
        cell = state._numbers.get(self.name)
        return vars(state)[self.name] if cell is None else cell[0]

    def __set__(self, state: "State", value: Any) -> None:
        if self.name in state._numbers:
            state._numbers[self.name][0] = value
        else:
            vars(state)[self.name] = value


class _LaidOut(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        state = super().__call__(*arguments, **keywords)
        state._lay_out()
        state.start()
        return state


class State(metaclass=_LaidOut):
    """A mutable record that kernels can use. Its fields are whatever `__init__` assigns.

    Numbers, arrays and other states are visible to kernels; anything else stays in
    Python. Attribute names are the names in model files, so renaming a saved field changes the format.
    """

    numba_type: StateType
    address: int
    columns: dict[str, Column]
    counters: list[str]
    _numbers: Mapping[str, Any] = MappingProxyType({})

    def start(self) -> None:
        """Give arrays their first values, where zero will not do. In `__init__` they do not exist yet."""

    def restored(self) -> None:
        """After loading: `require` what kernels assume, and rebuild what is not saved."""

    def _lay_out(self) -> None:
        columns, counters, nested, numbers, arrays = {}, [], {}, {}, {}
        for name, value in vars(self).items():
            if isinstance(value, Column):
                columns[name], arrays[name] = value, value.buffer.view()
                if value.axis is not None:
                    value.axis.followers.add(self)
            elif isinstance(value, Counter):
                counters.append(name)
                numbers[name] = value.start
            elif isinstance(value, _NUMBERS):
                numbers[name] = value
            elif isinstance(value, np.ndarray):
                arrays[name] = value
            elif isinstance(value, State):
                nested[name] = value
        self.columns, self.counters, self._nested = columns, counters, nested
        fields = {name: type_of(value) for name, value in (numbers | arrays | nested).items()}
        self.numba_type = state_type(type(self), fields)
        self._words = array.array("q", [0]) * (self.numba_type.words + 1)
        self.address = self._words.buffer_info()[0]
        offsets, block, self._numbers = self.numba_type.offsets, memoryview(self._words).cast("B"), {}
        for name, value in numbers.items():
            if name not in vars(type(self)):
                setattr(type(self), name, _Number(name))
            self._numbers[name] = cell = block[8 * offsets[name] :].cast(_FORMATS[type(value)])
            cell[0] = value
        for name, state in nested.items():
            self._words[offsets[name]] = state.address
        for name, values in arrays.items():
            self._expose(name, values)

    def _expose(self, name: str, values: Array) -> None:
        vars(self)[name] = values
        for at, word in enumerate((values.ctypes.data, *values.shape), self.numba_type.offsets[name]):
            self._words[at] = word

    def _follow(self, axis: "Axis", rows: int) -> None:
        for name, declaration in self.columns.items():
            if declaration.axis is axis:
                try:
                    vars(self)[name] = None  # A live view would force a copy.
                    declaration.buffer.grow(rows)
                finally:
                    self._expose(name, declaration.buffer.view())

    def walk(self, path: str = "", visited: set[int] | None = None) -> Iterator[tuple[str, "State"]]:
        """Each state within this one, once, under the first path that reaches it. Parts come first."""
        visited = set() if visited is None else visited
        visited.add(id(self))
        for name, state in self._nested.items():
            if id(state) not in visited:
                yield from state.walk(f"{path}{name}.", visited)
        yield path, self

    def make_room(self) -> None:
        """Grow each axis on which a kernel's `reserve` failed."""
        for axis in self._axes:
            if axis.wanted >= axis.capacity:
                axis.grow(axis.wanted)

    @functools.cached_property
    def _axes(self) -> list["Axis"]:
        return [state for _, state in self.walk() if isinstance(state, Axis) and state is not self]


class Axis(State):
    """The rows that a family of columns share, such as one for each item.

    Kernels cannot allocate. One that adds rows calls `reserve` before it changes anything, and if that
    fails it returns to Python, which calls `make_room` and tries again.
    """

    def __init__(self) -> None:
        self.size = counter(0)
        self.capacity = 4096
        self.wanted = 0
        self.limit = MOST_ROWS
        self.followers: weakref.WeakSet[State] = weakref.WeakSet()

    @kernel
    def reserve(self, rows: int) -> bool:
        if self.size + rows < self.capacity:
            return True
        self.wanted = self.size + rows
        return False

    def grow(self, rows: int) -> None:
        """Hold at least `rows`. The capacity is a multiple of 64, and is more than `rows`, so vector code may read
        past `size`."""
        if rows > self.limit:
            self.wanted = 0
            raise InputError(f"The model is full: one of its tables has reached {self.limit:,} rows.")
        if rows >= self.capacity:
            capacity = min(rows + max(rows // 4, min(7 * rows, 1 << 17)), self.limit) + 64 & ~63
            for follower in list(self.followers):
                follower._follow(self, capacity)
            self.capacity = capacity

    def resize(self, rows: int) -> None:
        self.grow(rows)
        self.size = rows


class Slots(State):
    """Hands out the rows of an axis, reusing those that were given back."""

    def __init__(self) -> None:
        self.rows = Axis()
        self.spare = column(self.rows, np.int32, points_into=self.rows)
        self.spare_count = counter(0)

    @kernel
    def reserve(self, count: int) -> bool:
        return self.rows.reserve(count - self.spare_count)

    @kernel
    def take(self) -> int:
        if self.spare_count:
            self.spare_count -= 1
            return int(self.spare[self.spare_count])
        self.rows.size += 1
        return self.rows.size - 1

    @kernel
    def give_back(self, slot: int) -> None:
        self.spare[self.spare_count] = slot
        self.spare_count += 1

    def __len__(self) -> int:
        return self.rows.size - self.spare_count

    def in_use(self) -> Array:
        taken = np.ones(self.rows.size, np.bool_)
        taken[self.spare[: self.spare_count]] = False
        return taken

    def restored(self) -> None:
        require(0 <= self.spare_count <= self.rows.size, "the count of spare slots")
        require(self.in_use().sum() == len(self), "the spare slots")
