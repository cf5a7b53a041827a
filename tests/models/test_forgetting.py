"""The forgetting strategies, against a slow, obvious version on ISGD."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import learner, own_scores

import driftrec
from benchmarks.streams import sudden_change
from driftrec import Recommender, SettingError
from driftrec.compiled.random import Random
from driftrec.models import BRISMF, ISGD, parse_spec
from driftrec.models.factors.strategies import STRATEGIES

pytestmark = pytest.mark.xdist_group("forgetful")
DAY = 86_400
STRENGTHS = {
    "sensitivity": 0.5,
    "global-sensitivity": 0.5,
    "last-n": 4,
    "recent-n": 9,
    "recall-change": 0.5,
    "sensitivity-change": 0.5,
    "unpopular": 1.5,
    "popular": 1.01,
    "user-fading": 0.9,
    "sd-fading": 1e4,
    "recall-fading": 0.3,
}


class Naive:
    def __init__(self, forget):
        self.forget, self.random = forget, Random(0, "factors")
        self.users, self.items, self.counts = {}, {}, defaultdict(int)
        self.kept, self.moves, self.recalls = defaultdict(dict), defaultdict(list), defaultdict(list)
        self.recall = defaultdict(float)

    def outlier(self, name, excess, sample):
        return (
            name in self.forget and len(sample) >= 10 and excess(np.mean(sample)) > self.forget[name] * np.std(sample)
        )

    def scores(self, user):
        return {item: 1 - abs(1 - self.users[user] @ q) for item, q in self.items.items()}

    def test(self, user, item):
        scores, recalls = self.scores(user), self.recalls[user]
        hit = item in sorted(scores, key=scores.get, reverse=True)[:10]
        self.recall[user] += (hit - self.recall[user]) * max(0.1, 1 / (len(recalls) + 1))
        fell = self.outlier("recall-change", lambda mean: mean - self.recall[user], recalls)
        self.recalls[user] = [] if fell else [*recalls, self.recall[user]]
        return fell

    def learn(self, user, item, day):
        forget, kept, warm = self.forget, self.kept[user], user in self.users
        changed = warm and self.test(user, item)
        if warm:
            share = forget.get("user-fading", 1) * forget.get("sd-fading", 1) ** -np.std(self.moves[user] or [0])
            self.users[user] = self.users[user] * share * (1 - forget.get("recall-fading", 0) * (1 - self.recall[user]))
        for vectors, key in ((self.users, user), (self.items, item)):
            if key not in vectors:
                vectors[key] = np.zeros(8, np.float32)
                self.random.fill_normal(vectors[key], 8, 0.1)
        kept.pop(item, None)
        kept[item], p, q = day, self.users[user], self.items[item]
        self.users[user], self.items[item] = self.step(p, q), self.step(q, p)
        if warm:
            move = np.sum((self.users[user] - p) ** 2)
            samples = {"sensitivity": self.moves[user], "global-sensitivity": self.moves["all"]}
            if any(self.outlier(name, lambda mean: move - mean, sample) for name, sample in samples.items()):
                self.users[user] = p
                del kept[item]
            else:
                changed |= self.outlier("sensitivity-change", lambda mean: move - mean, self.moves[user])
            for sample in samples.values():
                sample.append(move)
        last = list(kept.items())[-1 if changed else -forget.get("last-n", 999) :]
        retained = dict([pair for pair in last if pair[1] >= day - forget.get("recent-n", 999)] or last[-1:])
        if retained != kept:
            self.kept[user], self.users[user] = retained, np.zeros(8)
            for earlier in retained:
                self.users[user] = self.step(self.users[user], self.items[earlier])
        count = self.counts[item] = self.counts[item] + 1
        self.items[item] *= (1 - forget.get("unpopular", np.inf) ** -count) * forget.get("popular", 1.0) ** -count

    @staticmethod
    def step(own, other):
        return own + 0.2 * ((1 - own @ other) * other - 0.01 * own)


def assert_equal_to_naive(names, seed):
    forget = {name: STRENGTHS[name] for name in names}
    spec = ISGD(factors=8, learning_rate=0.2, forget=[f"{name}:{value}" for name, value in forget.items()])
    recommender, naive, plain = Recommender(spec, repeats=True), Naive(forget), Naive({})
    for day, (user, item) in enumerate(np.random.default_rng(seed).integers([3, 25], size=(120, 2)).tolist()):
        recommender.learn_one(user, item, time=(20_000 + day) * DAY)
        naive.learn(user, item, day)
        plain.learn(user, item, day)
    for user in naive.users:
        assert own_scores(recommender.recommend(user, 99)) == pytest.approx(naive.scores(user), abs=2e-3)
    return any(naive.scores(user) != pytest.approx(plain.scores(user), abs=0.01) for user in naive.users)


@pytest.mark.parametrize("name", STRATEGIES)
def test_each_strategy(name):
    assert any([assert_equal_to_naive([name], seed) for seed in range(3)])  # noqa: C419 - every seed is compared


@settings(max_examples=25)
@given(st.sets(st.sampled_from(list(STRATEGIES)), min_size=2, max_size=4), st.integers(0, 99))
def test_strategies_together(names, seed):
    assert_equal_to_naive(names, seed)


@pytest.mark.parametrize(
    "name", ["user-fading", "sd-fading", "recall-fading", "recall-change", "sensitivity-change", "last-n", "recent-n"]
)
def test_it_recovers_faster_from_a_sudden_change(name):
    events, options = sudden_change("users", seed=1)
    plain, forgetting, _ = driftrec.evaluate(events, ["isgd", f"isgd:forget={name}"], **options).models
    assert forgetting.recall > 1.5 * plain.recall


def test_brismf_forgets_by_all_and_keeps_its_pins(shop):
    recommender = Recommender(BRISMF(start=450, forget=[f"{name}:{value}" for name, value in STRENGTHS.items()]))
    recommender.learn_many(shop.events)
    model = learner(recommender).inner
    vectors, users = model.vectors, len(recommender.users())
    assert (vectors.users[:users, 0] == 1).all()
    assert (vectors.items[vectors.roster[: vectors.learned], 1] == 1).all()
    assert model.ratings.by_user.lengths.max() == 4


def test_a_forgotten_rating_is_still_a_seen_item():
    recommender = Recommender("isgd:forget=last-n:1")
    recommender.learn_many(pl.DataFrame({"user": ["ana"] * 3 + ["bo"], "item": ["sofa", "lamp", "rug", "bed"]}))
    assert [found.item for found in recommender.recommend("ana")] == ["bed"]


def test_a_spec_spells_out_its_strategies():
    spec = parse_spec("bpr:forget=sd-fading:1e+20 + last-n")
    assert str(spec) == "bpr:forget=last-n:20+sd-fading:1e20"
    assert parse_spec(spec.text()) == spec
    assert parse_spec("bpr:forget=none") == parse_spec("bpr")


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("item-knn:forget=last-n", "vectors of a factor model.*fading, window"),
        ("mf:forget=user-fading", "only at a fit. It can by: last-n, recent-n"),
        ("rmfx:forget=last-n", "sample of all events"),
        ("svd:forget=sensitivity", "no steps"),
        ("isgd:forget=user-fadeing", 'Did you mean "user-fading"'),
        ("isgd:forget=user-fading:2", "from 0.001 to 1"),
        ("isgd:forget=last-n:2.5", "ratings kept"),
        ("isgd:forget=last-n:many", "many"),
        ("isgd:forget=last-n+last-n", "twice"),
    ],
)
def test_other_pairings_are_refused_with_the_reason(spec, reason):
    with pytest.raises(SettingError, match=reason):
        parse_spec(spec)
