"""Lists for more users than one table should hold, a block at a time, here or on a cluster."""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any

import polars as pl

from driftrec.cluster import as_finished, connected
from driftrec.compiled import Array
from driftrec.compiled.snapshot import InMemory
from driftrec.engine.engine import Progress
from driftrec.engine.model_file import Header, put_together, taken_apart
from driftrec.engine.recommender import Recommender, holding

ROWS = 500_000  # of a block
AHEAD = 2  # blocks that a machine is given at a time


def lists_for(
    model: Recommender, users: list[str], n: int, cluster: str | None, progress: Progress, **filters: Any
) -> Generator[tuple[list[str], pl.DataFrame], None, None]:
    """Each block's users, and their table from `recommend_many`. They are in order, and there is at least one."""
    step = max(ROWS // max(min(n, model.info()["items"]), 1), 1)
    blocks = [users[start : start + step] for start in range(0, len(users) or 1, step)]
    if cluster is None:
        yield from ((block, model.recommend_many(block, n, progress=progress, **filters)) for block in blocks)
        return
    with connected(cluster) as ray, model._engine.writing:
        # A lister takes a whole machine, whose cores then share one copy of the model.
        sizes = [cpus for node in ray.nodes() if node["Alive"] and (cpus := node["Resources"].get("CPU"))] or [1]
        header, arrays = taken_apart(model._engine, model._item_ids.kind)
        shared, kind = ray.put(arrays), ray.remote(max_restarts=2, max_task_retries=2)(_Lister)
        listers = [kind.options(num_cpus=cpus).remote(header, shared) for cpus in sizes[: len(blocks)]]
        calls = (one.lists.remote(block, n, filters) for one, block in zip(itertools.cycle(listers), blocks))
        early, due = {}, 0
        with contextlib.closing(as_finished(calls, AHEAD * len(listers), lambda: None)) as results:
            for number, table in results:
                early[number] = table
                while due in early:
                    progress(len(blocks[due]))
                    yield blocks[due], early.pop(due)
                    due += 1


class _Lister:
    def __init__(self, header: Header, arrays: dict[str, Array]) -> None:
        self.model = holding(put_together(header, InMemory(arrays)), header.item_ids)

    def lists(self, users: list[str], n: int, filters: dict[str, Any]) -> pl.DataFrame:
        return self.model.recommend_many(users, n, **filters)
