"""The running service: what its routes call, and the work that goes on behind them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

from driftrec.answers import Second, ServiceError, ShardMap, Stats
from driftrec.errors import DriftrecError, InputError, quoted, suggestion
from driftrec.serving import upkeep
from driftrec.serving.changes import Erasure, Stretch
from driftrec.serving.experiment import Experiment, Record
from driftrec.serving.exporting import exported
from driftrec.serving.holdings import STORAGE_ERRORS, Holdings
from driftrec.serving.intake import Intake
from driftrec.serving.log import Write
from driftrec.serving.packing import Packer
from driftrec.serving.replica import Replica
from driftrec.serving.requests import MAIN, Event, Plan, Shadow
from driftrec.serving.traffic import Traffic
from driftrec.store.vocabulary import ABSENT
from driftrec.version import __version__

log = logging.getLogger("driftrec")

MOST_SHADOWS = 8
TICK, TRIM_EVERY = 1.0, 3.0  # seconds
SHADOW_PAUSE = 0.05  # seconds for which shadows let changes gather


class Service:
    """A single server's. A shard's overrides what has to reach the others."""

    first = True  # whether it does what only one shard should

    def __init__(self, holdings: Holdings) -> None:
        self.holdings, self.replicas = holdings, holdings.replicas
        self.intake, self.traffic, self.packer = Intake(holdings, self._learn), Traffic(), Packer(holdings)
        self.experiment: Experiment | None = None
        self.stopping, self.changed = asyncio.Event(), asyncio.Event()
        self.problems: dict[str, str] = {}  # what is failing now
        self.began = time.time()
        self.purge_at: float | None = 0.0  # A crash may have left one to finish.
        self.trim_at = 0.0
        self._noted = b""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On the way out, what was accepted is learned, erasures are carried out and the models are saved."""
        await self._configure()
        self.began = time.time()
        tasks = [asyncio.ensure_future(job) for job in self._jobs()]
        for task in tasks:
            task.add_done_callback(lambda _: self.stopping.set())
        try:
            yield
        finally:
            self.stopping.set()
            self.changed.set()
            self.intake.close()
            await self.packer.stop()
            await asyncio.gather(*tasks)
        if self.holdings.main.broken:
            raise DriftrecError("The model failed, so the server stopped. What it accepted is in its log.")
        await self._attempt("erasure", upkeep.purge(self.holdings))
        for replica in self.replicas.values():
            if replica.unsaved:
                await self._attempt("snapshot", self.holdings.snapshot(replica))
        await self._note()

    def _jobs(self) -> list[Awaitable[None]]:
        return [self.intake.run(), self._follow(), self._every_tick(self._keep), self._every_tick(self._note)]

    def owns(self, user: object) -> bool:
        return True

    async def accept(self, events: list[Event]) -> int:
        """Returns how many were new, once they are on disk and their users' lists reflect them."""
        self.intake.check_events(events)
        return await self.store(Write(events)) if events else 0

    async def store(self, write: Write) -> int:
        """Of checked events, whose users it owns."""
        return await self.intake.submit(write)

    async def knows(self, user: str) -> bool:
        main = self.holdings.main

        def find() -> bool:
            with main.engine.turn():
                return main.engine.store.users.find(user) != ABSENT

        return await main.read(find)

    async def export(self, user: str | None) -> AsyncIterator[bytes]:
        parts = exported(self.holdings.log, user)
        while (part := await self.holdings.call(next, parts, None)) is not None:
            yield part

    async def shard_map(self) -> ShardMap:
        return ShardMap([])

    async def seconds(self) -> list[Second]:
        return list(self.traffic.seconds)

    async def _configure(self) -> None:
        holdings, config = self.holdings, self.holdings.config
        for replica in self.replicas.values():
            await asyncio.to_thread(replica.warm_up)
        if record := await holdings.call(holdings.log.get, "experiment", None, Record | None):
            self.experiment = Experiment(record, holdings.setup.rules)
        if config.shadows is not None:
            for name in self.replicas.keys() - {MAIN}:
                if config.shadows.get(name) != self.replicas[name].engine.spec.text():
                    if name in self._serving():
                        await self.end_experiment()
                    await self.remove_shadow(name)
            for name, model in config.shadows.items():
                await self.add_shadow(Shadow(name=name, model=model))
        for name in self.replicas.keys() & {
            *self._serving(),
            *(config.experiment.variants if config.experiment else ()),
        }:
            await holdings.catch_up(self.replicas[name])
        if config.experiment and not (self.experiment and self.experiment.record.plan == config.experiment):
            await self.begin_experiment(config.experiment)

    def _serving(self) -> list[str]:
        """The models that learn before a change is acknowledged."""
        return list(dict.fromkeys([MAIN, *(self.trial.names if self.trial else ())]))

    @property
    def trial(self) -> Experiment | None:
        """The experiment, while it runs."""
        return self.experiment if self.experiment and self.experiment.record.running else None

    def replica_for(self, user: str | None) -> tuple[Replica, Experiment | None]:
        if user is None or (experiment := self.trial) is None:
            return self.replicas[MAIN], None
        return self.replicas[experiment.variant(user)], experiment

    async def _learn(self, stretch: Stretch) -> None:
        for name in self._serving():
            if replica := self.replicas.get(name):
                try:
                    await self.holdings.catch_up(replica, stretch)
                except Exception:  # The change is in the log, so a restart loses nothing.
                    log.exception("The model %s cannot learn, so the server stops.", name)
                    self.holdings.main.broken = True
                    self.stopping.set()
        for change in stretch.changes:
            if self.trial:
                self.trial.follow(change)
            if isinstance(change, list):
                self.traffic.events += len(change)
            elif isinstance(change, Erasure) and self.purge_at is None:
                self.purge_at = time.monotonic() + self.holdings.config.storage.erasure_delay
        self.changed.set()

    async def _follow(self) -> None:
        """Shadows learn from the log, on other threads, so that they never hold up an answer."""
        holdings = self.holdings
        while not self.stopping.is_set():
            self.changed.clear()
            behind = False
            for name in self.replicas.keys() - self._serving():
                async with holdings.following:
                    if replica := self.replicas.get(name):
                        behind |= await self._step(replica)
            if not behind:
                await self.changed.wait()
                await asyncio.sleep(SHADOW_PAUSE)

    async def _step(self, shadow: Replica) -> bool:
        """Whether it has further to go."""
        holdings, head = self.holdings, self.holdings.main.position
        try:
            if shadow.position < head:
                stretch = await self._attempt("shadows' reading", holdings.call(holdings.log.read, shadow.position))
                if not isinstance(stretch, Stretch):
                    return await self.pause(TICK)
                await shadow.apply(stretch, on_loop=False)
        except Exception as error:
            log.exception("The shadow %s failed, and is removed.", shadow.name)
            self.problems[f"shadow {shadow.name}"] = f"It failed with {type(error).__name__}, and was removed."
            await self._attempt("shadows", self._set_shadow(shadow.name, None))
            return False
        shadow.caught_up |= shadow.position >= head
        return shadow.position < head

    async def pause(self, seconds: float) -> bool:
        """False if the service is stopping."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), seconds)
        return not self.stopping.is_set()

    async def _every_tick(self, work: Callable[[], Awaitable[None]]) -> None:
        while await self.pause(TICK):
            await work()

    async def _attempt(self, job: str, work: Awaitable[object]) -> object:
        """A job that the disk refuses is reported, and tried again later. Lists are served meanwhile."""
        try:
            result = await work
        except STORAGE_ERRORS as error:
            if job not in self.problems:
                log.error("The %s job failed: %s.", job, error)
            self.problems[job] = str(error)
            return None
        self.problems.pop(job, None)
        return result

    async def _keep(self) -> None:
        if self.purge_at is not None and time.monotonic() >= self.purge_at:
            self.purge_at = None
            if not await self._attempt("erasure", upkeep.purge(self.holdings)) and self.purge_at is None:
                self.purge_at = time.monotonic() + self.holdings.config.storage.erasure_delay
        await self._attempt("snapshot", upkeep.snapshot_if_due(self.holdings))
        if time.monotonic() >= self.trim_at:
            await self._attempt("retention", upkeep.trim(self.holdings))
            self.trim_at = time.monotonic() + TRIM_EVERY

    async def _note(self) -> None:
        """Store the scores and the experiment's counts. A crash loses a second of them."""
        self.traffic.tick()
        notes = {"scores": {name: replica.score.stored() for name, replica in self.replicas.items()}}
        encoded = {
            key: msgspec.Raw(msgspec.json.encode(value))
            for key, value in (notes | {"experiment": self.experiment and self.experiment.record}).items()
        }
        if (whole := msgspec.json.encode(encoded)) != self._noted or self.intake.failure:
            await self._attempt("notes", self.holdings.call(self.holdings.log.put, encoded))
            if "notes" not in self.problems:
                self._noted, self.intake.failure = whole, None

    async def add_shadow(self, shadow: Shadow) -> None:
        """It learns all that the log still holds, and then keeps up."""
        replica = self.holdings.new_replica(shadow.name, shadow.model)
        if shadow.name not in self.replicas:
            await asyncio.to_thread(replica.warm_up)
        async with self.holdings.following:
            if held := self.replicas.get(shadow.name):
                if held.engine.spec == replica.engine.spec:
                    return
                raise ServiceError(
                    409, f"The shadow {shadow.name} is {held.engine.spec}. Delete it, or use another name."
                )
            if len(self.replicas) > MOST_SHADOWS:
                raise ServiceError(409, f"There may be {MOST_SHADOWS} shadows. Delete one.")
            await self._set_shadow(shadow.name, replica)
        self.changed.set()

    async def remove_shadow(self, name: str) -> bool:
        async with self.holdings.following:
            if name in self._serving():
                raise ServiceError(409, f"{name} is serving users, and cannot be removed. End its experiment first.")
            found = name in self.replicas
            await self._set_shadow(name, None)
        return found

    async def _set_shadow(self, name: str, replica: Replica | None) -> None:
        self.replicas.pop(name, None)
        self.holdings.remove_strays()
        if replica:
            self.replicas[name] = replica
        shadows = {name: each.engine.spec.text() for name, each in self.replicas.items() if name != MAIN}
        await self.holdings.call(self.holdings.log.put, {"shadows": shadows})

    async def begin_experiment(self, plan: Plan) -> None:
        async with self.holdings.following:
            if self.trial and self.trial.record.plan == plan:
                return
            for name in plan.variants:
                if name not in self.replicas:
                    raise InputError(f"There is no model {quoted(name)}. {suggestion(name, self.replicas)}")
                if not self.replicas[name].caught_up:
                    raise ServiceError(409, f"The shadow {name} is still learning the log. Try again once it has.")
            joining = [self.replicas[name] for name in plan.variants.keys() - self._serving()]
            self.experiment = Experiment(Record.of(plan), self.holdings.setup.rules)
            for replica in joining:  # From here on they learn before each answer, but may be a moment behind.
                await self.holdings.catch_up(replica)
        await self._note()

    async def end_experiment(self) -> bool:
        """Its figures stay until another begins."""
        if (trial := self.trial) is None:
            return False
        trial.record.running = False
        trial.open.clear()
        await self._note()
        return True

    async def stats(self) -> Stats:
        return await self.own_stats()

    async def own_stats(self) -> Stats:
        journal = self.holdings.log
        (head, events, set_aside), pending = await self.holdings.call(lambda: (journal.head(), journal.erasures_left()))
        models = [replica.stats(head) for replica in self.replicas.values()]
        return Stats(
            events=events,
            users=models[0].users,
            items=models[0].items,
            model=models[0].model,
            version=__version__,
            uptime=time.time() - self.began,
            waiting=self.intake.waiting,
            set_aside=set_aside,
            erasures_pending=pending,
            last_snapshot=self.holdings.main.saved_at,
            problems=self.problems | ({"log": self.intake.failure} if self.intake.failure else {}),
            models=models,
            experiment=self.experiment.stats() if self.experiment else None,
        )
