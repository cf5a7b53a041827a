"""The store against dicts and lists, under any mix of events, merges, deletions and reloads."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import ids, state

import driftrec
from driftrec import Recommender
from driftrec.store.clock import LEAP, Clock
from driftrec.store.vocabulary import Vocabulary

pytestmark = pytest.mark.xdist_group("popular")

users = st.sampled_from(["a", "b", "eight ch", "a much longer id than that"])
steps = st.one_of(
    st.tuples(st.just("learn"), users, st.lists(st.integers(0, 60), max_size=30)),
    st.tuples(st.just("merge"), users, users),
    st.tuples(st.sampled_from(["delete", "reload"]), users, st.none()),
)


@given(st.lists(steps, max_size=20), st.sampled_from([None, 25]))
def test_histories_and_exclusions(tmp_path_factory, script, exclude_for):
    recommender, histories, items, now = Recommender("popular", exclude_for=exclude_for), {}, set(), 0
    for action, user, other in script:
        if action == "learn":
            for item in other:
                now += 1
                recommender.learn_one(user, item, time=now)
                histories.setdefault(user, []).append((now, item))
                items.add(item)
        elif action == "merge":
            assert recommender.merge_users(user, other) == (user in histories)
            if user in histories:
                histories[other] = sorted(histories.pop(user) + histories.get(other, []))
        elif action == "delete":
            assert recommender.delete_user(user) == (histories.pop(user, None) is not None)
        else:
            path = tmp_path_factory.getbasetemp() / "store.driftrec"
            recommender.save(path)
            recommender = driftrec.load(path)
        assert sorted(recommender.users()) == sorted(histories)
        for name, events in histories.items():
            excluded = {item for time, item in events if exclude_for is None or now - time < exclude_for}
            assert recommender.history(name) == [item for _, item in events]
            assert set(ids(recommender.recommend(name, 99))) == items - excluded


def test_memory_is_reused_after_deletion():
    recommender, sizes = Recommender("popular"), []
    for generation in range(10, 20):
        names = [f"{generation}-{k}" for k in range(50)]
        recommender.learn_many({"user": names * 21, "item": [k // 50 for k in range(1050)]})
        store = recommender._engine.store
        spaces = store.users.rows, store.users.texts.words.space, store.histories.chunks.rows, store.seen.tables.space
        sizes.append([axis.size for axis in spaces])
        for name in names:
            recommender.delete_user(name)
    assert sizes[0] == sizes[-1]


def test_memory_levels_off_under_a_cap_on_users():
    recommender, sizes = Recommender("popular", max_users=300), []
    for generation in range(10, 16):
        recommender.learn_many(
            {"user": [f"{generation}-{k // 7}" for k in range(7000)], "item": [k % 50 for k in range(7000)]}
        )
        sizes.append(sum(map(len, state(recommender)[1].values())))
    assert sizes[0] == sizes[-1]


def test_a_vocabulary_acts_as_a_dict():
    vocabulary, slots, draws = Vocabulary(), {}, random.Random(0)
    for _ in range(20_000):
        number = draws.randrange(3000)
        text = str(number) * (1 + number % 5)
        assert vocabulary.find(text) == slots.get(text, -1)
        if text in slots and draws.random() < 0.5:
            vocabulary.remove(slots.pop(text))
        while text not in slots and draws.random() < 0.9:
            if (slot := vocabulary.intern(text)) >= 0:
                slots[text] = slot
            vocabulary.make_room()
    assert vocabulary.texts.get(list(slots.values())) == list(slots)


@pytest.mark.parametrize(
    ("times", "now"),
    [
        ([5, 9, 7], 9),
        ([5, 9 * LEAP], 9 * LEAP),
        ([5, 6, 9 * LEAP, 7], 7),
        ([5, 9 * LEAP, 9 * LEAP + 1, 7], 9 * LEAP + 1),
    ],
)
def test_the_clock_follows_the_newest_event_but_not_a_lone_leap(times, now):
    clock = Clock()
    for time in times:
        clock.observe(float(time))
    assert clock.now == now
