import datetime
from collections import Counter

import numpy as np
import polars as pl
import pytest
from probes import everything, grouped, ids, learn_singly, own_scores, state

import driftrec
from benchmarks.streams import context_effect
from driftrec import InputError, Recommender, SettingError, evaluate

MONDAY = datetime.datetime(2026, 1, 5, 13, 30, tzinfo=datetime.UTC).timestamp()
USES = [
    grouped("auto", "auto:context=weather+device+coin"),
    grouped("markov", "markov:context=weather+coin+device,context_use=davi-forward,choose_after=2500"),
    grouped("davi", "item-knn:context=weather+device,exact=true"),
    grouped("pre-filter", "markov:context=weather,context_use=pre-filter"),
    grouped("post-filter", "markov:context=weather+device,context_use=post-filter"),
]


@pytest.fixture(scope="module")
def visits():
    return context_effect(12_000, seed=1)


def only(events, spec):
    return events.select("user", "item", *driftrec.models.parse_spec(spec).dimensions)


@pytest.mark.parametrize("spec", USES)
def test_one_stream_gives_one_model_and_evaluation_equals_a_plain_loop(spec, visits, tmp_path):
    events = only(visits, spec)[:4000].with_columns(pl.when(pl.col("user") % 7 > 0).then("weather"))
    singly, resumed, hits = Recommender(spec), Recommender(spec), []
    for k, row in enumerate(events.iter_rows(named=True)):
        user, item = row.pop("user"), row.pop("item")
        if k >= 800 and singly.history(user) and item not in singly.history(user):
            hits.append(item in ids(singly.recommend(user, context=row)))
        singly.learn_one(user, item, context=row)
    assert evaluate(events, [driftrec.models.parse_spec(spec)]).models[0].recall == pytest.approx(np.mean(hits))
    resumed.learn_many(events[:1700])
    resumed.save(tmp_path / "m")
    resumed = driftrec.load(tmp_path / "m")
    resumed.learn_many(events[1700:])
    assert state(resumed) == state(singly)


@pytest.mark.parametrize("spec", USES)
def test_context_helps_and_its_items_are_never_seen(spec, visits):
    with_it, plain, _ = evaluate(visits, [spec, spec.partition(":")[0]]).models
    assert with_it.recall > 1.15 * plain.recall
    recommender, context = Recommender(spec), {"weather": 2, "device": "1", "unheard of": 1.5}
    recommender.learn_many(visits)
    before, real = state(recommender), set(visits["item"])
    whole = recommender.recommend(7, 10**6, context=context)
    assert sorted(ids(whole)) == sorted(real - set(recommender.history(7)))
    assert set(ids(recommender.similar(0, 10**6))) == real - {0}
    assert recommender.info()["items"] == len(real)
    assert whole[:10] != recommender.recommend(7) == recommender.recommend(7, context={"weather": "hail", "coin": None})
    assert [x for at in range(0, 300, 60) for x in recommender.recommend(7, 60, offset=at, context=context)] == whole[
        :300
    ]
    assert recommender.recommend_many([7], context=context)["item"].to_list() == ids(whole[:10])
    why = recommender.explain(7, whole[0].item, context=context)
    assert sum(why.sources.values()) == pytest.approx(why.score, abs=1e-4) == pytest.approx(whole[0].score, abs=1e-4)
    assert state(recommender) == before


@pytest.mark.parametrize("name", [grouped("markov"), grouped("davi", "item-knn")])
@pytest.mark.parametrize("seed", range(3))
def test_davi_finds_the_right_dimensions_and_ignores_a_random_one(name, seed):
    uses = ["coin+device+weather,context_use=davi-best", "coin+device+weather,context_use=davi-forward"]
    specs = [f"{name}:context={use}" for use in [*uses, "coin,context_use=davi-best"]]
    best, forward, none, plain, _ = evaluate(context_effect(seed=seed), [*specs, name], warm_up=0.5).models
    assert (best.context, forward.context, none.context) == (["weather"], ["device", "weather"], [])
    assert forward.recall > best.recall > none.recall == plain.recall


@pytest.mark.xdist_group("davi")
def test_davi_equals_the_plain_model_with_the_values_as_items(visits):
    paper = "item-knn:exact=true,history=0,decay=1,neighbours=9999"
    davi, plain = (
        learn_singly(Recommender(f"{paper},context=weather"), visits[:900, ["user", "item", "weather"]]),
        Recommender(paper),
    )
    for user, item, weather in visits[:900, ["user", "item", "weather"]].rows():
        plain.learn_many({"user": [user] * 2, "item": [-1 - weather, item]})
    expected = own_scores(plain.recommend(history=[5, -3], n=999, exclude=range(-8, 0)))
    assert own_scores(davi.recommend(history=[5], n=999, context={"weather": 2})) == pytest.approx(expected)


@pytest.mark.xdist_group("pre-filter")
def test_a_pre_filter_learns_from_the_matching_events_alone(visits):
    filtered, matching = Recommender("markov:context=weather,context_use=pre-filter"), Recommender("markov")
    filtered.learn_many(visits)
    matching.learn_many(visits.filter(weather=2))
    expected = own_scores(matching.recommend(history=[240], n=999))
    found = filtered.recommend(history=[240], n=len(expected), context={"weather": 2})
    assert own_scores(found) == pytest.approx(expected)


@pytest.mark.xdist_group("post-filter")
@pytest.mark.parametrize("use", ["post-filter", "post-drop"])
def test_a_post_filter_reweights_or_drops_by_lift(visits, use):
    recommender = Recommender(f"markov:context=weather,context_use={use}")
    recommender.learn_many(visits)
    overall, within = Counter(visits["item"]), Counter(visits.filter(weather=2)["item"])
    share, expected = within.total() / overall.total(), {}
    for rank, item in enumerate(own_scores(recommender.recommend(history=[0, 240, 360], n=100)), 1):
        lift = (within[item] / share + 10) / (overall[item] + 10)
        expected[item] = lift / rank if use == "post-filter" else 1 / (rank + 100 * (lift < 0.5))
    found = recommender.recommend(history=[0, 240, 360], n=len(expected), context={"weather": 2})
    assert own_scores(found) == pytest.approx(expected)


@pytest.mark.xdist_group("markov")
def test_the_hour_and_weekday_come_from_the_time_unless_given():
    recommender = Recommender("markov:context=hour+weekday")
    for user, (item, hours) in enumerate([("lunch", 0), ("night", 34), ("later", 60)]):
        recommender.learn_one(user, item, time=MONDAY + 3600 * hours)

    def own(**options):
        return set(own_scores(recommender.recommend("stranger", **options)))

    assert own() == {"later"}
    assert own(time=MONDAY + 7 * 86_400) == {"lunch"}
    assert own(context={"hour": 23, "weekday": "monday"}) == {"night", "lunch"}
    assert own(context={"hour": 2, "weekday": "tuesday"}) == {"night"}


@pytest.mark.xdist_group("markov")
def test_an_items_attribute_comes_from_the_earlier_item_and_leaks_nothing():
    random = np.random.default_rng(0)
    noise = pl.DataFrame({"user": random.integers(2000, size=20_000), "item": random.integers(500, size=20_000)})
    items = pl.DataFrame({"item": np.arange(500), "Genres": (np.arange(500) % 50).astype(str)})
    spec = "markov:context=item.genres"
    assert evaluate(noise, [spec], items=items).models[0].recall == pytest.approx(10 / 495, abs=0.005)
    recommender = Recommender(spec)
    recommender.set_items(items)
    recommender.learn_many({"user": ["ana", "ana", "bo"], "item": [1, 2, 51]})
    assert list(own_scores(recommender.recommend("bo"))) == list(own_scores(recommender.recommend(history=[51]))) == [2]


@pytest.mark.xdist_group("markov")
def test_values_are_the_same_from_files_tables_and_dicts(tmp_path):
    rows = [("ana", "sofa", 3, True), ("bo", "lamp", None, False), ("ana", "rug", 4, None)]
    (tmp_path / "log.csv").write_text("user,item,Shop Floor,member\nana,sofa,3.0,true\nbo,lamp,,false\nana,rug,4.0,\n")
    table = pl.DataFrame(rows, ["user", "item", "shop_floor", "member"], orient="row")
    nested = [{"user": user, "item": item, "context": {"shop_floor": a, "member": b}} for user, item, a, b in rows]
    expected = learn_singly(Recommender("markov:context=shop_floor+member"), table)
    for source in (tmp_path / "log.csv", table, table.to_pandas(), nested):
        recommender = Recommender(expected.model)
        recommender.learn_many(source)
        assert state(recommender) == state(expected)


@pytest.mark.xdist_group("markov")
def test_a_column_of_mixed_types_has_the_values_of_learn_one():
    floors = [3.0, "attic", True, None]
    singly, at_once = Recommender("markov:context=floor"), Recommender("markov:context=floor")
    for item, floor in enumerate(floors):
        singly.learn_one("ana", item, context={"floor": floor})
    at_once.learn_many({"user": ["ana"] * 4, "item": range(4), "floor": floors})
    assert state(at_once) == state(singly)
    at_once.set_items([{"item": 0, "note": True}, {"item": 1, "note": "new"}])
    assert at_once.item(0)["note"] == "True"


@pytest.mark.xdist_group("markov")
def test_the_contexts_kept_for_a_choice_go_with_their_user_or_with_the_choice(visits):
    recommender = Recommender("markov:context=weather,context_use=davi-best,choose_after=3")
    histories = recommender._store.histories
    recommender.learn_one("ana", 1, context={"weather": 1})
    assert histories.contexts.any()
    recommender.delete_user("ana")
    assert not histories.contexts.any()
    recommender.learn_many(visits[:50])
    assert not histories.contexts.any()
    assert everything(recommender)


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("markov:context=wether", InputError, 'Did you mean "weather"'),
        ("markov:context=hour", InputError, "comes from the time"),
        ("markov:context=item.colour", InputError, "--items"),
        ("markov:context=item", SettingError, "cannot be a dimension"),
        ("markov:context=coin+coin", SettingError, "once"),
        ("markov:context_use=post-filter", SettingError, "needs dimensions"),
        ("markov:context=coin,context_use=best", SettingError, 'Did you mean "davi-best"'),
        ("markov:context=coin+device,context_use=pre-filter", SettingError, "one dimension"),
        ("trending:context=coin", SettingError, "none of a user's items.*one of: pre-filter"),
        ("mixture:context=coin", SettingError, "a pack holds no context"),
        ("mf:feedback=ratings,context=coin", SettingError, "has no rating"),
    ],
)
def test_context_that_cannot_work_is_refused_before_the_work(visits, spec, error, message):
    with pytest.raises(error, match=message):
        evaluate(visits, ["popular", spec], progress=pytest.fail)


def test_events_that_were_read_without_a_column_say_so(visits):
    with pytest.raises(InputError, match=r"read_events context=\['coin'\]"):
        Recommender("markov:context=coin").learn_many(driftrec.read_events(visits))
