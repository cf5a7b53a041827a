"""The factor models, each against a slow, obvious version of its rule."""

import os
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import grouped, ids, learned, learner, own_scores, state, streams

import driftrec
from driftrec import Recommender
from driftrec.compiled.random import Random, hashed_below
from driftrec.models.factors.coarse import COARSE_FROM
from driftrec.models.factors.epochs import BLOCK

rated_streams = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 24), st.integers(1, 5)), min_size=2, max_size=90)


def welcome(vectors, key, factors, random, pin=None):
    if key not in vectors:
        vectors[key] = np.zeros(factors, np.float32)
        random.fill_normal(vectors[key], factors, 0.1)
        if pin is not None:
            vectors[key][pin] = 1


def rated(model, stream):
    recommender = Recommender(model, repeats=True)
    for user, item, rating in stream:
        recommender.learn_one(user, item, rating=rating)
    return recommender


def assert_products(recommender, users, items):
    for user, p in users.items():
        expected = {item: p @ q for item, q in items.items()}
        assert own_scores(recommender.recommend(user, 99)) == pytest.approx(expected, abs=2e-3)


def isgd_oracle(stream, factors, rate, penalty, iterations, negatives):
    random, users, items, queue = Random(0, "factors"), {}, {}, []
    for user, item in stream:
        welcome(users, user, factors, random)
        welcome(items, item, factors, random)
        queue = [other for other in queue if other != item]
        for _ in range(min(negatives, len(queue))):
            queue.append(queue.pop(0))
            p, q = users[user], items[queue[-1]]
            users[user] = p + rate * ((0 - p @ q) * q - penalty * p)
        for _ in range(iterations):
            p, q = users[user], items[item]
            error = 1 - p @ q
            users[user], items[item] = p + rate * (error * q - penalty * p), q + rate * (error * p - penalty * q)
        queue.append(item)
    return users, items


@pytest.mark.parametrize(("name", "negatives"), [grouped("isgd", "isgd", 0), grouped("raisgd", "raisgd", 3)])
@given(stream=streams, factors=st.sampled_from([3, 16, 35]), iterations=st.integers(1, 3))
def test_isgd_and_raisgd(name, negatives, stream, factors, iterations):
    spec = f"{name}:factors={factors},learning_rate=0.2,regularization=0.05,iterations={iterations}"
    recommender = learned(spec + (f",negatives={negatives}" if negatives else ""), stream)
    users, items = isgd_oracle(stream, factors, 0.2, 0.05, iterations, negatives)
    for user, p in users.items():
        expected = {item: 1 - abs(1 - p @ q) for item, q in items.items()}
        assert own_scores(recommender.recommend(user, 99)) == pytest.approx(expected, abs=1e-3)
    first = items.pop(stream[0][1])
    cosines = {item: q @ first / np.linalg.norm(q) / np.linalg.norm(first) for item, q in items.items()}
    assert own_scores(recommender.similar(stream[0][1], 99)) == pytest.approx(cosines, abs=1e-3)


@pytest.mark.xdist_group("isgd")
@pytest.mark.parametrize("rate", [0.1, 50])
def test_the_scan_of_a_large_catalogue_is_exact(rate, tmp_path):
    shop = driftrec.simulate_shop(150_000, users=300, items=12_000)
    recommender = Recommender(f"isgd:learning_rate={rate}")
    recommender.learn_many(shop.events)
    recommender.save(tmp_path / "m")
    users, vectors = recommender.users(), learner(recommender).vectors
    assert recommender.info()["items"] > COARSE_FROM
    assert (vectors.coarse.kept, vectors.coarse.usable()) == (True, rate < 1)
    quick = recommender.recommend_many(users)
    assert quick.equals(driftrec.load(tmp_path / "m").recommend_many(users))
    vectors.coarse.kept = False
    assert quick.equals(recommender.recommend_many(users))


def pairwise_step(p, liked, other, weight, rate, penalty):
    """The first coordinate of p is pinned."""
    moved = p + rate * (weight * (liked - other) - penalty * p)
    return (
        np.r_[1, moved[1:]],
        liked + rate * (weight * p - penalty * liked),
        other + rate * (-weight * p - penalty * other),
    )


@pytest.mark.xdist_group("bpr")
@given(streams, st.sampled_from([2, 17]))
def test_bpr(stream, factors):
    random, users, items, had = Random(0, "factors"), {}, {}, defaultdict(set)
    for user, item in stream:
        welcome(users, user, factors, random, pin=0)
        welcome(items, item, factors, random)
        had[user].add(item)
        for _ in range(3):
            if (other := list(items)[random.below(len(items))]) not in had[user]:
                p, liked, unliked = users[user], items[item], items[other]
                weight = 1 / (1 + np.exp(p @ liked - p @ unliked))
                users[user], items[item], items[other] = pairwise_step(p, liked, unliked, weight, 0.2, 0.05)
    spec = f"bpr:factors={factors},learning_rate=0.2,regularization=0.05,negatives=3"
    assert_products(learned(spec, stream), users, items)


@pytest.mark.xdist_group("rmfx")
@given(streams)
def test_rmfx_takes_a_hinge_step_against_an_item_that_the_user_lacks(stream):
    recommender = learned("rmfx:factors=4,learning_rate=0.3,every=1,steps=1", stream)
    model = learner(recommender)
    users, items, known = model.vectors.users[:5, :4], model.vectors.items[:41, :4], model.vectors.learned
    if len(set(recommender.history(stream[0][0]))) < known / 2:
        model.vectors.welcome_user(0)
        p, before = users[0].copy(), items.copy()
        model._step(0, 0)
        (other,) = set(np.flatnonzero((items != before).any(axis=1))) - {0}
        assert recommender._item_ids[other] not in recommender.history(stream[0][0])
        expected = pairwise_step(p, before[0], before[other], float(p @ (before[0] - before[other]) < 1), 0.3, 0.05)
        assert np.array([users[0], items[0], items[other]]) == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.xdist_group("rmfx")
def test_rmfx_samples_evenly_and_picks_negatives_by_their_nearness():
    recommender = Recommender("rmfx:factors=2,reservoir=2000,learning_rate=0")
    recommender.learn_many(pl.DataFrame({"user": np.arange(20_000), "item": np.arange(20_000) % 4}))
    model = learner(recommender)
    assert np.bincount(model.ratings.held()[0] // 5000) == pytest.approx([500] * 4, abs=70)
    model.vectors.users[0, :2], model.vectors.items[:4, 0] = (1, 0), (0, 1, -2, 4)
    picks = np.bincount([model._select(0, 0) for _ in range(7000)])
    assert picks == pytest.approx([0, 4000, 2000, 1000], abs=200)


def squared_step(target, users, user, items, item, pinned=False, both=True):
    p, q = users[user], items[item]
    error = target - p @ q
    users[user] = p + 0.1 * (error * q - 0.02 * p)
    items[item] = q + 0.1 * (error * p - 0.3 * q) * both
    if pinned:
        users[user][0] = items[item][1] = 1


def fitted(recommender, stream, random, pinned):
    """Three epochs over the ratings, which are taken in the order of the model's cells."""
    ratings = {(user, item): rating for user, item, rating in stream}
    mean, deviation = np.mean(list(ratings.values())), np.std(list(ratings.values())) or 1
    slots = learner(recommender).ratings.held()
    pairs = [(int(recommender.users()[u]), recommender._item_ids[i]) for u, i in zip(*slots[:2], strict=True)]
    users, items = {}, {}
    for user, item in pairs:
        welcome(users, user, 5, random, 0 if pinned else None)
        welcome(items, item, 5, random, 1 if pinned else None)
    pairs.reverse()
    for _ in range(3):
        key = driftrec.compiled.words.scramble(random.bits() * 16) >> 2
        for k in range(1, len(pairs)):
            other = hashed_below(key + k, k + 1)
            pairs[k], pairs[other] = pairs[other], pairs[k]
        for user, item in pairs:
            squared_step((ratings[user, item] - mean) / deviation, users, user, items, item, pinned)
    return users, items, mean, deviation


BATCH = "feedback=ratings,factors=5,learning_rate=0.1,user_regularization=0.02,item_regularization=0.3,epochs=3"


@pytest.mark.xdist_group("mf")
@given(rated_streams)
def test_mf_on_ratings(stream):
    recommender = rated(f"mf:{BATCH},start={len(stream)}", stream)
    users, items, mean, deviation = fitted(recommender, stream, Random(0, "factors"), pinned=False)
    assert_products(recommender, users, items)
    user, item, _ = stream[0]
    given_ratings = [rating for *_, rating in stream]
    expected = np.clip(mean + deviation * users[user] @ items[item], min(given_ratings), max(given_ratings))
    assert recommender.predict(user, item) == pytest.approx(expected, abs=1e-3)


@pytest.mark.xdist_group("mf")
def test_binary_mf_without_negatives_ranks_by_nearness_to_one(shop):
    recommender = Recommender("mf:negatives=0,start=3000,user_regularization=0,item_regularization=0", repeats=True)
    recommender.learn_many(shop.events)
    vectors = learner(recommender).vectors
    products = vectors.items[: vectors.learned] @ vectors.users[0]
    scores = [score for _, score, _ in recommender.recommend(recommender.users()[0], vectors.learned)]
    assert products.max() > 1
    assert scores == pytest.approx(np.sort(1 - abs(1 - products))[::-1], abs=1e-5)


@pytest.mark.xdist_group("mf")
def test_mf_stops_early_and_refits_on_schedule(shop):
    def fit(settings):
        recommender = Recommender(f"mf:start=500,{settings}")
        recommender.learn_many(shop.events)
        return recommender._engine.core.model

    draws = {rule: fit(f"refit_every=0,epochs=500,tolerance={rule}").inner.vectors.random.draws for rule in (0, 0.01)}
    assert 400 < draws[0] - draws[0.01] < 495  # An epoch takes one draw.
    assert [fit(f"refit_every={pause}").next_fit for pause in (0, 700, "doubling")] == [-1, 3300, 4000]


@pytest.mark.xdist_group("mf")
def test_a_fit_on_several_threads_equals_one_on_one(monkeypatch):
    events, states = driftrec.simulate_shop(200_000, users=9000).events, []
    for cores in ({0}, {0, 1, 2}):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: cores)
        recommender = Recommender("mf:start=200000,epochs=2")
        recommender.learn_many(events)
        states.append(state(recommender))
    assert learner(recommender).ratings.size() > 4 * BLOCK
    assert states[0] == states[1]


@pytest.mark.xdist_group("brismf")
@given(rated_streams, rated_streams, st.booleans())
def test_brismf(start, later, update_items):
    recommender = rated(f"brismf:{BATCH},start={len(start)},history=4,update_items={update_items}", start)
    random, own = Random(0, "factors"), defaultdict(dict)
    users, items, mean, deviation = fitted(recommender, start, random, pinned=True)
    for number, (user, item, rating) in enumerate(start + later):
        own[user].pop(item, None)
        own[user][item] = (rating - mean) / deviation
        if number >= len(start):
            recommender.learn_one(user, item, rating=rating)
            welcome(users, user, 5, random, pin=0)
            if update_items:
                welcome(items, item, 5, random, pin=1)
            for earlier, target in list(own[user].items())[-4:]:
                if earlier in items:
                    squared_step(target, users, user, items, earlier, pinned=True, both=False)
            if update_items:
                squared_step(own[user][item], users, user, items, item, pinned=True)
    assert_products(recommender, users, items)


@pytest.mark.xdist_group("svd")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("factors", "width"), [(3, 40), (6, 12)])
def test_svd_and_its_fold_in(seed, factors, width):
    random = np.random.default_rng(seed)
    start, later = (random.integers([0, 0, 1], [20 + k, width + k, 6], (300, 3)).tolist() for k in (0, 5))
    matrix = np.full((25, width + 5), np.nan)
    for user, item, rating in start:
        matrix[user, item] = rating
    mean, deviation, in_fit = np.nanmean(matrix), np.nanstd(matrix), ~np.isnan(matrix).all(axis=0)
    matrix = np.nan_to_num((matrix - mean) / deviation)
    _, values, basis = np.linalg.svd(matrix)
    basis, folded = basis[:factors].T, np.zeros((width + 5, factors))
    for user, item, rating in later:
        change = (rating - mean) / deviation - matrix[user, item]
        matrix[user, item] += change
        folded[item] += change * (matrix[user] @ basis) / values[:factors] ** 2 * ~in_fit[item]
    recommender = rated(f"svd:feedback=ratings,factors={factors},start=300,refit_every=0", start + later)
    users = {user: matrix[user] @ basis for user, _, _ in start + later}
    assert_products(recommender, users, {item: basis[item] + folded[item] for _, item, _ in start + later})


@pytest.mark.parametrize("name", [grouped("svd"), grouped("mf"), grouped("brismf")])
def test_a_batch_of_one_rating_or_of_equal_ratings(name):
    for count in (1, 400):
        recommender = Recommender(f"{name}:feedback=ratings,factors=2,start={count}")
        recommender.learn_many({"user": np.arange(400) % 7, "item": np.arange(400), "rating": [4] * 400})
        assert recommender.predict(0, 1) == 4
        assert len(ids(recommender.recommend(0))) == 10
