"""The demo: a server for a simulated shop, whose shoppers use it through its API as a site would."""

import asyncio
import itertools
import random
import tempfile
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import polars as pl

from driftrec.errors import DriftrecError
from driftrec.events.catalogue import read_items
from driftrec.events.log import read_events
from driftrec.serving import server
from driftrec.serving.founding import Origin
from driftrec.simulation import simulate_shop

if TYPE_CHECKING:
    from driftrec.serving.service import Service

CLICKS = 40  # a second
SHADOWS = {"rules": "markov", "trending": "trending"}
EXPERIMENT = {"name": "auto-or-trending", "variants": {"main": 1, "trending": 1}}


def serve_shop(events: int, seed: int, port: int, say: Callable[[str], object]) -> None:
    """It starts from the first half of the shop's clicks, in a folder that is removed when it stops."""
    from driftrec.client import Client
    from driftrec.serving.config import read_config

    shop = simulate_shop(events, seed=seed)
    past, coming = shop.events[: events // 2], shop.events[events // 2 :].drop("time")

    async def visit(service: "Service", address: str) -> None:
        keys = service.holdings.folder.keys()
        say(f"A simulated shop is being served, with {CLICKS} clicks a second. None of it is real. Ctrl-C ends it.")
        say(f"Try the user u1 at {address}/dashboard#key={keys.admin}")
        with Client(address, keys.app, retries=0) as client:
            await _shop(service, client, coming, random.Random(seed))

    with tempfile.TemporaryDirectory(prefix="driftrec-demo-") as folder:
        config = read_config(None, data=folder, port=port, sample=1, shadows=SHADOWS, experiment=EXPERIMENT)
        server.serve(
            config, Origin(None, lambda _: read_events(_until_now(past)), lambda: read_items(shop.items)), visit
        )


def _until_now(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(pl.col("time") - pl.col("time").max() + int(time.time()))


async def _shop(service: "Service", client: Any, clicks: pl.DataFrame, chance: random.Random) -> None:
    """Each shopper is shown a list, and then makes the click that the simulation had for them."""

    def visit(click: dict[str, str]) -> None:
        client.recommend(click["user"])
        client.send([click])

    for lap in itertools.count():
        for click in clicks.iter_rows(named=True):
            click["user"] += f"-{lap}" * bool(lap)
            if not await service.pause(chance.expovariate(CLICKS)):
                return
            try:
                await asyncio.to_thread(visit, click)
            except DriftrecError:
                if not service.stopping.is_set():
                    raise
