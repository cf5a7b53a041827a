"""States of one class, among which a kernel picks by number."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from driftrec.compiled.kernels import kernel
from driftrec.compiled.state import State
from driftrec.compiled.typed import intrinsic


@intrinsic
def _state_at(typing: Any, like: Any, address: Any) -> Any:
    return like(like, types.int64), lambda _, builder, __, values: builder.inttoptr(values[1], cgutils.voidptr_t)


class Several(State):
    def __init__(self, states: Sequence[State]) -> None:
        assert all(state.numba_type is states[0].numba_type for state in states)
        self.first = states[0]
        self.states = tuple(states)
        self.addresses = np.array([state.address for state in states], np.int64)

    @kernel
    def at(self, number: int) -> Any:
        return _state_at(self.first, self.addresses[number])

    def walk(self, path: str = "", visited: set[int] | None = None) -> Iterator[tuple[str, State]]:
        visited = set() if visited is None else visited
        for number, state in enumerate(self.states):
            if id(state) not in visited:
                yield from state.walk(f"{path}{number}.", visited)
