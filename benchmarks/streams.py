"""The public streams, which are not shipped, and simulated ones."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import driftrec

FILES = {
    "MovieLens-100K": "u.data",
    "movietweetings": "movietweetings/ratings.dat",
    "amazon-beauty": "amazon-beauty.parquet",
    "yoochoose": "yoochoose.parquet",
    "online-retail": "online-retail/events.parquet",
    "globo-news": "globo-news.parquet",
}


def find(folders):
    return {name: folder / file for name, file in FILES.items() for folder in folders if (folder / file).exists()}


def simulated(events, users, items):
    return driftrec.simulate_shop(events, users=users, items=items, seed=1).events.select("user", "item", "time")


def _from_groups(groups, size, random):
    """An item of each group, some of which are more popular than others."""
    return groups * size + (size * random.random(len(groups)) ** 1.5).astype(int)


def sudden_change(what, seed=0, before=30_000, after=6000):
    """Each of 150 users takes items from one of 20 groups, until at one moment all `users` or `items` are dealt anew.

    Returns the events, and the options of `evaluate` that score only those after the change.
    """
    random, late = np.random.default_rng(seed), np.arange(before + after) >= before
    users, groups = random.integers(150, size=len(late)), random.integers(20, size=(2, 150))
    items = _from_groups(groups[(late & (what == "users")).astype(int), users], 30, random)
    items = np.where(late & (what == "items"), random.permutation(600)[items], items)
    table = pl.DataFrame({"user": users, "item": items, "time": 1_700_000_000 + 600 * np.arange(len(late))})
    return table, {"warm_up": before / len(late), "repeats": True}


def context_effect(events=30_000, seed=0):
    """Short visits, each with a `weather` and a `device` that steer it to some of the items, and a random `coin`."""
    random = np.random.default_rng(seed)
    users = np.arange(events) // 3
    weather, device, coin = (random.integers(count, size=events)[users] for count in (8, 3, 5))
    steered = _from_groups(weather * 3 + np.where(random.random(events) < 0.8, device, 0), 40, random)
    items = np.where(random.random(events) < 0.6, steered, random.integers(960, size=events))
    return pl.DataFrame({"user": users, "item": items, "weather": weather, "device": device, "coin": coin})


@dataclass(eq=False)
class Stream:
    name: str
    table: pl.DataFrame


def small(found):
    """MovieLens-100K or, without it, a simulated stream of its size."""
    if "MovieLens-100K" in found:
        return Stream("MovieLens-100K", driftrec.read_events(found["MovieLens-100K"]).table["user", "item", "time"])
    return Stream("100,000 simulated events", simulated(100_000, 943, 1700))


def large():
    return Stream("2M simulated events", simulated(2_000_000, 50_000, 100_000))
