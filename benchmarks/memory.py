"""The resident memory of `auto`, from its growth with more items and with more events."""

import gc
import os
from pathlib import Path

import numpy as np
import polars as pl

import driftrec


def resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def held(events, users, items):
    """Bytes that are freed with a model, which has learned a uniform stream with times and made some lists."""
    random, recommender = np.random.default_rng(0), driftrec.Recommender()
    columns = {"user": random.integers(users, size=events), "item": random.permutation(events) % items}
    recommender.learn_many(pl.DataFrame(columns | {"time": 1_700_000_000 + np.arange(events)}))
    for user in range(2000):
        recommender.recommend(user)
    before = resident()
    del recommender
    return before - resident()


def run():
    base = held(600_000, 30_000, 2000)
    print("\n| `auto`, resident, with ids | Bytes | Target, without ids |\n|---|--:|--:|")
    print(f"| an item | {(held(600_000, 30_000, 202_000) - base) / 200_000:,.0f} | 2,048 |")
    for each in (20, 5):
        more = held(3_000_000, 30_000 + 2_400_000 // each, 2000) - base
        print(f"| an event, at {each} for each user | {more / 2_400_000:,.1f} | 32 |")
