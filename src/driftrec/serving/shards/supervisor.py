"""Starts the shards on Ray, prints their logs, and stops them together."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable
from typing import Any, cast

import msgspec

from driftrec.cluster import LOCAL, connected, unwrapped
from driftrec.compiled.machine import cores
from driftrec.errors import SettingError
from driftrec.serving import server
from driftrec.serving.config import Config, Setup
from driftrec.serving.folder import Folder, Keys
from driftrec.serving.founding import Origin
from driftrec.serving.shards import resharding
from driftrec.serving.shards.outbox import Seat, ShardReplica

STEP = 60  # seconds for each step of a stop, after which a shard's log is relied on


def is_wanted(config: Config) -> bool:
    folder = Folder(config.data)
    with folder.locked():
        return bool(folder.shards()) or (config.shards > 1 if config.shards else config.cluster is not None)


def serve(config: Config, origin: Origin) -> None:
    folder = Folder(config.data)
    config = msgspec.structs.replace(config, data=str(folder.path))
    with folder.locked():
        held = len(folder.shards()) or int(folder.database.exists())
        count = config.shards or (held if held > 1 else max(cores(), 2))
        if held not in (0, count):
            raise SettingError(
                f"{folder.path} has {held} shard{'s' * (held > 1)}, not {count}. Leave --shards and --cluster out, or "
                f"run `driftrec reshard --shards {count}` first."
            )
        resharding.require_no_shadows(config.shadows or config.experiment)
        keys = folder.keys()
        setup = resharding.setup_of(folder, config) if held else asyncio.run(resharding.found(config, origin, count))
        if held:
            origin.decline()
        if config.cluster in (None, LOCAL):  # Or each shard would compile the same kernels.
            ShardReplica(Seat(0, count), setup.new_model(), 0, 1.0, None).warm_up()
        with connected(config.cluster or LOCAL, count) as ray:
            if (cpus := ray.cluster_resources().get("CPU", 0)) < count:
                raise SettingError(f"{count} shards need as many CPUs, and the cluster has {cpus:g}.")
            server.run(_supervise(ray, _actors(ray, config, keys, count), config, setup))


def _actors(ray: Any, config: Config, keys: Keys, count: int) -> list[Any]:
    from driftrec.serving.shards.actor import Shard

    kind = ray.remote(num_cpus=1, max_restarts=-1, scheduling_strategy="SPREAD", enable_task_events=False)(Shard)
    return [kind.remote(Seat(number, count), config, keys) for number in range(count)]


def _lasting(method: Any, *arguments: Any) -> "asyncio.Future[Any]":
    """A call that Ray makes again whenever it has restarted the actor."""
    return asyncio.ensure_future(cast("Awaitable[Any]", method.options(max_task_retries=-1).remote(*arguments)))


async def _supervise(ray: Any, actors: list[Any], config: Config, setup: Setup) -> None:
    stopping, runs = asyncio.Event(), []
    server.stop_on_signals(stopping)
    printing = [asyncio.create_task(_print_news(actor)) for actor in actors]
    try:
        ports = await asyncio.gather(*(_lasting(a.bind, config.port and config.port + k) for k, a in enumerate(actors)))
        runs = [_lasting(actor.run, port, actors) for actor, port in zip(actors, ports, strict=True)]
        for run in runs:
            run.add_done_callback(lambda _: stopping.set())
        ready: asyncio.Future[Any] = asyncio.gather(
            *(_lasting(actor.ready) for actor in actors), return_exceptions=True
        )
        stop: asyncio.Future[Any] = asyncio.create_task(stopping.wait())
        await asyncio.wait([ready, stop], return_when=asyncio.FIRST_COMPLETED)
        if not stop.done():
            server.announce(setup, ready.result()[0])
            await stop
            await _stop([actor for actor, run in zip(actors, runs, strict=True) if not run.done()], runs)
        for run in filter(asyncio.Future.done, runs):
            run.result()
    except ray.exceptions.RayError as error:
        raise unwrapped(error) from None
    finally:
        await asyncio.sleep(0.1)  # for their last lines
        for actor in actors:
            ray.kill(actor)
        await asyncio.gather(*printing, *runs, return_exceptions=True)


async def _stop(actors: list[Any], runs: list["asyncio.Future[Any]"]) -> None:
    """None may go while another still has something to tell it."""
    for step in ("quieten", "settle", "release"):
        with contextlib.suppress(TimeoutError):
            calls = (_lasting(getattr(actor, step)) for actor in actors)
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), STEP)
    await asyncio.wait(runs, timeout=10 * STEP)


async def _print_news(actor: Any) -> None:
    while True:
        print(*await _lasting(actor.news), sep="\n", file=sys.stderr, flush=True)
