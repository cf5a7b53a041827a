"""Ways of looking at a recommender that several test files use."""

import contextlib
import os

import polars as pl
import pytest
from hypothesis import strategies as st

from benchmarks import browser
from driftrec import Recommender
from driftrec.compiled.snapshot import capture
from driftrec.models.schedule import Scheduled

streams = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 40)), min_size=1, max_size=120)


def learned(model, stream, **options):
    recommender = Recommender(model, repeats=True, **options)
    for user, item in stream:
        recommender.learn_one(user, item)
    return recommender


def learner(recommender):
    """Its model, without a batch model's schedule."""
    model = recommender._engine.core.model
    return model.inner if isinstance(model, Scheduled) else model


def own_scores(found):
    return {item: score for item, score, source in found if source != "fallback"}


def grouped(group, *values):
    """Parameters of a test that runs where that model is compiled already."""
    return pytest.param(*values or [group], marks=pytest.mark.xdist_group(group))


def catalogue_for(model, shop):
    return shop.items if model.dimensions else None


needs_browser = pytest.mark.skipif(
    not browser.chromium_path() and not os.environ.get("CI"), reason="Chromium is not installed"
)


def ids(found):
    return [recommendation.item for recommendation in found]


def everything(recommender):
    """Every user's list with its scores, and the fallback."""
    return {user: recommender.recommend(user, 20) for user in [*recommender.users(), "nobody"]}


def state(recommender):
    """All that a model file would hold."""
    numbers, arrays = capture(recommender._engine.core)
    return numbers, {name: array.tobytes() for name, array in arrays.items()}


def learn_singly(recommender, table):
    for row in table.iter_rows(named=True):
        context = {name: row.pop(name) for name in recommender.model.dimensions if name in row}
        recommender.learn_one(**row, context=context)
    return recommender


def holders(folder, *texts):
    """The files that hold any of these, compressed or not."""

    def content(path):
        with contextlib.suppress(FileNotFoundError):
            return path.read_bytes() + (b"".join(pl.read_parquet(path)["body"]) if path.suffix == ".parquet" else b"")
        return b""

    return {
        path.name for path in folder.rglob("*") if path.is_file() and any(t.encode() in content(path) for t in texts)
    }


def flattened(value):
    """The leaves of a report, without its speeds."""
    if isinstance(value, dict):
        return flattened([list(pair) for pair in value.items() if pair[0] != "events_per_second"])
    return [leaf for each in value for leaf in flattened(each)] if isinstance(value, list | tuple) else [value]
