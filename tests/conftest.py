import contextlib
import gc
import os
import subprocess
import sys

# In tests, a kernel that indexes out of bounds raises. Commands that tests start inherit this.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of hundreds of commands would parse the package again.
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The workers have every core already, and BLAS's idle threads spin.

import pytest
from hypothesis import settings

import driftrec
from benchmarks import browser
from benchmarks.servers import loopback_only
from driftrec.cli import COLLECT_AFTER

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
gc.set_threshold(COLLECT_AFTER)


def pytest_collection_modifyitems(items):
    """Tests that start servers are the longest, so they go first, and no worker is left waiting for one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("cluster", "serving"))


# One model within each of the parts that wrap others.
WRAPPED = {
    "forgetful": "isgd:forget=sensitivity+last-n:30+recall-change+unpopular+sd-fading",
    "davi": "item-knn:context=item.category,fading=0.99,window=2000,links=16",
    "pre-filter": "markov:context=item.category,context_use=pre-filter",
}
SPECS = {name: name for name in driftrec.models.MODELS} | WRAPPED


# Tests of one model share a worker, so that it is compiled once.
@pytest.fixture(params=[pytest.param(spec, marks=pytest.mark.xdist_group(key), id=key) for key, spec in SPECS.items()])
def model(request):
    """Each model's spec. One that needs a batch fit has it early enough for the small shop, and again later."""
    return driftrec.models.parse_spec(request.param, start=450, refit_every=2000)


@pytest.fixture(scope="session")
def shop():
    return driftrec.simulate_shop(3000, users=80, items=150, seed=3)


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as running:
        yield running


@pytest.fixture
def command(tmp_path):
    def run(line, fails=False):
        done = subprocess.run(
            [sys.executable, "-m", "driftrec", *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode != 0) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture
def isolated():
    """Ray is only ever started where there is no network but loopback."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except PermissionError:
            if os.environ.get("CI"):
                raise
            pytest.skip("It takes a network namespace: run as root, or see Tests in docs/architecture.md")
        yield


@pytest.fixture
def trained(model, shop):
    recommender = driftrec.Recommender(model)
    recommender.set_items(shop.items)
    recommender.learn_many(shop.events)
    return recommender
