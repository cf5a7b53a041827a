"""Each kind of activity equals its dense definition."""

import numpy as np
import pytest
import scipy.sparse

from driftrec import InputError, SettingError
from driftrec.private import Activity, Pack

pytestmark = pytest.mark.xdist_group("mixture")
ITEMS = [f"i{k}" for k in range(40)]


def dense(activity):
    return Pack({"only": activity}).visitor().transition_matrix()


def normalised(weights):
    weights = weights * (1 - np.eye(len(weights)))
    return weights / weights.sum(axis=1, keepdims=True)


def test_groups_follow_the_epsilon_rule():
    labels = np.random.default_rng(0).integers(4, size=40)
    expected = normalised(np.where(labels[:, None] == labels, 3, 1 / 3))
    assert dense(Activity.from_groups(ITEMS, labels, epsilon=3)) == pytest.approx(expected, rel=1e-12)


def test_lists_from_large_groups_equal_the_full_row():
    random, items = np.random.default_rng(0), range(1500)
    groups = [[f"large{random.integers(3)}", f"wide{random.integers(4)}", f"small{random.integers(99)}"] for _ in items]
    near = Activity.from_embeddings(items, random.normal(size=(1500, 2)))
    visitor = Pack({"groups": Activity.from_groups(items, groups), "near": near}).visitor(prior={"groups": 1})
    visitor.observe(7)
    shared = np.array([len(set(groups[7]) & set(others)) for others in groups])
    weights = (0.1 + 9.9 * shared) * (np.arange(1500) != 7)
    assert list(visitor.predictive().values()) == pytest.approx(weights / weights.sum(), rel=1e-12)
    assert visitor.recommend(300) == visitor.recommend(300, exclude=[])


def test_an_item_may_have_several_groups_or_none():
    groups = [["oak", "bed", "oak"], ["oak", "bed"], "oak", None, float("nan")]
    shared = np.array([[2, 2, 1, 0, 0], [2, 2, 1, 0, 0], [1, 1, 1, 0, 0], [0] * 5, [0] * 5])
    assert dense(Activity.from_groups(range(5), groups)) == pytest.approx(normalised(0.1 + 9.9 * shared))


def test_embeddings_follow_equation_8():
    vectors = np.random.default_rng(0).normal(size=(40, 3))
    expected = normalised(np.exp(-((vectors[:, None] - vectors) ** 2).sum(axis=2)))
    activity = Activity.from_embeddings(ITEMS, vectors, neighbours=39, temperature=1, smoothing=0)
    assert dense(activity) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_raw_embeddings_get_their_nearest_at_the_perplexity(scale):
    vectors = np.random.default_rng(1).normal(size=(40, 500)) + 1000
    rows = dense(Activity.from_embeddings(ITEMS, vectors * scale, neighbours=12, perplexity=5, smoothing=0))
    nearest = np.argsort(((vectors[:, None] - vectors) ** 2).sum(axis=2), axis=1)[:, 1:13]
    assert (np.argsort(-rows, axis=1)[:, :12] == nearest).all()
    assert np.exp(-(rows * np.log(rows + 1e-300)).sum(axis=1)) == pytest.approx(5, rel=1e-3)


def test_sequences_give_the_smoothed_maximum_likelihood():
    activity = Activity.from_sequences(map(list, ["abc", "aabd", "ab", "", "ac"]), min_users=1, smoothing=0.3)
    counted = np.array([[0, 3 / 4, 1 / 4, 0], [0, 0, 1 / 2, 1 / 2], *normalised(np.ones((4, 4)))[2:]])
    assert dense(activity) == pytest.approx(0.7 * counted + 0.3 * normalised(np.ones((4, 4))))


def test_sequences_keep_only_what_five_people_did():
    carts, users = [["sofa", "rug"]] * 5 + [["sofa", "crutch"]] * 90, [*range(5), *[7, 8, 9] * 30]
    assert Activity.from_sequences(carts, users=users).items == ["rug", "sofa"]
    with pytest.raises(InputError, match="made by 5 users"):
        Activity.from_sequences(carts[1:9])


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, scipy.sparse.coo_matrix])
def test_a_matrix_is_kept_with_its_diagonal(form):
    matrix = np.random.default_rng(0).dirichlet(np.ones(40), 40)
    assert dense(Activity.from_matrix(ITEMS, form(matrix), smoothing=0)) == pytest.approx(matrix, rel=1e-12)


def test_smoothing_keeps_its_share_among_more_items():
    pack = Pack(
        {"few": Activity.from_matrix(["i0", "i1"], [[0, 1], [1, 0]], 0.1), "all": Activity.from_groups(ITEMS, ITEMS)}
    )
    rows = pack.visitor(prior={"few": 1}).transition_matrix()
    assert rows[0, :3] == pytest.approx([0, 0.9 + 0.1 / 39, 0.1 / 39])
    assert rows[5, :3] == pytest.approx(1 / 39)


def test_large_catalogues_stay_sparse():
    items = np.arange(100_000)
    pack = Pack({"aisle": Activity.from_groups(items, items % 3), "shelf": Activity.from_groups(items, items // 10)})
    visitor = pack.visitor()
    visitor.observe([70_001, 70_002])
    assert [found.item for found in visitor.recommend(3)] == ["70005", "70008", "70000"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Activity.from_matrix(["a", "b"], [[0, 1], [0.5, 0.4]]), 'row of "b" adds up to 0.9'),
        (lambda: Activity.from_matrix(["a", "b"], [[-1, 2], [1, 0]]), 'row of "a" holds -1'),
        (lambda: Activity.from_matrix(["a", "b"], [[0, np.nan], [1, 0]]), "finite"),
        (lambda: Activity.from_matrix(["a", "b"], scipy.sparse.csr_array([[0, np.nan], [1, 0]])), "adds up to nan"),
        (lambda: Activity.from_matrix(["a", "b"], [[0, 1]]), "1 by 2"),
        (lambda: Activity.from_matrix([7, "7"], np.eye(2)), "twice"),
        (lambda: Activity.from_matrix(["a", "b"], np.eye(2), smoothing=2), "smoothing"),
        (lambda: Activity.from_groups(["a", "b"], ["x"]), "2 items and 1"),
        (lambda: Activity.from_groups([], []), "at least one"),
        (lambda: Activity.from_embeddings(["a", "b"], [[1, 2], [3]]), "one length"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((InputError, SettingError), match=message):
        make()


def test_one_item_or_identical_ones_break_nothing():
    for activity in (Activity.from_embeddings(["a"], [[1.0]]), Activity.from_groups(["a"], [None])):
        visitor = Pack({"only": activity}).visitor()
        assert visitor.recommend() == [("a", 1.0, "mixture")]
        visitor.observe("a")
        assert visitor.recommend() == visitor.sample() == visitor.sequence() == []
    assert dense(Activity.from_embeddings(range(3), np.ones((3, 2)))) == pytest.approx(normalised(np.ones((3, 3))))
