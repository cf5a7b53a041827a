import json
import math

import numpy as np
import pytest
from probes import catalogue_for, ids

import driftrec
from driftrec import InputError, Recommender, SettingError, evaluate


def plain_loop(events, model, items, n, repeats=False, min_rating=None):
    """The protocol, written with nothing but `recommend` and `learn_one`."""
    recommender, users, pairs, ranks = Recommender(model, repeats=repeats, min_rating=min_rating), set(), set(), []
    if items is not None:
        recommender.set_items(items)
    rows = events.to_dicts()
    positive = [min_rating is None or row["rating"] >= min_rating for row in rows]
    warm_up, learned = sum(positive) // 5, 0
    for row, counts in zip(rows, positive, strict=True):
        user, item = row["user"], row["item"]
        if counts and learned >= warm_up and user in users and (repeats or (user, item) not in pairs):
            listed = ids(recommender.recommend(user, n))
            ranks.append(listed.index(item) + 1 if item in listed else math.inf)
        recommender.learn_one(**row)
        pairs.add((user, item))
        if counts:
            users.add(user)
            learned += 1
    ranks = np.array(ranks)
    return len(ranks), [np.mean(ranks <= n), np.mean(1 / ranks), np.mean(1 / np.log2(ranks + 1))]


@pytest.mark.parametrize("options", [{"n": 10}, {"n": 3, "repeats": True}, {"n": 120, "min_rating": 2}])
def test_it_equals_a_plain_loop(model, shop, options):
    events = shop.events.with_columns(rating=np.random.default_rng(0).integers(1, 6, len(shop.events)))
    report = evaluate(events, [model], items=catalogue_for(model, shop), **options)
    scored, metrics = plain_loop(events, model, catalogue_for(model, shop), **options)
    result = report.models[0]
    assert report.scored == scored
    assert [result.recall, result.mrr, result.ndcg] == pytest.approx(metrics, rel=1e-12)
    assert report.scored + sum(report.unscored.values()) == report.events


def test_every_model_beats_chance_in_the_shop(model):
    shop = driftrec.simulate_shop(20_000)
    assert evaluate(shop.events, [model], items=catalogue_for(model, shop)).models[0].recall > 1.5 * 10 / len(
        shop.items
    )


@pytest.mark.xdist_group("popular")
def test_an_event_on_a_hidden_item_is_a_miss():
    events = {"user": list("aabbcc"), "item": list("xyxyxy")}
    hidden = evaluate(events, "popular", items=[{"item": "y", "hidden": True}])
    assert (evaluate(events, "popular").models[0].recall, hidden.models[0].recall) == (2 / 3, 0)


@pytest.mark.xdist_group("popular")
def test_the_report_accounts_for_every_event():
    events = {"user": list("aabbacbcab"), "item": list("xyxxzxzwyy")}
    report = evaluate(events, ["trending:half_life=99"], n=1)
    printed = json.loads(json.dumps(report.to_dict()))
    assert [result["model"] for result in printed["models"]] == ["trending:half_life=99.0", "popular"]
    assert (printed["events"], printed["scored"], printed["new_items"]) == (10, 4, 2)
    assert printed["unscored"] == {"warm_up": 2, "new_user": 2, "repeat": 2}
    assert "Scored 4 of 10" in str(report)
    assert [result.model for result in evaluate(events, ["popular", "trending"]).models] == ["popular", "trending"]


@pytest.mark.xdist_group("popular")
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, InputError, "No event could be scored"),
        ({"min_rating": 3}, InputError, "--rating"),
        ({"event_types": ["buy"]}, InputError, 'No event has the type "buy"'),
        ({"n": 0}, SettingError, "n must"),
        ({"warm_up": 1}, SettingError, "warm_up"),
    ],
)
def test_a_run_that_would_mean_nothing_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        evaluate({"user": [1, 2, 3], "item": [1, 1, 1], "event": ["view"] * 3}, "popular", **options)
