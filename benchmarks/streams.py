"""The public streams, which are not shipped, and simulated ones."""

from dataclasses import dataclass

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
