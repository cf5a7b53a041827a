"""Each model against a slow, obvious version of its rule."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import ids

import driftrec
from driftrec import Recommender
from driftrec.compiled.random import Random
from driftrec.models.factors.coarse import COARSE_FROM

streams = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 40)), min_size=1, max_size=120)


def learned(model, stream, **options):
    recommender = Recommender(model, repeats=True, **options)
    for user, item in stream:
        recommender.learn_one(user, item)
    return recommender


def own_scores(found):
    return {item: score for item, score, source in found if source != "fallback"}


@pytest.mark.xdist_group("popular")
@given(streams)
def test_popular_counts_events_and_breaks_ties_by_first_appearance(stream):
    found = learned("popular", stream).recommend(stream[0][0], 7)
    assert [(item, score) for item, score, _ in found] == Counter(item for _, item in stream).most_common(7)


@pytest.mark.xdist_group("popular")
def test_trending_through_many_rescalings():
    items = (np.random.default_rng(0).random(20_000) ** 3 * 3000).astype(int)
    recommender = Recommender("trending:half_life=50", repeats=True)
    recommender.learn_many(pl.DataFrame({"user": 0, "item": items}))
    expected = np.bincount(items, 0.5 ** (np.arange(len(items))[::-1] / 50))
    found = recommender.recommend(0, 300)
    assert ids(found) == np.argsort(-expected)[:300].tolist()
    assert [score for _, score, _ in found] == pytest.approx(np.sort(expected)[::-1][:300], rel=1e-9)


@pytest.mark.xdist_group("markov")
@given(streams, st.integers(1, 4), st.sampled_from([0, 0.5]), st.integers(1, 4))
def test_markov(stream, window, backward, history):
    rows, histories = defaultdict(Counter), defaultdict(list)
    for user, item in stream:
        for distance, earlier in enumerate(histories[user][::-1][:window], 1):
            rows[earlier][item] += 1 / distance
            rows[item][earlier] += backward / distance * (earlier != item)
        histories[user].append(item)
    recommender = learned(f"markov:window={window},backward={backward},history={history},decay=0.6", stream)
    for user, items in histories.items():
        expected = Counter()
        for back, earlier in enumerate(items[::-1][:history]):
            expected += {item: 0.6**back * w / (rows[earlier].total() + 5) for item, w in rows[earlier].items()}
        assert own_scores(recommender.recommend(user, 99)) == pytest.approx(expected, rel=1e-5)
        assert recommender.recommend(history=items, n=99) == recommender.recommend(user, 99)


@pytest.mark.xdist_group("markov")
def test_a_full_row_keeps_frequent_successors_and_admits_a_new_one():
    rare = list(range(1000, 1600))
    successors = [item for k in range(300) for item in (1 + k % 3, rare[k])]
    successors += [item for k in range(300, 600) for item in (4, rare[k])]
    stream = [(user, item) for user, successor in enumerate(successors) for item in (0, successor)]
    assert set(ids(learned("markov:successors=16", stream).similar(0, 4))) == {1, 2, 3, 4}


def factor_oracle(stream, factors, rate, penalty, iterations, negatives):
    random, users, items, queue = Random(0, "factors"), {}, {}, []
    for user, item in stream:
        for vectors, key in ((users, user), (items, item)):
            if key not in vectors:
                vectors[key] = np.zeros(factors, np.float32)
                random.fill_normal(vectors[key], factors, 0.1)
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


@pytest.mark.parametrize(
    ("name", "negatives"),
    [pytest.param(name, count, marks=pytest.mark.xdist_group(name)) for name, count in [("isgd", 0), ("raisgd", 3)]],
)
@given(stream=streams, factors=st.sampled_from([3, 16, 35]), iterations=st.integers(1, 3))
def test_factor_models(name, negatives, stream, factors, iterations):
    spec = f"{name}:factors={factors},learning_rate=0.2,regularization=0.05,iterations={iterations}"
    recommender = learned(spec + (f",negatives={negatives}" if negatives else ""), stream)
    users, items = factor_oracle(stream, factors, 0.2, 0.05, iterations, negatives)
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
    users, vectors = recommender.users(), recommender._engine.core.model.vectors
    assert recommender.info()["items"] > COARSE_FROM
    assert (vectors.coarse.kept, vectors.coarse.usable()) == (True, rate < 1)
    quick = recommender.recommend_many(users)
    assert quick.equals(driftrec.load(tmp_path / "m").recommend_many(users))
    vectors.coarse.kept = False
    assert quick.equals(recommender.recommend_many(users))
