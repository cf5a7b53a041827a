"""The neighbourhood models, against a recomputation from the ratings that are left."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import grouped, own_scores

import driftrec
from benchmarks.streams import sudden_change
from driftrec import InputError, Recommender
from driftrec.models.neighbours import knn
from driftrec.models.neighbours.session_knn import CACHED_CELLS

ratings = st.tuples(st.just("rate"), st.integers(0, 6), st.integers(0, 19), st.integers(1, 5))
changes = st.tuples(st.sampled_from(["delete", "merge"]), st.integers(0, 6), st.integers(0, 6), st.none())
stories = st.lists(st.one_of(*[ratings] * 12, changes), min_size=10, max_size=150)
BOTH = [grouped("item-knn"), grouped("user-knn")]


class Naive:
    """The ratings, oldest first, and which of them were paired."""

    def __init__(self, name, feedback, similarity, fading, window, reach, shrinkage):
        self.side = 1 if name == "item-knn" else 0
        self.feedback, self.pearson, self.shrinkage = feedback, similarity == "pearson", shrinkage
        self.fading, self.window, self.reach = fading, window, reach
        self.held, self.paired, self.added = {}, set(), 0

    def drop(self, pair):
        self.paired = {both for both in self.paired if pair not in both}
        return self.held.pop(pair)

    def put(self, pair, rating, count):
        count += self.drop(pair)[1] if pair in self.held else 0
        partners = [other for other in self.held if other[1 - self.side] == pair[1 - self.side]]
        self.paired |= {frozenset((pair, other)) for other in partners[-self.reach :]}
        self.added += 1
        self.held[pair] = rating, count, self.added
        if self.window and len(self.held) > self.window:
            self.drop(next(iter(self.held)))

    def follow(self, story, recommender):
        for action, user, other, rating in story:
            own = [pair for pair in self.held if pair[0] == user]
            if action == "rate":
                recommender.learn_one(user, other, rating=rating)
                self.put((user, other), rating, 1)
            elif action == "delete":
                recommender.delete_user(user)
                for pair in own:
                    self.drop(pair)
            elif user != other and str(other) in recommender.users():
                recommender.merge_users(user, other)
                for pair in own:
                    self.put((other, pair[1]), *self.drop(pair)[:2])

    def value(self, pair):
        rating, count, _ = self.held[pair]
        return {"binary": 1, "ratings": rating, "counts": math.log2(1 + count)}[self.feedback]

    def weight(self, pair):
        return self.fading ** (self.added - self.held[pair][2])

    def mean(self, row):
        own = [pair for pair in self.held if pair[self.side] == row]
        return np.average(list(map(self.value, own)), weights=list(map(self.weight, own)))

    def similarities(self, row):
        found, terms = {}, defaultdict(list)
        for mine, theirs in itertools.chain.from_iterable(map(itertools.permutations, self.paired)):
            if mine[self.side] == row:
                weight = math.sqrt(self.weight(mine) * self.weight(theirs))
                terms[theirs[self.side]].append((weight, self.value(mine), self.value(theirs)))
        for other, (w, x, y) in ((other, np.transpose(rows)) for other, rows in terms.items()):
            if self.pearson:
                x, y = x - self.mean(row), y - self.mean(other)
                sizes = w @ x**2, w @ y**2
            else:
                sizes = [
                    sum(self.weight(pair) * self.value(pair) ** 2 for pair in self.held if pair[self.side] == each)
                    for each in (row, other)
                ]
            if min(sizes) > 1e-9:
                found[other] = w @ (x * y) / math.sqrt(math.prod(sizes)) * len(w) / (len(w) + self.shrinkage)
        return found


def nearest(similarities, k):
    least = sorted(map(abs, similarities.values()), reverse=True)[:k][-1:]
    return {other: value for other, value in similarities.items() if abs(value) >= least[0] * (1 - 1e-9)}


def positive(values):
    return {key: value for key, value in values.items() if value > 1e-6}


measures = st.fixed_dictionaries(
    {
        "fading": st.sampled_from([1, 0.95]),
        "window": st.sampled_from([0, 25]),
        "reach": st.sampled_from([3, 1000]),
        "shrinkage": st.sampled_from([0, 2]),
    }
)
kinds = st.sampled_from([("binary", "cosine"), ("counts", "cosine"), ("ratings", "cosine"), ("ratings", "pearson")])


def both_after(story, name, kind, measure, **settings):
    settings |= measure | {"feedback": kind[0], "similarity": kind[1], "exact": measure["reach"] > 3}
    recommender = Recommender(driftrec.models.MODELS[name](**settings), repeats=True)
    naive = Naive(name, *kind, **measure)
    naive.follow(story, recommender)
    return recommender, naive


@pytest.mark.xdist_group("item-knn")
@given(stories, kinds, measures, st.sampled_from(["sum", "activation"]))
def test_item_knn(story, kind, measure, scoring):
    recommender, naive = both_after(story, "item-knn", kind, measure, neighbours=3, history=6, scoring=scoring)
    rows = {item: positive(naive.similarities(item)) for _, item in naive.held}
    for item, row in rows.items():
        assert positive(own_scores(recommender.similar(item, 99))) == pytest.approx(row, abs=1e-5)
    for user in {user for user, _ in naive.held}:
        own = [pair for pair in naive.held if pair[0] == user][::-1][:6]
        weights, expected = {pair[1]: naive.value(pair) * 0.7**back for back, pair in enumerate(own)}, Counter()
        for item, row in rows.items():
            near = nearest(row, 3)
            if scoring == "sum":
                expected.update({other: weights.get(item, 0) * value for other, value in near.items()})
            elif near:
                expected[item] = sum(weights.get(other, 0) * value for other, value in near.items()) / sum(
                    near.values()
                )
        assert positive(own_scores(recommender.recommend(user, 99))) == pytest.approx(positive(expected), abs=1e-5)


@pytest.mark.xdist_group("user-knn")
@given(stories, kinds, measures)
def test_user_knn(story, kind, measure):
    recommender, naive = both_after(story, "user-knn", kind, measure, neighbours=2, history=5)
    for user in {user for user, _ in naive.held}:
        near, parts = nearest(positive(naive.similarities(user)), 2), defaultdict(dict)
        for other, value in near.items():
            for pair in [pair for pair in naive.held if pair[0] == other][-5:]:
                parts[pair[1]][str(other)] = value * naive.value(pair) / sum(near.values())
        found = own_scores(recommender.recommend(user, 99))
        if near:
            assert positive(found) == pytest.approx({item: sum(p.values()) for item, p in parts.items()}, abs=1e-5)
            assert positive(recommender.explain(user, min(parts)).neighbours) == pytest.approx(
                parts[min(parts)], abs=1e-5
            )


@pytest.mark.parametrize("name", BOTH)
@given(stories, st.sampled_from(["cosine", "pearson"]), measures)
def test_predictions(name, story, similarity, measure):
    recommender, naive = both_after(story, name, ("ratings", similarity), measure, neighbours=2)
    every = [rating for *_, rating in story if rating]
    for pair in itertools.product({user for user, _ in naive.held}, {item for _, item in naive.held if item < 4}):
        given_by = {
            other[naive.side]: naive.value(other)
            for other in naive.held
            if other[1 - naive.side] == pair[1 - naive.side]
        }
        row = pair[naive.side]
        near = nearest({o: v for o, v in naive.similarities(row).items() if o in given_by and abs(v) > 1e-6}, 2)
        if near:
            centre = naive.mean if naive.pearson else lambda _: 0
            weighted = sum(value * (given_by[other] - centre(other)) for other, value in near.items())
            expected = np.clip(centre(row) + weighted / sum(map(abs, near.values())), min(every), max(every))
            assert recommender.predict(*pair) == pytest.approx(expected, abs=1e-4)


@pytest.mark.xdist_group("item-knn")
def test_fading_through_many_rescalings():
    story = [("rate", *row) for row in np.random.default_rng(0).integers([0, 0, 1], [6, 8, 6], (9000, 3)).tolist()]
    measure = {"fading": 0.9, "window": 0, "reach": 1000, "shrinkage": 0}
    recommender, naive = both_after(story, "item-knn", ("ratings", "cosine"), measure)
    assert own_scores(recommender.similar(0)) == pytest.approx(naive.similarities(0))


@pytest.mark.parametrize("name", BOTH)
def test_full_rows_stay_bounded_and_empty_out_exactly(name, shop):
    recommender = Recommender(f"{name}:links=8,feedback=counts")
    recommender.learn_many(shop.events)
    table = recommender._engine.core.model.similarities.table
    assert table.sizes.max() == 8
    for user in recommender.users():
        recommender.delete_user(user)
    assert not (table.sizes.any() or table.sums.any() or table.counts.any() or table.opened.any())


@pytest.mark.parametrize("name", BOTH)
def test_a_list_is_explained_by_the_items_that_link_to_it(name):
    recommender = Recommender(name)
    recommender.learn_many({"user": ["ana", "ana", "bo", "bo", "cy"], "item": ["sofa", "lamp", "rug", "sofa", "bed"]})
    why = recommender.explain("bo", "lamp")
    assert why.because_of == pytest.approx({"sofa": why.score})
    assert list(why.neighbours) == ["ana"] * (name == "user-knn")


@pytest.mark.parametrize("name", BOTH)
def test_an_exact_table_that_cannot_fit_is_refused_before_the_work(name, monkeypatch):
    monkeypatch.setattr(knn, "memory", lambda: 20_000_000)
    stars = pl.DataFrame({"user": [0] * 2000 + list(range(2000)), "item": list(range(2000)) + [0] * 2000})
    recommender = Recommender(f"{name}:exact=true")
    with pytest.raises(InputError, match="exact table"):
        recommender.learn_many(stars)
    with pytest.raises(InputError, match="exact table"):
        driftrec.evaluate(stars, ["popular", f"{name}:exact=true"], progress=pytest.fail)
    assert recommender.info()["events"] == 0
    with pytest.raises(InputError, match="full"):
        for row in stars.iter_rows():
            recommender.learn_one(*row)
    assert recommender.recommend(history=[1])
    assert Recommender(f"{name}:exact=true,window=300").learn_many(stars) == 4000


@pytest.mark.parametrize(
    ("name", "what", "setting"),
    [
        grouped("item-knn", "item-knn", "items", "fading=0.999"),
        grouped("item-knn", "item-knn", "items", "window=2000"),
        grouped("user-knn", "user-knn", "users", "fading=0.999"),
        grouped("user-knn", "user-knn", "users", "window=2000"),
    ],
)
def test_fading_and_windows_recover_faster_from_a_sudden_change(name, what, setting):
    events, options = sudden_change(what, seed=1, after=4000)
    plain, forgetting, _ = driftrec.evaluate(events, [name, f"{name}:{setting}"], **options).models
    assert forgetting.recall > 1.1 * plain.recall


@pytest.mark.xdist_group("session-knn")
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 14), st.sampled_from([None, "a", "a", "b"])), max_size=120))
def test_session_knn(stream):
    recommender = Recommender("session-knn:neighbours=3,sample=4,history=3,lifetime=30,spread=1", repeats=True)
    sessions, current, histories, added = [], {}, defaultdict(list), []
    for user, item, code in stream:
        recommender.learn_one(user, item, session=code)
        histories[user].append(item)
        if user not in current or sessions[current[user]][0] != code:
            current[user] = len(sessions)
            sessions.append((code, []))
        if item not in sessions[current[user]][1]:
            sessions[current[user]][1].append(item)
            added.append((current[user], item))
    for user, history in histories.items():
        last, shared, anchors, expected = history[::-1][:3], Counter(), {}, Counter()
        for item in dict.fromkeys(last):
            for session in [s for s, other in added if other == item and s != current[user]][-4:]:
                shared[session] += math.exp(-last.index(item) / 2)
                anchors.setdefault(session, sessions[session][1].index(item))
        ages = {session: len(added) - 1 - at for at, (session, _) in enumerate(added)}
        similarities = {s: w * math.exp(-ages[s] / 30) / math.sqrt(len(sessions[s][1])) for s, w in shared.items()}
        for session, similarity in nearest(similarities, 3).items():
            for place, item in enumerate(sessions[session][1]):
                if (distance := abs(place - anchors[session])) <= 2:
                    expected[item] += similarity * math.exp(-distance)
        assert own_scores(recommender.recommend(user, 99)) == pytest.approx(expected)
        for item in list(expected)[:1]:
            assert sum(recommender.explain(user, item).neighbours.values()) == pytest.approx(expected[item])


@pytest.mark.xdist_group("session-knn")
def test_sessions_beyond_the_cache_give_the_same_lists(shop):
    small, large = Recommender("session-knn"), Recommender("session-knn")
    others = np.arange(CACHED_CELLS)
    large.learn_many({"user": others // 20, "item": (others % 1000).astype(str)})
    for each in (small, large):
        each.learn_many(shop.events)
    for user in small.users():
        own = [found for found in small.recommend(user) if found.source == "session-knn"]
        assert own and large.recommend(user, len(own)) == own
