"""A shard's holdings, which pass on what they learn, and take in what the others do."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from typing import Any

from driftrec.answers import ServiceError
from driftrec.engine.examples import Examples
from driftrec.engine.recommender import Recommender
from driftrec.serving.holdings import KEPT, Holdings
from driftrec.serving.intake import Intake
from driftrec.serving.live import Tally
from driftrec.serving.log import Write
from driftrec.serving.replica import Replica
from driftrec.serving.requests import MAIN
from driftrec.serving.shards.outbox import FIRST, Letter, Seat, ShardReplica
from driftrec.serving.shards.peers import Peer


class Exchange(Holdings):
    """A shard stores each batch with the last number in it, so that one which comes twice is applied once.

    It keeps no snapshot until the others have all that this covers, so that none is lost.
    """

    outbox: ShardReplica

    def __init__(self, seat: Seat, peers: dict[int, Peer], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.seat, self.peers = seat, peers
        self.had: dict[int, int] = {}  # how many of this shard's numbers each other is known to have
        self.alone = False  # once the service has settled for the last time, and the others may be gone
        self._sending: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._hearing: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def replica_of(self, name: str, model: Recommender, position: int, tally: Tally | None = None) -> Replica:
        self.outbox = ShardReplica(self.seat, model, position, self.config.sample, tally)
        self.had = dict.fromkeys(self.peers, self.outbox.core.told)
        if model.rules.max_users:
            model._store.max_users = -(-model.rules.max_users // self.seat.shards)
        return self.outbox

    def unsent(self) -> int:
        return self.outbox.core.told - min(self.had.values())

    async def send(self, peer: Peer) -> None:
        """All that there is now. A shard that was down is called even if that is nothing, to see if it is back."""
        goal = self.outbox.core.told
        async with self._sending[peer.number]:
            while (had := self.had[peer.number]) < goal or (peer.down and not self.alone):
                letters = self.outbox.after(had)
                own = [letter for letter in letters if letter.to in (None, peer.number)]
                through = letters[-1].stop if letters else had
                await peer.call("hear", self.seat.number, had, through, own)
                self.had[peer.number] = through
                self.outbox.delivered(min(self.had.values()))

    async def hear(self, intake: Intake, sender: int, had: int, through: int, letters: list[Letter]) -> None:
        key = f"heard from {sender}"
        async with self._hearing[sender]:
            heard = await self.call(self.log.get, key, 0)
            if heard < had:
                raise ServiceError(
                    409, f"Shard {self.seat.number}'s folder is older than shard {sender}'s. Restore a whole backup."
                )
            changes = []
            for letter in (letter for letter in letters if letter.stop > heard):
                changes.append(letter.entry.change())
                if isinstance(changes[-1], Examples):  # After a restart they are cut into letters differently.
                    changes[-1].skip = max(heard - letter.start, 0)
            if through > heard:
                await intake.submit(Write([], {key: through}, relayed=changes, from_shard=True))

    async def deliver(self) -> None:
        await _all(map(self.send, self.peers.values()))

    async def settle(self) -> None:
        """The first shard goes first, as what it has to tell may give the others more."""
        for numbers in () if self.alone else ([FIRST], range(FIRST + 1, self.seat.shards)):
            await _all(self.peers[k].call("deliver") if k in self.peers else self.deliver() for k in numbers)

    async def snapshot(self, replica: Replica, copies: int = 1) -> None:
        """It replaces all the older ones, so that no restart needs the examples which it covers."""
        await self.deliver()  # If a shard is down, find out before the file is written.
        await super().snapshot(replica, KEPT)
        await self.call(self.log.drop_examples, min(each.position for each in self.folder.snapshots(MAIN)))


async def _all(jobs: Iterable[Awaitable[object]]) -> None:
    """To upkeep, a shard that is down is as a disk that fails: it is reported, and tried again."""
    for result in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(result, BaseException):
            raise ConnectionError(str(result)) if isinstance(result, ServiceError) else result
