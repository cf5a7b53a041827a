import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import ids

from driftrec import InputError, SettingError
from driftrec.private import Activity, Pack

pytestmark = pytest.mark.xdist_group("mixture")


def chains_of(pack):
    return np.array([pack.visitor(prior={name: 1}).transition_matrix() for name in pack.prior])


def naive_update(chains, weights, prior, path, strength, memory, relaxes):
    """Algorithm 1, with powers."""
    before, likelihood, moved = weights**memory * (prior ** (1 - memory) if relaxes else 1), 1.0, False
    for i, j in itertools.pairwise(path):
        if i != j and (before * likelihood * chains[:, i, j]).any():
            likelihood, moved = likelihood * chains[:, i, j], True
    return before * likelihood**strength / (before * likelihood**strength).sum() if moved else weights


RULES = [
    ({"tilt": None}, (1, 1, False)),
    ({"tilt": 0.3}, (0.3, 0.7, False)),
    ({"tilt": 1}, (1, 0, False)),
    ({"tilt": 0}, (0, 1, False)),
    ({"discount": 0.6}, (1, 0.6, True)),
    ({"discount": 0}, (1, 0, True)),
    ({}, (1, 0.9, True)),
]


@given(st.integers(0, 999), st.sampled_from(RULES), st.lists(st.lists(st.integers(0, 20), max_size=3), max_size=8))
def test_it_equals_the_dense_form(seed, rule, updates):
    random, size = np.random.default_rng(seed), 20
    chains = random.random((3, size, size)) * (random.random((3, size, size)) < 0.6) + 0.1 * np.eye(size)
    chains /= chains.sum(axis=2, keepdims=True)
    pack = Pack({k: Activity.from_matrix(range(size), chain, smoothing=0) for k, chain in enumerate(chains)})
    weights = prior = random.dirichlet(np.ones(3))
    visitor, path = pack.visitor(prior=prior, **rule[0]), []
    for update in updates:
        visitor.observe(update)
        known = [item for item in update if item < size]
        weights, path = naive_update(chains, weights, prior, path[-1:] + known, *rule[1]), path + known
        assert list(visitor.posterior.values()) == pytest.approx(weights, abs=1e-12)
        if path:
            assert list(visitor.predictive().values()) == pytest.approx(weights @ chains[:, path[-1]], abs=1e-12)
    assert visitor.transition_matrix() == pytest.approx(np.tensordot(weights, chains, 1), abs=1e-12)


def test_a_learned_pack_equals_its_dense_form(learned, shop):
    chains, visitor, path = chains_of(learned), learned.visitor(), []
    assert chains.sum(axis=2) == pytest.approx(1)
    weights = prior = np.array(list(learned.prior.values()))
    for item in shop.events["item"][:300]:
        visitor.observe(item)
        path.append(learned.items.index(item))
        weights = naive_update(chains, weights, prior, path[-2:], **learned.info()["rule"])
        scores = weights @ chains[:, path[-1]]
        recent = list(dict.fromkeys(reversed(path)))[:50]
        best = [k for k in np.argsort(-scores.round(13), kind="stable") if k not in recent][:30]
        assert [found.score for found in visitor.recommend(30)] == pytest.approx(scores[best], rel=1e-9)
        assert visitor.recommend(30) == visitor.recommend(30, exclude=[])  # The second scans every item.


def test_the_functional_shopper_settles_near_four_fifths():
    items, uniform = range(300), (1 - np.eye(300)) / 299
    activities = {name: Activity.from_matrix(items, uniform, smoothing=0) for name in ("inspiration", "cart")}
    pack = Pack({"function": Activity.from_groups(items, [item // 100 for item in items], epsilon=10)} | activities)
    curves = []
    for seed in range(60):
        shopper, tilted, plain = pack.visitor(prior={"function": 1}), pack.visitor(tilt=0.5), pack.visitor(tilt=None)
        first, *views = ids(shopper.sequence(21, seed))
        for visitor in (tilted, plain):
            visitor.observe(first)
            curves.append([visitor.observe(views[k : k + 2]) or visitor.posterior["function"] for k in range(0, 20, 2)])
    assert np.median(curves[::2], axis=0)[[0, 1, 3, 9]] == pytest.approx([0.60, 0.72, 0.79, 0.81], abs=0.01)
    assert np.median(curves[1::2], axis=0)[9] > 0.999


def test_what_is_no_evidence_changes_no_weight(strict):
    visitor = strict.visitor(tilt=0.5)
    visitor.observe(["a", "b"])
    before = visitor.posterior
    assert before["back"] == 0
    for views in (["b"], "unheard of", [], "", [7], "a", "d"):  # Only a chain that is ruled out goes from b to a.
        visitor.observe(views)
        assert visitor.posterior == before
    with pytest.raises(InputError):
        visitor.observe(["e", None])
    assert (visitor.posterior, visitor.last) == (before, "d")


def test_long_evidence_does_not_underflow_for_good():
    chains = {"on": np.roll(np.eye(3), 1, axis=1), "back": np.roll(np.eye(3), -1, axis=1)}
    visitor = Pack({name: Activity.from_matrix(range(3), m) for name, m in chains.items()}).visitor(tilt=None)
    visitor.observe([0, 1, 2] * 2000)
    visitor.observe([1, 0, 2] * 2100)
    assert visitor.posterior["back"] == pytest.approx(1)


def test_only_the_recent_items_stay_out(strict):
    visitor = strict.visitor()
    visitor.observe(list("abcb"))
    assert visitor.export()["recent"] == ["b", "c"]
    assert sorted(ids(visitor.recommend(99))) == ["a", "d", "e"]
    assert ids(visitor.recommend(include=["b", "d", "e", "?"], exclude="e")) == ["d"]


def test_expected_utility(learned, shop):
    visitor, prices = learned.visitor(), dict(shop.items.select("item", "price").rows())
    visitor.observe("f3")
    values = {item: p * prices[item] for item, p in visitor.predictive().items() if item != "f3"}
    assert ids(visitor.recommend(5, utility="Price")) == sorted(values, key=values.get, reverse=True)[:5]
    only_f9 = visitor.recommend(utility=lambda item, current: 2 if (item, current) == ("f9", "f3") else None)
    assert only_f9 == [("f9", 2 * visitor.predictive()["f9"], "mixture")]
    for utility, message in (("margin", 'no column "margin"'), ("title", "finite number")):
        with pytest.raises(InputError, match=message):
            visitor.recommend(utility=utility)


def test_samples_follow_the_predictive_and_a_sequence_one_activity(strict):
    visitor, random = strict.visitor(prior=[2, 1, 1]), np.random.default_rng(0)
    visitor.observe("a")
    firsts = Counter(visitor.sample(1, random)[0].item for _ in range(2000))
    assert {item: count / 2000 for item, count in firsts.items()} == pytest.approx({"b": 5 / 7, "e": 2 / 7}, abs=0.03)
    assert sorted(ids(visitor.sample(9))) == ["b", "e"]
    walks = Counter("".join(ids(visitor.sequence(9, random))) for _ in range(1000))
    assert {walk: count / 1000 for walk, count in walks.items()} == pytest.approx(
        {"bcde": 0.75, "edcb": 0.25}, abs=0.04
    )


def test_export_and_wipe(learned, strict):
    visitor, fresh = learned.visitor(), learned.visitor().export()
    visitor.observe(["f1", "f2", "f3"])
    state = json.loads(json.dumps(visitor.export(), allow_nan=False))
    assert set(state) == {"pack", "log_weights", "last", "recent"}
    copy = learned.visitor(state=state)
    for each in (visitor, copy):
        each.observe("f4")
    assert copy.posterior == pytest.approx(visitor.posterior)
    assert ids(copy.recommend()) == ids(visitor.recommend())
    of_an_older_pack = learned.visitor(state=state | {"pack": "older", "log_weights": [0.0]})
    assert (of_an_older_pack.posterior, of_an_older_pack.last) == (pytest.approx(learned.prior), "f3")
    visitor.wipe()
    assert visitor.export() == fresh
    for bad in ({}, state | {"log_weights": [0.0]}, state | {"log_weights": [None] * len(learned.prior)}):
        with pytest.raises(InputError):
            learned.visitor(state=bad)


@pytest.mark.parametrize(
    "options",
    [{"tilt": 2}, {"tilt": 0.5, "discount": 0.5}, {"prior": {"onn": 1}}, {"prior": [1]}, {"prior": [0, 0, 0]},
     {"prior": [1, -1, 1]}, {"recent": -1}],
)  # fmt: skip
def test_bad_settings_are_refused(strict, options):
    with pytest.raises(SettingError):
        strict.visitor(**options)


def test_threads_share_a_pack(learned):
    def walk(item):
        visitor = learned.visitor()
        return [
            visitor.observe(item := visitor.recommend(5, exclude=item)[0].item) or visitor.recommend()
            for _ in range(40)
        ]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(walk, learned.items[:12])) == list(map(walk, learned.items[:12]))


def test_a_map_shows_the_groups():
    pack = Pack({"rooms": Activity.from_groups(range(60), [item // 20 for item in range(60)])})
    points = pack.visitor().map().select("x", "y").to_numpy()
    closest = np.argsort(((points[:, None] - points) ** 2).sum(axis=2), axis=1)[:, :10]
    assert (closest // 20 == np.arange(60)[:, None] // 20).all()
