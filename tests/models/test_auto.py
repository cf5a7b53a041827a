"""What `auto` should find in streams that were made to hold it."""

import numpy as np
import polars as pl
import pytest
from probes import ids

import driftrec
from driftrec import InputError, Recommender, evaluate

pytestmark = pytest.mark.xdist_group("auto")

GENRES, EACH = 8, 40


def recall(events, model="auto", **options):
    return evaluate(events, [model], **options).models[0].recall


@pytest.fixture(scope="module")
def genres():
    """Each user stays within one genre. Item k is of genre k // 40."""
    random = np.random.default_rng(0)
    users = random.integers(2400, size=24_000)
    return pl.DataFrame({"user": users, "item": users % GENRES * EACH + random.integers(EACH, size=len(users))})


def test_it_beats_every_other_model_in_the_shop():
    events = driftrec.simulate_shop(40_000).events
    assert recall(events) > 1.1 * recall(events, "markov")
    assert recall(events, "markov") > max(recall(events, model) for model in ("trending", "popular"))


def test_it_leans_on_the_history_within_a_visit_and_on_trends_after_a_break():
    random, rows, time = np.random.default_rng(0), [], 1_700_000_000
    for user in random.integers(3000, size=6000).tolist():
        start = int(random.integers(10, 200))
        for item in (int(random.integers(5)), start, start + 1, start + 2):
            rows.append((user, item, time := time + 20))
    recommender = Recommender(repeats=True)
    recommender.learn_many(pl.DataFrame(rows, ["user", "item", "time"], orient="row"))
    for item in (0, 50):
        recommender.learn_one("ana", item, time=(time := time + 20), session="first")
    assert recommender.recommend("ana", time=time + 20)[0].item == 51
    assert recommender.recommend("ana", time=time + 200_000)[0].item < 5
    assert recommender.recommend("ana", time=time + 20, session="second")[0].item != 51


def test_it_learns_when_people_come_back_to_an_item():
    """Each user goes round their own five items, so the next is neither their last nor their most frequent."""
    random = np.random.default_rng(0)
    own = np.array([random.choice(3000, 5, replace=False) for _ in range(1500)])
    events = pl.DataFrame({"user": np.repeat(np.arange(1500), 15), "item": np.tile(own, 3).ravel()})
    assert recall(events, n=1, repeats=True) > 0.5


def test_a_purchase_says_more_than_a_view(genres):
    recommender = Recommender()
    recommender.learn_many(genres)
    for user, types in (("ana", ["purchase", "view"]), ("bo", ["view", "view"]), ("cy", ["dislike", "view"])):
        recommender.learn_one(user, 0, event=types[0])
        recommender.learn_one(user, EACH, event=types[1])
    share = {user: np.mean(np.array(ids(recommender.recommend(user, 30))) < EACH) for user in ("ana", "bo", "cy")}
    assert share["ana"] > share["bo"] >= share["cy"] == 0


@pytest.mark.parametrize("described_by", ["category", "vector", "long vector"])
def test_a_new_item_reaches_those_who_like_its_kind_before_its_first_click(genres, described_by):
    random = np.random.default_rng(1)
    centres = random.normal(size=(GENRES, 300 if described_by == "long vector" else 12))

    def row(item, genre):
        if described_by == "category":
            return {"item": item, "category": f"genre {genre}"}
        return {"item": item, "vector": centres[genre] + random.normal(0, 0.2, centres.shape[1])}

    recommender = Recommender()
    recommender.set_items([row(item, item // EACH) for item in range(GENRES * EACH)])
    recommender.learn_many(genres)
    recommender.set_items([row(1000, 0), row(1001, 1)])
    for genre in (0, 1):
        found = recommender.recommend(genre)
        assert [(item, source) for item, _, source in found if item >= 1000] == [(1000 + genre, "auto")]
        assert ids(recommender.recommend(genre, include=[1000, 1001]))[0] == 1000 + genre
        assert recommender.explain(genre, 1000 + genre).score == pytest.approx(dict(f[:2] for f in found)[1000 + genre])
        assert {item // EACH for item in ids(recommender.similar(1000 + genre))} == {genre}


def test_vectors_must_share_one_length():
    recommender = Recommender()
    recommender.set_items([{"item": "a", "vector": [1, 2]}])
    for rows in ([[1, 2, 3]], [[1, 2], [1]]):
        with pytest.raises(InputError, match="vectors"):
            recommender.set_items([{"item": "b", "vector": vector} for vector in rows])
    assert recommender.item("b") is None


@pytest.mark.parametrize("successors", [16, 128])
def test_a_narrow_filter_gives_a_full_personal_list(genres, successors):
    recommender = Recommender(f"auto:successors={successors}")
    recommender.learn_many(genres)
    recommender.set_items([{"item": item, "category": "sale"} for item in range(0, GENRES * EACH, 8)])
    for genre in range(GENRES):
        found = recommender.recommend(history=[genre * EACH + k for k in (1, 2, 3)], categories="sale")
        assert [source for _, _, source in found] == ["auto"] * 10
        assert {item // EACH for item in ids(found)[:5]} == {genre}


def test_a_broad_filter_on_a_large_catalogue():
    shop = driftrec.simulate_shop(30_000, items=9000)
    recommender = Recommender()
    recommender.learn_many(shop.events)
    allowed = shop.items["item"][::2].to_list()
    found = recommender.recommend("u1", 10_000, include=allowed)
    assert sorted(ids(found)) == sorted(set(allowed) & set(shop.events["item"]) - set(recommender.history("u1")))
    assert {source for _, _, source in found[:1000]} == {"auto"}


def test_an_explanation_names_the_item_that_matters(genres):
    recommender = Recommender()
    recommender.learn_many(genres)
    for item, cause in ((1, 0), (EACH + 1, EACH)):
        why = recommender.explain(item=item, history=[0, 2 * EACH, EACH, 3 * EACH])
        assert next(iter(why.because_of)) == cause
        assert why.sources["successors"] + why.sources["embeddings"] > 0
