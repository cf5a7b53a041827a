import numpy as np
import polars as pl
import pytest
from probes import ids, learn_singly, own_scores, state

import driftrec
from benchmarks.streams import context_effect, sudden_change
from driftrec import Recommender, SettingError, evaluate
from driftrec.compiled.random import hashed_below
from driftrec.models import Ensemble, Markov, parse_spec

pytestmark = pytest.mark.xdist_group("ensemble")
MEMBERS = ["markov", "session-knn", "trending"]


def test_it_equals_its_rule_on_separate_models(shop):
    ensemble, members = Recommender("ensemble:depth=12,memory=200"), [Recommender(name) for name in MEMBERS]
    weights = np.full(3, 1 / 3)

    def shares(user):
        lists = (own_scores(member.recommend(user, 12)) for member in members)
        return [{item: 1 / (rank + 2) for rank, item in enumerate(listed, 1)} for listed in lists]

    for k, row in enumerate(shop.events[:1500].iter_rows(named=True)):
        if hashed_below(k, 4) == 0 and ensemble.history(row["user"]):
            parts = weights * [share.get(row["item"], 0) for share in shares(row["user"])]
            weights += 4 / 200 * (0.01 + 0.97 * parts / parts.sum() - weights) if parts.any() else 0
        for each in (ensemble, *members):
            each.learn_one(**row)
    assert ensemble.info()["weights"] == pytest.approx(dict(zip(MEMBERS, weights, strict=True)))
    for user in ensemble.users():
        each = shares(user)
        expected = {item: weights @ [share.get(item, 0) for share in each] for item in set().union(*each)}
        assert own_scores(ensemble.recommend(user, len(expected))) == pytest.approx(expected)


def test_the_weights_follow_a_change():
    random, ensemble = np.random.default_rng(0), Recommender("ensemble:memory=500", repeats=True)
    users, steps = np.arange(8000) // 20, np.arange(8000)
    ensemble.learn_many({"user": users, "item": (random.integers(500, size=400)[users] + steps) % 500})
    before = ensemble.info()["weights"]["trending"]
    fads = 500 + steps // 80 * 3 + random.integers(3, size=8000)  # Each user comes to one from an item of their own.
    ensemble.learn_many({"user": 1000 + steps // 2, "item": np.where(steps % 2, fads, 10_000 + steps)})
    assert before < 0.1 < 0.5 < ensemble.info()["weights"]["trending"]


def test_members_have_settings_and_schedules_of_their_own(shop, tmp_path):
    spec = parse_spec("ensemble:models=svd(factors=8,refit_every=1000)+trending,depth=9", start=500)
    assert spec == Ensemble(models=["svd:start=500,factors=8,refit_every=1000", "trending"], depth=9)
    assert parse_spec(str(spec)) == parse_spec(spec.text()) == spec
    assert "half_life=1500" in spec.text()
    ensemble, alone = Recommender(spec), Recommender(spec.members[0])
    for each in (ensemble, alone):
        each.learn_many(shop.events)
    best = alone.recommend("u1")[0].item
    name, weight = next(iter(ensemble.info()["weights"].items()))
    assert ensemble.explain("u1", best).sources[name] == pytest.approx(weight / 3)


def test_context_reaches_the_members_that_can_use_it():
    plain = "ensemble:models=markov+trending"
    report = evaluate(context_effect(9000), [f"{plain},context=weather+device", "markov"])
    assert report.models[0].recall > 1.2 * report.models[1].recall


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ensemble:models=", "must name 1 to"),
        ("ensemble:models=markov+markof", 'Did you mean "markov"'),
        ("ensemble:models=markov+markov(window=10)", "twice"),
        ("ensemble:models=ensemble(models=markov)", "cannot be an ensemble"),
        ("ensemble:models=markov(context=hour)", "give context to the ensemble"),
        ("ensemble:models=popular,context=hour", "none of its members"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(SettingError, match=message):
        parse_spec(spec)


def test_members_may_be_objects():
    assert str(Ensemble(models=[Markov(window=3), "popular"])) == "ensemble:models=markov(window=3)+popular"


@pytest.mark.xdist_group("svd")
def test_a_fall_in_recall_brings_a_refit(tmp_path):
    events, _ = sudden_change("items", before=8000, after=8000)
    frozen = "svd:start=5000,refit_every=0"
    singly = learn_singly(Recommender(f"{frozen},refit_on_drift=true", repeats=True), events[:8000])
    assert singly.info()["fits"] == 1
    learn_singly(singly, events[8000:8250]).save(tmp_path / "m")
    resumed, plain = driftrec.load(tmp_path / "m"), Recommender(frozen, repeats=True)
    assert learn_singly(singly, events[8250:8800]).info()["fits"] == 2
    assert learn_singly(singly, events[8800:]).info()["fits"] == 5  # 1,000, 2,000 and 4,000 events after the alarm
    resumed.learn_many(events[8250:])
    assert state(resumed) == state(singly)
    plain.learn_many(events)
    later = events[8000:].group_by("user").agg(pl.col("item").unique()).rows()
    fresh, stale = (
        sum(len(set(ids(each.recommend(user))) & set(had)) for user, had in later) for each in (singly, plain)
    )
    assert fresh > 1.2 * stale
