"""Calls to another shard."""

import asyncio
from typing import Any

from ray.exceptions import RayError

from driftrec.answers import ServiceError

PATIENCE = 120  # seconds for an answer, which may wait for a snapshot or a pack


class DownError(ServiceError):
    """Whether the call was carried out is not known."""

    def __init__(self, number: int) -> None:
        super().__init__(503, f"Shard {number} is down, or is starting again. Try again shortly.")


class Peer:
    """A call costs Ray about a millisecond, so those that come while one is under way go together in the next."""

    def __init__(self, number: int, actor: Any) -> None:
        self.number, self.actor, self.down = number, actor, False
        self._lanes: dict[tuple[str, str], list[tuple[tuple[Any, ...], asyncio.Future[Any]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def call(self, method: str, *arguments: Any, lane: str = "") -> Any:
        """Of a method of its service. Calls in one lane wait for each other."""
        answer = asyncio.get_running_loop().create_future()
        if (method, lane) not in self._lanes:
            self._tasks.add(task := asyncio.create_task(self._carry(method, lane)))
            task.add_done_callback(self._tasks.discard)
        self._lanes.setdefault((method, lane), []).append((arguments, answer))
        if isinstance(result := await answer, ServiceError):
            raise result
        return result

    async def require_up(self) -> None:
        """Before a change, so that one which cannot be stored is refused for certain."""
        if self.down:
            await self.call("address")

    async def _carry(self, method: str, lane: str) -> None:
        while calls := self._lanes.pop((method, lane)):
            self._lanes[method, lane] = []
            try:
                async with asyncio.timeout(PATIENCE):
                    results = await self.actor.call.remote(method, [arguments for arguments, _ in calls])
            except (RayError, TimeoutError):
                results = None
            self.down = results is None
            for (_, answer), result in zip(calls, results or [DownError(self.number) for _ in calls], strict=True):
                if not answer.done():
                    answer.set_result(result)
