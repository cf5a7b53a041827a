import os

# In tests, a kernel that indexes out of bounds raises. Commands that tests start inherit this.
os.environ["NUMBA_BOUNDSCHECK"] = "1"

import pytest
from hypothesis import settings

import driftrec
from benchmarks import browser

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
def trained(model, shop):
    recommender = driftrec.Recommender(model)
    recommender.set_items(shop.items)
    recommender.learn_many(shop.events)
    return recommender
