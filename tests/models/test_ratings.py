import math

import numpy as np
import polars as pl
import pytest
from probes import grouped, state

import driftrec
from driftrec import InputError, Recommender, SettingError, evaluate

RATERS = [grouped(name) for name in ("item-knn", "user-knn", "mf", "brismf", "svd")]


@pytest.fixture(scope="module")
def stars():
    """Two camps of users, who disagree on two halves of the items."""
    random = np.random.default_rng(0)
    users, items = random.integers(60, size=(2, 3000))
    ratings = np.where(users % 2 == items % 2, 4.5, 1.5) + random.uniform(-0.5, 0.5, 3000)
    return pl.DataFrame({"user": users, "item": items, "rating": ratings})


def spec_of(name, feedback):
    return driftrec.models.parse_spec(f"{name}:feedback={feedback}", start=1200, similarity="pearson")


@pytest.mark.parametrize("name", RATERS)
@pytest.mark.parametrize("feedback", ["ratings", "counts"])
def test_prequential_errors_equal_a_plain_loop(name, feedback, stars):
    recommender, errors = Recommender(spec_of(name, feedback), repeats=True), []
    for k, (user, item, rating) in enumerate(stars.rows()):
        if k >= 1500:
            truth = rating if feedback == "ratings" else math.log2(2 + recommender.history(user).count(item))
            errors.append(recommender.predict(user, item) - truth)
        recommender.learn_one(user, item, rating=rating)
    report = evaluate(stars, [spec_of(name, feedback)], repeats=True, warm_up=0.5)
    result, baseline = report.models
    assert (result.rmse, result.mae) == pytest.approx((np.mean(np.square(errors)) ** 0.5, np.abs(errors).mean()))
    assert baseline.rmse is None
    assert "RMSE" in str(report)
    assert feedback == "counts" or result.rmse < 0.9 * stars["rating"].std()


@pytest.mark.parametrize("name", RATERS)
def test_the_scale_of_the_ratings_does_not_matter(name, stars):
    def error(scale):
        return evaluate(stars.with_columns(pl.col("rating") * scale), [spec_of(name, "ratings")]).models[0].rmse

    assert error(1024) == pytest.approx(1024 * error(1), rel=1e-3)


@pytest.mark.xdist_group("brismf")
def test_strangers_and_new_items_get_the_means():
    recommender = Recommender("brismf:feedback=ratings")
    with pytest.raises(InputError, match="no rating yet"):
        recommender.predict("ana", "sofa")
    recommender.learn_many({"user": ["ana", "bo", "bo"], "item": ["sofa", "lamp", "lamp"], "rating": [5, 3, 1]})
    asked = [("cy", "rug"), ("ana", "rug"), ("cy", "lamp"), ("ana", "lamp")]
    assert [recommender.predict(*pair) for pair in asked] == pytest.approx([3, 3 + 1 / 3, 3 - 1 / 3, 3])


@pytest.mark.xdist_group("mf")
def test_missing_ratings_are_refused_before_the_work(stars):
    recommender = Recommender("mf:feedback=ratings")
    before, gappy = state(recommender), stars.with_columns(pl.when(pl.col("user") > 0).then("rating"))
    for refused in (
        lambda: recommender.learn_one("ana", "sofa"),
        lambda: recommender.learn_many(stars.drop("rating")),
        lambda: recommender.learn_many(gappy),
        lambda: evaluate(gappy, ["popular", "mf:feedback=ratings"], progress=pytest.fail),
    ):
        with pytest.raises(InputError, match=r"learns from ratings, and .* none"):
            refused()
    assert state(recommender) == before
    recommender.learn_one("ana", "sofa", event="dislike")


def test_what_has_no_meaning_is_refused(stars):
    with pytest.raises(SettingError, match="undefined where every rating is 1"):
        Recommender("user-knn:similarity=pearson")
    with pytest.raises(InputError, match="Every rating is 1, so Pearson"):
        Recommender(spec_of("user-knn", "ratings")).learn_many(stars.with_columns(rating=1))
    with pytest.raises(SettingError, match="no use for their ratings"):
        Recommender("bpr:feedback=ratings")
    for name in ("popular", "mf"):
        with pytest.raises(SettingError, match=r"predicts no ratings.*feedback=ratings"):
            Recommender(name).predict("ana", "sofa")
