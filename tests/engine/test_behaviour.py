"""What users depend on, whichever model they choose. Every test runs on every model."""

import contextlib
import gc
import math
import threading
import weakref
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from probes import everything, ids, learn_singly, state

import driftrec
from driftrec import InputError, Recommender

DAY = 86_400
NOW = 1_800_000_000


def test_any_batching_gives_the_same_state(model, shop):
    singly = learn_singly(Recommender(model), shop.events)
    at_once, unevenly = Recommender(model), Recommender(model)
    at_once.learn_many(shop.events)
    for start, stop in [(0, 1), (1, 8), (8, 1500), (1500, 1501), (1501, None)]:
        unevenly.learn_many(shop.events[start:stop])
    assert state(singly) == state(at_once) == state(unevenly)
    assert everything(singly) == everything(at_once) == everything(unevenly)


@pytest.mark.parametrize("stop", [0, 1, 1700])
def test_a_resumed_run_equals_one_that_never_stopped(model, shop, tmp_path, stop):
    unbroken, first = Recommender(model, seed=5), Recommender(model, seed=5)
    unbroken.learn_many(shop.events)
    learn_singly(first, shop.events[:stop]).save(tmp_path / "m")
    resumed = driftrec.load(tmp_path / "m")
    assert everything(resumed) == everything(first)
    resumed.learn_many(shop.events[stop:])
    assert state(resumed) == state(unbroken)
    assert everything(resumed) == everything(unbroken)


def test_a_dropped_model_gives_its_memory_back_at_once(model, shop):
    """The collector does not see its arrays, and so may be slow to come for them."""
    used = Recommender(model)
    used.set_items(shop.items)
    used.learn_many(shop.events)
    everything(used)
    held = weakref.ref(used._store.histories)
    gc.disable()
    try:
        del used
        assert held() is None
    finally:
        gc.enable()


def test_an_empty_model_answers_with_empty_lists(model):
    empty = Recommender(model)
    assert empty.recommend("ana") == empty.recommend(history=["sofa"]) == empty.similar("sofa") == []
    assert empty.recommend_many(["ana"]).is_empty()


def test_a_new_item_can_be_recommended_at_once(trained):
    trained.learn_one("u1", "novelty")
    assert "novelty" in ids(trained.recommend("u2", 1000))


def test_strangers_get_the_labelled_fallback_and_nothing_is_stored(trained, shop):
    before = state(trained)
    for found in (trained.recommend("stranger"), trained.recommend(history=["unheard of"]), trained.similar("nope")):
        assert [source for _, _, source in found] == ["fallback"] * 10
        assert set(ids(found)) <= set(shop.items["item"])
    assert state(trained) == before


def test_known_users_and_histories_get_the_models_own_list(trained, model):
    for found in (trained.recommend("u1"), trained.recommend(history=["f1", "unheard of"])):
        assert found[0].source == model.name
    assert trained.recommend(history=["f1", "unheard of"]) == trained.recommend(history=["f1"])


def test_reads_change_no_later_result(model, shop):
    quiet, asked = Recommender(model), Recommender(model)
    quiet.learn_many(shop.events[:600])
    for row in shop.events[:600].iter_rows(named=True):
        asked.recommend(row["user"], exclude=["f1"])
        asked.recommend(history=[row["item"], "new"], include=["f2", "f3"])
        asked.similar(row["item"])
        asked.learn_one(**row)
    assert state(asked) == state(quiet)
    assert everything(asked) == everything(quiet)


def test_an_event_leaves_the_next_list_unless_repeats_are_on(trained, model, shop):
    for _ in range(5):
        best = trained.recommend("u1")[0].item
        trained.learn_one("u1", best)
        assert best not in ids(trained.recommend("u1", 1000))
    assert "f1" not in ids(trained.recommend(history=["f1"], n=1000))
    repeating = Recommender(model, repeats=True)
    repeating.learn_many(shop.events)
    assert set(repeating.history("u1")) <= set(ids(repeating.recommend("u1", 1000)))
    assert "f1" in ids(repeating.recommend(history=["f1"], n=1000))


def test_a_list_is_short_only_when_no_item_is_left(trained, shop):
    for user in ("u1", "u70", "stranger"):
        eligible = set(shop.items["item"]) - set(trained.history(user))
        for n in (0, 1, 10, len(eligible), 10**12):
            found = trained.recommend(user, n)
            assert len(found) == len(set(ids(found))) == min(n, len(eligible))
            assert set(ids(found)) <= eligible
            assert [score for _, score, _ in found] == sorted((score for _, score, _ in found), reverse=True)


def test_include_and_exclude(trained):
    seen, whole = trained.history("u1")[0], ids(trained.recommend("u1", 1000))
    assert ids(trained.recommend("u1", include=[seen, whole[30], whole[30]])) == [whole[30]]
    assert trained.recommend("u1", include=["unknown"]) == trained.recommend("u1", include=[]) == []
    assert ids(trained.recommend("u1", exclude=[*whole[:3], "unknown"])) == whole[3:13]
    assert ids(trained.recommend("u1", 3, include=whole[5::-1])) == whole[:3]
    assert ids(trained.recommend("u1")) == whole[:10]


def test_hidden_and_deleted_items_are_in_no_list(trained, tmp_path):
    hidden, deleted = ids(trained.recommend("stranger", 2))
    trained.set_items([{"item": hidden, "hidden": True}])
    assert trained.delete_item(deleted)
    trained.learn_one("u5", deleted)
    trained.save(tmp_path / "m")
    for recommender in (trained, driftrec.load(tmp_path / "m")):
        lists = [recommender.recommend(user, 1000) for user in ("u70", "stranger")]
        lists += [recommender.recommend(history=["f9"], n=1000), recommender.similar("f9", 1000)]
        lists += [recommender.recommend("stranger", include=[hidden, deleted])]
        listed = {item for found in lists for item in ids(found)} | set(
            recommender.recommend_many(["u70"], 999)["item"]
        )
        assert not listed & {hidden, deleted}
    assert trained.item(hidden)["title"]
    assert trained.item(deleted) is None
    trained.set_items([{"item": hidden, "hidden": False}, {"item": deleted}])
    assert ids(trained.recommend("stranger", 2)) == [hidden, deleted]


@pytest.mark.parametrize("asked", [{"user": "u3"}, {"user": "stranger"}, {"history": ["f4"]}])
def test_pages_make_up_one_long_list(trained, asked):
    pages = [trained.recommend(n=7, offset=offset, **asked) for offset in range(0, 200, 7)]
    assert [found for page in pages for found in page] == trained.recommend(n=1000, **asked)


def test_categories_are_any_of_or_all_of(trained, shop):
    categories = {item: set(names.split("|")) for item, names in shop.items.select("item", "category").rows()}
    wanted = {"office", "oak"}
    whole = set(ids(trained.recommend("u2", 1000)))
    any_of = set(ids(trained.recommend("u2", 1000, categories=wanted)))
    all_of = set(ids(trained.recommend("u2", 1000, categories=wanted, all_categories=True)))
    assert any_of == {item for item in whole if categories[item] & wanted}
    assert all_of == {item for item in whole if categories[item] >= wanted} != set()
    assert trained.recommend("u2", categories="attic") == []
    trained.set_items([{"item": min(whole), "category": "attic"}])
    assert ids(trained.recommend("u2", categories="attic")) == [min(whole)]


def test_a_categorys_share_can_be_capped(trained, shop):
    trained.set_items(shop.items.select("item", category=pl.col("category").str.split("|").list.first()))
    rooms = {item: trained.item(item)["category"][0] for item in shop.items["item"]}
    left, expected = ids(trained.recommend("u2", 1000)), []
    while left:
        cap = math.ceil(0.25 * (len(expected) + 1))
        fitting = [item for item in left if sum(rooms[other] == rooms[item] for other in expected) < cap]
        expected.append((fitting or left)[0])
        left.remove(expected[-1])
    pages = [trained.recommend("u2", 6, offset=offset, max_category_share=0.25) for offset in range(0, 160, 6)]
    assert [found.item for page in pages for found in page] == expected
    assert trained.recommend_many(["u2"], 12, max_category_share=0.25)["item"].to_list() == expected[:12]
    assert len(trained.recommend("u2", categories="office", max_category_share=0.25)) == 10


def test_an_explanation_gives_the_real_score_and_changes_nothing(trained):
    before = state(trained)
    for asked in ({"user": "u1"}, {"history": ["f1", "f2"]}):
        for found in trained.recommend(n=3, **asked):
            why = trained.explain(item=found.item, **asked)
            assert (why.item, why.source) == (found.item, found.source)
            assert why.score == pytest.approx(found.score)
            assert sum(why.sources.values()) == pytest.approx(found.score, abs=1e-4)
            assert set(why.because_of) <= set(asked.get("history") or trained.history("u1"))
    assert trained.explain("stranger", "f1").source == "fallback"
    with pytest.raises(InputError, match="does not know"):
        trained.explain("u1", "unheard of")
    assert state(trained) == before


def test_a_cap_on_users_keeps_the_most_recently_active(model, shop, tmp_path):
    singly, resumed = learn_singly(Recommender(model, max_users=20), shop.events), Recommender(model, max_users=20)
    resumed.learn_many(shop.events[:1000])
    resumed.save(tmp_path / "m")
    resumed = driftrec.load(tmp_path / "m")
    resumed.learn_many(shop.events[1000:])
    assert set(singly.users()) == set(shop.events["user"].reverse().unique(maintain_order=True)[:20])
    assert state(singly) == state(resumed)
    assert resumed.learn_many(shop.events[2000:], skip_learned=True) == 0
    first, second, *_ = resumed.users()
    resumed.merge_users(first, "renamed")
    resumed.delete_user(second)
    resumed.learn_many({"user": ["new", "newer"], "item": ["f1", "f1"]})
    assert len(resumed.users()) == 20
    assert {"renamed", "new", "newer"} <= set(resumed.users())


def test_exclusion_can_be_limited_by_type_and_age(model):
    recommender = Recommender(model, exclude_events=["purchase"], exclude_for=timedelta(days=7))
    recommender.learn_one("ana", "sofa", time=NOW, event="view")
    recommender.learn_one("ana", "milk", time=NOW, event="Purchase")
    recommender.learn_one("ana", "rug", time=NOW, event="dislike")
    assert ids(recommender.recommend("ana")) == ["sofa"]
    assert set(ids(recommender.recommend("ana", time=NOW + 8 * DAY))) == {"sofa", "milk"}
    recommender.learn_one("bo", "sofa", time=NOW + 8 * DAY)
    assert set(ids(recommender.recommend("ana"))) == {"sofa", "milk"}


def test_what_is_not_a_positive_teaches_nothing(model, shop):
    plain, noisy = Recommender(model, min_rating=4), Recommender(model, min_rating=4)
    for recommender in (plain, noisy):
        recommender.learn_many(shop.events)
    noisy.learn_one("u1", "f1", event="remove_from_cart")
    for item in ids(plain.recommend("u2", 2)):
        noisy.learn_one("u2", item, rating=1)
    assert noisy.info()["events"] == plain.info()["events"]
    assert noisy.recommend("u1") == plain.recommend("u1")
    assert noisy.recommend("u2", 1000)[0].item == plain.recommend("u2")[2].item


@pytest.mark.parametrize(
    "bad",
    [{"rating": math.nan}, {"rating": math.inf}, {"user": None}, {"user": ""}, {"item": ""}, {"item": None},
     {"time": math.nan}, {"time": "soon"}, {"user": "x" * 1025}, {"item": 1.5}],
)  # fmt: skip
def test_a_refused_event_or_batch_changes_nothing(trained, bad):
    before = state(trained)
    good = {"user": "newcomer", "item": 7, "rating": 3.0, "time": NOW, "event": "first of its type"}
    with pytest.raises(InputError):
        trained.learn_one(**good | bad)
    with pytest.raises(InputError):
        trained.learn_many([good, good | bad])
    assert state(trained) == before


def test_scores_stay_finite_under_abuse(model, shop):
    extremes = {"learning_rate": 1e12, "factors": 200, "start": 450, "refit_every": 100_000}
    recommender = Recommender(driftrec.models.parse_spec(model.name, **extremes))
    recommender.learn_many(shop.events[:500])
    recommender.learn_many({"user": ["u1"] * 100_000, "item": ["f1"] * 100_000})
    lists = recommender.recommend_many(recommender.users(), 1000)
    assert lists["user"].n_unique() == len(recommender.users())
    assert lists["score"].is_finite().all()
    assert all(math.isfinite(score) for _, score, _ in recommender.similar("f1") + recommender.recommend(history="f1"))


@pytest.mark.parametrize("shift", [-900 * DAY, 3000 * DAY])
def test_one_wrong_date_does_not_disturb_the_rest(trained, shop, shift):
    last = shop.events["time"].max()
    before = ids(trained.recommend("stranger", 20))
    trained.learn_one("odd", before[0], time=last + shift)
    trained.learn_one("odd", before[0], time=last + 1)
    assert len(set(ids(trained.recommend("stranger", 20))) & set(before)) >= 18
    assert trained.info()["last_time"] == last + 1


def test_ids_are_kept_exactly(model, tmp_path):
    odd = ["007", "7", "7.0", "é", "e\u0301", "a/b", " a", "\0", "a\0", "名前", "9" * 40, "x" * 1024]
    recommender = Recommender(model)
    for item in odd:
        recommender.learn_one(item, item)
    recommender.save(tmp_path / "m")
    for each in (recommender, driftrec.load(tmp_path / "m")):
        assert each.users() == odd
        assert sorted(ids(each.recommend("nobody", 99))) == sorted(odd)
        assert each.history(7) == ["7"]


def test_bulk_lists_equal_single_ones(trained):
    users = [*trained.users(), "stranger"] * 3
    options = {"offset": 2, "exclude": ["f1"], "categories": ["oak", "office"]}
    for asked in ({}, options):
        expected = [
            (user, rank, *found)
            for user in users
            for rank, found in enumerate(trained.recommend(user, 30, **asked), asked.get("offset", 0) + 1)
        ]
        assert trained.recommend_many(users, 30, **asked).rows() == expected


def test_merging_gives_one_history_and_counts_nothing_twice(trained):
    guest_items = ids(trained.recommend("u1", 3))
    for item in guest_items:
        trained.learn_one("guest", item)
    history, fallback, events = trained.history("u1"), trained.recommend("stranger"), trained.info()["events"]
    assert trained.merge_users("guest", "u1")
    assert trained.history("u1") == history + guest_items
    assert not set(guest_items) & set(ids(trained.recommend("u1", 1000)))
    assert "guest" not in trained.users()
    assert (trained.recommend("stranger"), trained.info()["events"]) == (fallback, events)
    assert not trained.merge_users("guest", "u1")


def test_merging_into_a_new_id_is_a_rename(trained):
    before = trained.recommend("u1")
    trained.merge_users("u1", "u1")
    trained.merge_users("u1", "ana")
    assert trained.recommend("ana") == before


def test_a_deleted_user_is_gone_from_memory_and_files(trained, tmp_path):
    for item in ("f1", "f2", "f3", "f4", "f5"):
        trained.learn_one("ana@example.org", item, rating=4.25)
    core = trained._engine.core
    slot = core.store.users.find("ana@example.org")
    assert trained.delete_user("ana@example.org")
    assert not trained.delete_user("ana@example.org")
    for _, part in core.walk():
        for name, declared in part.columns.items():
            assert b"ana@exam" not in getattr(part, name).tobytes()
            if declared.axis is core.store.users.rows and name != "spare":
                assert not getattr(part, name)[slot].any(), name
    assert not core.store.histories.ratings.any()
    trained.save(tmp_path / "m")
    assert b"ana@exam" not in (tmp_path / "m").read_bytes()
    assert trained.recommend("ana@example.org") == trained.recommend("stranger")
    trained.learn_one("heir to the slot", "f9")
    assert trained.history("heir to the slot") == ["f9"]
    assert "f1" in ids(trained.recommend("heir to the slot", 1000))


def test_a_vast_history(model):
    recommender = Recommender(model)
    recommender.learn_many(pl.DataFrame({"user": "bot", "item": np.arange(60_000) % 30_000}))
    recommender.learn_one("ana", 30_000)
    assert ids(recommender.recommend("bot")) == [30_000]
    assert len(recommender.recommend("ana")) == 10


def test_writers_readers_and_saves_share_a_model(model, tmp_path):
    recommender, errors, written = Recommender(model), [], threading.Event()

    def write(name):
        for k in range(1500):
            recommender.learn_one(f"{name}{k % 700}", f"{name}{k}")
            if k % 300 == 0:
                recommender.learn_many({"user": [f"batch{j % 99}" for j in range(2000)], "item": [str(k)] * 2000})
                recommender.delete_user(f"{name}{k % 700}")

    def read():
        while not written.wait(0.0005):
            found = ids(recommender.recommend("a1"))
            assert len(found) == len(set(found))
            recommender.recommend_many([f"b{k}" for k in range(130)], 3)

    def save():
        while not written.wait(0.01):
            recommender.save(tmp_path / "m")
            assert driftrec.load(tmp_path / "m").info()["events"] <= recommender.info()["events"]

    def start(work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        return thread

    with contextlib.ExitStack() as ending:
        for thread in (start(read), start(save)):
            ending.callback(thread.join)
        ending.callback(written.set)
        for thread in [start(write, name) for name in "ab"]:
            thread.join()
    assert errors == []
    assert recommender.info()["events"] == 2 * (1500 + 5 * 2000)
