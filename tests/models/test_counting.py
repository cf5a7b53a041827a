"""The models that count, each against a slow, obvious version of its rule."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import ids, learned, own_scores, streams

from driftrec import Recommender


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


@pytest.mark.xdist_group("popular")
@pytest.mark.parametrize("busiest", [0, 300, 699])
@pytest.mark.parametrize("n", [1, 10, 400, 700])
def test_a_large_catalogue_is_listed_in_order_wherever_its_best_item_lies(busiest, n):
    items = [*range(700), *range(0, 700, 97), *[busiest] * 2]
    recommender = Recommender("popular")
    recommender.learn_many({"user": ["u"] * len(items), "item": items})
    expected = sorted(range(700), key=lambda item: (-items.count(item), item))
    assert [found.item for found in recommender.recommend("stranger", n)] == expected[:n]
