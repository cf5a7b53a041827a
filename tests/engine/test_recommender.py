"""Behaviour of the engine that does not depend on the model."""

import copy
import uuid
from datetime import UTC, datetime
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from probes import ids, learner, state

import driftrec
from driftrec import InputError, Recommender, SettingError
from driftrec.compiled import column, kernel
from driftrec.models.learner import Learner
from driftrec.models.spec import BatchSpec

pytestmark = pytest.mark.xdist_group("popular")


def test_the_first_item_fixes_the_type_of_ids(tmp_path):
    numbers = Recommender("popular")
    numbers.learn_one(1, np.int32(7))
    numbers.learn_one("1", "8")
    numbers.learn_many({"user": [2], "item": [2**70]})
    numbers.save(tmp_path / "m")
    assert ids(driftrec.load(tmp_path / "m").recommend("x")) == [7, 8, 2**70]
    assert numbers.recommend_many([5])[:, ["user", "item"]].rows() == [(5, 7), (5, 8), (5, 2**70)]
    before = state(numbers)
    for refused in (
        lambda: numbers.learn_one(3, "007"),
        lambda: numbers.learn_many({"user": [3, 3], "item": ["9", "sofa"]}),
        lambda: numbers.set_items([{"item": "sofa"}]),
    ):
        with pytest.raises(InputError, match='item_ids="text"'):
            refused()
    assert state(numbers) == before

    texts = Recommender("popular", item_ids="text")
    texts.learn_one(uuid.UUID(int=1), 7)
    assert ids(texts.recommend("x")) == ["7"]
    assert texts.users() == [str(uuid.UUID(int=1))]


def test_times_may_be_numbers_in_any_unit_or_datetimes():
    moment = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    naive = moment.replace(tzinfo=None)
    for time in (moment, naive, moment.isoformat(), np.datetime64(naive), int(moment.timestamp() * 1000)):
        recommender = Recommender("popular")
        recommender.learn_one("ana", "sofa", time=time)
        assert recommender.info()["last_time"] == moment.timestamp()


@pytest.mark.parametrize(
    "asked", [{"n": -1}, {"n": 2.5}, {"n": True}, {"offset": "1"}, {"user": "a", "history": ["b"]}, {"context": 3},
              {"user": True}, {"history": [None]}, {"user": "\ud800"}]
)  # fmt: skip
def test_bad_requests_are_refused(asked):
    with pytest.raises(InputError):
        Recommender("popular").recommend(**asked)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "isdg"}, 'Did you mean "isgd"'),
        ({"model": "isgd:factor=3"}, 'Did you mean "factors"'),
        ({"model": "isgd:factors=0"}, "from 1 to 4096"),
        ({"model": "isgd:factors=2.5"}, "whole number"),
        ({"model": "isgd:learning_rate=nan"}, "learning_rate must be"),
        ({"model": "isgd:factors"}, "key=value"),
        ({"model": "isgd:factors=2,factors=3"}, "twice"),
        ({"model": "popular:x=1"}, 'no setting "x"'),
        ({"seed": 0.5}, "seed"),
        ({"min_rating": float("nan")}, "finite"),
        ({"repeats": "yes"}, "repeats"),
        ({"event_types": "remove_from_cart"}, "never counts"),
        ({"repeats": True, "exclude_for": 5}, "cannot go with"),
        ({"item_ids": "int"}, "item_ids"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        Recommender(**options)


def test_a_spec_and_its_object_are_the_same():
    spec = driftrec.models.ISGD(factors=np.int64(8), learning_rate=0.5)
    assert driftrec.models.parse_spec(" ISGD: factors=8, learning_rate=.5") == spec
    assert str(spec) == "isgd:factors=8,learning_rate=0.5"
    for kind in driftrec.models.MODELS.values():
        assert driftrec.models.parse_spec(kind().text()) == kind()
    with pytest.raises(SettingError, match='Did you mean "factors"'):
        driftrec.models.ISGD(factor=3)


def test_only_the_chosen_types_are_positives_and_the_file_keeps_that(tmp_path):
    Recommender("popular", event_types=["purchase"], min_rating=3).save(tmp_path / "m")
    recommender = driftrec.load(tmp_path / "m")
    events = {"user": list("aaab"), "item": list("wxyz"), "event": ["view", "PURCHASE", "purchase", "purchase"]}
    assert recommender.learn_many(events | {"rating": [5, 2, 3, None]}) == 2
    assert recommender.history("a") == ["y"]
    assert ids(recommender.recommend("a")) == ["z"]


def test_too_many_event_types_are_refused_whole():
    recommender = Recommender("popular")
    with pytest.raises(InputError, match="--event"):
        recommender.learn_many(pl.DataFrame({"user": 1, "item": 1, "event": np.arange(10_001)}))
    assert state(recommender) == state(Recommender("popular"))


def test_overlapping_exports_count_each_event_once(shop):
    events = pl.concat([shop.events, shop.events[1500:1510]]).sort("time", maintain_order=True)  # with true repeats
    whole, resumed = Recommender("popular"), Recommender("popular")
    whole.learn_many(events)
    resumed.learn_many(events[:1503])
    assert resumed.learn_many(events[1000:], skip_learned=True) == len(events) - 1503
    assert resumed.learn_many(events, skip_learned=True) == 0
    assert state(resumed) == state(whole)
    late = {"user": ["u1"], "item": ["f1"], "time": [events["time"][0] - 5]}
    assert resumed.learn_many(late, skip_learned=True) == 1
    with pytest.raises(InputError, match="--all-new"):
        resumed.learn_many(events.drop("time"), skip_learned=True)


def test_merged_histories_are_woven_by_time():
    recommender = Recommender("popular")
    for time in range(1, 12):
        recommender.learn_one("guest" if time % 3 else "ana", time, time=time)
    recommender.merge_users("guest", "ana")
    assert recommender.history("ana") == list(range(1, 12))


def test_the_catalogue_keeps_columns_that_an_update_lacks():
    recommender = Recommender("popular")
    recommender.set_items({"item": ["a", "a"], "title": ["Old", "New"], "price": [1.5, 2.5]})
    recommender.set_items([{"item": "a", "category": ["x", "y"]}, {"item": "b", "title": "B"}])
    assert recommender.item("a") == {"title": "New", "price": 2.5, "category": ["x", "y"]}
    assert ids(recommender.recommend("anyone")) == ["a", "b"]


def test_a_recommender_is_not_copied_by_accident():
    with pytest.raises(TypeError, match="save"):
        copy.deepcopy(Recommender("popular"))


class Frozen(BatchSpec, frozen=True, kw_only=True):
    """Popularity as it stood at the last fit."""

    name: ClassVar[str] = "frozen"

    def build(self, store, seed):
        return FrozenLearner(store)


class FrozenLearner(Learner):
    def __init__(self, store):
        super().__init__()
        self.store = store
        self.counts = column(store.items.rows, np.int64)
        self.fits = []

    def fit(self):
        self.counts[:] = self.store.items.counts
        self.fits.append(self.store.events)

    @kernel
    def score(self, query, scratch, ranking):
        for item in range(self.store.items.rows.size):
            if self.counts[item]:
                ranking.offer(item, float(self.counts[item]))


def test_batch_fits_happen_at_the_same_events_however_they_arrive(shop):
    singly, at_once = (Recommender(Frozen(start=10, refit_every=25)) for _ in range(2))
    for count, row in enumerate(shop.events[:70].iter_rows(named=True), 1):
        singly.learn_one(**row)
        singly.learn_one("ana", "f1", event="dislike")
        sources = {found.source for found in singly.recommend(history=[shop.events["item"][0]], n=1)}
        assert sources <= {"frozen" if count >= 10 else "fallback"}
    at_once.learn_many(shop.events[:70])
    assert learner(singly).fits == learner(at_once).fits == [10, 35, 60]
    at_once.learn_one("ana", "after the fit")
    assert at_once.recommend(history="f1", include=["after the fit"])[0].source == "fallback"
