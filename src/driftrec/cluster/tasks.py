"""Work that is handed out over a cluster."""

import itertools
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, TypeVar

Value = TypeVar("Value")

TICK = 0.1  # seconds


def share(value: Value) -> Callable[[], Value]:
    """Put a value in the object store. The result gets it on any machine, with arrays that are not copied."""
    import ray

    return partial(ray.get, ray.put(value))


def as_finished(
    calls: Iterable[Any], at_once: int, tick: Callable[[], object]
) -> Generator[tuple[int, Any], None, None]:
    """Each call's number and result. A call is drawn only when there is room for it, so pass a generator.

    `tick` is called while it waits, and may raise. Calls that are left are cancelled.
    """
    import ray

    waiting = enumerate(calls)
    running: dict[Any, int] = {}
    try:
        while True:
            running |= {call: number for number, call in itertools.islice(waiting, at_once - len(running))}
            if not running:
                return
            for call in ray.wait(list(running), timeout=TICK)[0]:
                yield running.pop(call), ray.get(call)
            tick()
    finally:
        for call in running:
            ray.cancel(call)
