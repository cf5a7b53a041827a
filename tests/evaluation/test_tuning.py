import contextlib
import sqlite3

import numpy as np
import polars as pl
import pytest

from driftrec import InputError, SettingError, evaluate, tune
from driftrec.evaluation.space import Space
from driftrec.models import MODELS, parse_spec

pytestmark = pytest.mark.xdist_group("trending")


def fads(size, length, seed=0):
    """Ten items of many are in fashion, for `length` events at a time."""
    random = np.random.default_rng(seed)
    items = (np.arange(size) // length * 10 + random.integers(10, size=size)) % 500
    return pl.DataFrame({"user": random.integers(400, size=size), "item": items})


def test_it_finds_better_settings_and_reports_on_the_rest():
    events = fads(8000, 200)
    found = tune(events, "trending", trials=16)
    assert parse_spec(found.spec).half_life < 300
    assert found.gain.different
    assert "better than before" in found.verdict()
    assert found.report.ranks().equals(evaluate(events, [found.spec, "trending"], warm_up=0.5).ranks())
    spec, value = found.trials.row(0)
    assert parse_spec(spec) == parse_spec("trending")
    assert value == evaluate(events[:4000], spec, warm_up=0.5).models[0].recall


def test_the_search_sees_nothing_of_the_rest_and_a_loss_is_not_recommended():
    early, random = fads(6000, 200), np.random.default_rng(0)
    steady = pl.DataFrame({"user": random.integers(400, size=14_000), "item": 500 + random.geometric(0.03, 14_000)})
    options = {"trials": 8, "share": 0.3, "search": {"half_life": (10, 30)}}
    first, second = (tune(pl.concat([early, rest]), "trending", **options) for rest in (fads(14_000, 200), steady))
    assert first.trials.equals(second.trials)
    assert first.spec != "trending" == second.spec
    assert "Keep the settings" in second.verdict()


def test_a_resumed_search_equals_one_that_never_stopped(tmp_path):
    events, path, numbers = fads(3000, 200), tmp_path / "a search?.db", []
    tune(events, "trending", trials=16, study=path)
    resumed = tune(
        events, "trending", trials=24, study=path, jobs=1, on_trial=lambda number, *_: numbers.append(number)
    )
    assert numbers == list(range(17, 25))
    assert resumed.trials.equals(tune(events, "trending", trials=24, jobs=3).trials)
    assert list(tmp_path.iterdir()) == [path]
    for change, term in [({"events": events[1:]}, "events"), ({"metric": "mrr"}, "metric"), ({"n": 3}, "options")]:
        with pytest.raises(SettingError, match=f"differs in its {term}"):
            tune(**{"events": events, "model": "trending", "study": path} | change)


def test_a_budget_that_is_too_short_still_gives_a_trial():
    found = tune(fads(3000, 200), "trending", budget=1e-9, jobs=1)
    assert (len(found.trials), found.spec, found.gain) == (1, "trending", None)


def test_another_database_is_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("create table orders (id)")
    before = (tmp_path / "shop.db").read_bytes()
    with pytest.raises(InputError, match="not of a search"):
        tune(fads(3000, 200), "trending", study=tmp_path / "shop.db")
    assert (tmp_path / "shop.db").read_bytes() == before


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"popular"}))
def test_each_models_space_is_valid_and_holds_its_defaults(name):
    space = Space(name, None)
    assert parse_spec(space.spec(space.start())) == parse_spec(name)
    for end in (0, 1):
        parse_spec(space.spec({key: values[end] for key, values in space.values.items()}))


def test_what_a_spec_gives_stays_fixed():
    space = Space("isgd:factors=32,forget=last-n:50", None)
    assert space.values.keys() == {"learning_rate", "regularization", "iterations"}
    assert space.spec({"learning_rate": 0.0123456}) == "isgd:factors=32,forget=last-n:50,learning_rate=0.0123"
    assert Space("item-knn", {"fading": (0.999, 1)}).spec({"fading": 0.99954321}) == "item-knn:fading=0.99954"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "popular"}, "no setting left"),
        ({"search": {"half_live": (10, 20)}}, 'Did you mean "half_life"'),
        ({"search": {"half_life": (20, 10)}}, "the lower first"),
        ({"search": {"half_life": 20}}, "a range"),
        ({"model": "trending:half_life=50", "search": {"half_life": (10, 20)}}, "fixes half_life"),
        ({"budget": "soon"}, "budget must"),
        ({"share": 0}, "share must"),
        ({"metric": "auc"}, "not compared by"),
        ({"protocol": "holdout"}, "prequential"),
    ],
)
def test_a_search_that_means_nothing_is_refused(options, message):
    with pytest.raises(SettingError, match=message):
        tune("never read.csv", **{"model": "trending"} | options)
