"""Each protocol against one written with nothing but `learn_one` and `recommend`."""

import datetime
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from probes import catalogue_for, ids

from driftrec import InputError, Recommender, SettingError, evaluate, follow

markov = pytest.mark.xdist_group("markov")
PROTOCOLS = [
    {"protocol": "prequential"},
    {"protocol": "prequential", "delay": 40, "new_users": True, "shuffle_ties": True},
    {"protocol": "temporal", "warm_up": 0.4},
    {"protocol": "leave-one-out"},
    {"protocol": "leave-one-out", "hold_out": 2},
    {"protocol": "holdout", "folds": 2},
]
each_protocol = pytest.mark.parametrize("options", PROTOCOLS, ids=lambda options: "-".join(map(str, options.values())))


class Spy:
    """Writes down what it is told and asked."""

    def __init__(self, calls):
        self.learned, self.asked = [], []
        calls.append(self)

    def learn_one(self, user, item, time):
        self.learned.append((user, item, time))

    def recommend(self, user, n):
        self.asked.append((user, len(self.learned)))
        return []


def spied(events, **options):
    spies = []
    return evaluate(events, {"spy": lambda: Spy(spies)}, **options).ranks().filter(model="spy"), spies


@pytest.fixture(scope="module")
def events(shop):
    """Each has a time of its own."""
    return shop.events.select("user", "item", time=1_700_000_000 + 60 * pl.int_range(pl.len()))


@pytest.fixture(scope="module")
def noise():
    random, size = np.random.default_rng(0), 16_000
    columns = {"user": random.integers(4000, size=size), "item": random.integers(200, size=size)}
    return pl.DataFrame(columns | {"time": 1_700_000_000 + np.arange(size) // 50})


@each_protocol
def test_every_model_is_at_chance_on_noise(model, shop, noise, options):
    report = evaluate(noise, [model], items=catalogue_for(model, shop), **options)
    chance = 10 / 197
    assert report.models[0].recall == pytest.approx(chance, abs=4 * (chance / report.scored) ** 0.5)


@pytest.mark.parametrize("options", [PROTOCOLS[k] for k in (1, 2, 3, 5)], ids=lambda options: options["protocol"])
def test_kernels_answer_as_a_recommender_does(model, shop, options):
    events, items = shop.events[:1200], catalogue_for(model, shop)
    report = evaluate(events, {"kernels": model, "object": lambda: Recommender(model)}, items=items, **options)
    ranks = report.ranks()
    assert ranks.filter(model="kernels")["rank"].equals(ranks.filter(model="object")["rank"])
    assert report.scored + sum(report.unscored.values()) == report.events


@markov
@pytest.mark.parametrize(
    ("delay", "late"), [(7, 7), ("7", 7), ("10m", 9), (datetime.timedelta(seconds=61), 1), (10**9, 3000)]
)
def test_a_delay_holds_each_event_back(events, delay, late):
    ranks, (spy,) = spied(events, delay=delay)
    rows = [int(time - 1_700_000_000) // 60 for time in ranks["time"]]
    assert ranks["time"].equals(spied(events)[0]["time"])
    expected = [(events["user"][row], max(row - late, 0)) for row in rows]
    assert spy.asked == [ask for k, ask in enumerate(expected) if k == 0 or ask != expected[k - 1]]
    assert spy.learned == events.rows()


@markov
def test_temporal_learns_the_start_and_nothing_after(events):
    ranks, (spy,) = spied(events, protocol="temporal")
    assert spy.learned == events[:2400].rows()
    assert {learned for _, learned in spy.asked} == {2400}
    fresh = events.with_row_index().unique(["user", "item"], keep="first", maintain_order=True)
    expected = fresh.filter(pl.col("index") >= 2400, pl.col("user").is_in(events["user"][:2400].implode()))
    assert ranks.select("user", "item").equals(expected.select("user", "item"))


@markov
@pytest.mark.parametrize("hold_out", [1, 2])
def test_leave_one_out_withholds_each_users_last(events, hold_out):
    events = events.unique(["user", "item"], keep="first", maintain_order=True)
    histories = defaultdict(list)
    for row in events.rows():
        histories[row[0]].append(row)
    options = {"protocol": "leave-one-out", "hold_out": hold_out}
    ranks, (spy,) = spied(events, **options)
    order = list(dict.fromkeys(user for user, _, _ in spy.learned))
    assert spy.learned == [row for user in order for row in histories[user][: -hold_out if histories[user][1:] else 1]]
    assert order != list(histories)
    assert spied(events, **options)[1][0].learned == spy.learned != spied(events, **options, seed=1)[1][0].learned
    assert sorted(ranks.select("user", "item", "time").rows()) == sorted(h[-1] for h in histories.values() if h[1:])

    recommender, found = Recommender("markov"), evaluate(events, "markov", **options).ranks().filter(model="markov")
    for user, item, time in spy.learned:
        recommender.learn_one(user, item, time=time)
    for user, item, rank in found.select("user", "item", "rank").rows():
        listed = ids(recommender.recommend(history=[earlier for _, earlier, _ in histories[user][:-1]]))
        assert rank == (listed.index(item) + 1 if item in listed else None)


@markov
def test_what_follows_a_withheld_event_is_withheld_too():
    events = {"user": list("aabbb"), "item": list("xyxyy"), "event": ["view"] * 4 + ["dislike"]}
    events = pl.concat([pl.DataFrame(events), pl.DataFrame({"user": "c", "item": "y", "event": "view"})])
    assert evaluate(events, "popular", protocol="leave-one-out").best.recall == 1


@markov
def test_holdout_hides_each_pair_once_and_whole(events):
    ranks, spies = spied(events, protocol="holdout", folds=3)
    pairs = set(events.select("user", "item").rows())
    hidden = [pairs - {row[:2] for row in spy.learned} for spy in spies]
    assert sum(map(len, hidden)) == len(set.union(*hidden)) == len(pairs)
    for spy, own in zip(spies, hidden, strict=True):
        turns = {user: k for k, user in enumerate(dict.fromkeys(row[0] for row in spy.learned))}
        assert spy.learned == sorted(
            (row for row in events.rows() if row[:2] not in own), key=lambda row: turns[row[0]]
        )
        assert len(spy.asked) == len(set(spy.asked))
    for user in events["user"].unique():
        sizes = [sum(owner == user for owner, _ in own) for own in hidden]
        assert max(sizes) - min(sizes) <= 1
    assert len(ranks) == len(ranks.unique(["user", "item"])) > 0.95 * len(pairs)


@markov
def test_new_users_get_the_fallback():
    events = {"user": list("abcdd"), "item": list("xxyxy")}
    report = evaluate(events, "markov", n=1, warm_up=0, new_users=True)
    assert report.ranks().filter(model="markov")["rank"].to_list() == [None, 1, None, 1, 1]
    assert report.splits().filter(by="history", model="markov").select("group", "scored").rows() == [("0", 4), ("1", 1)]


@markov
def test_shuffling_ties_removes_an_order_that_only_the_file_has():
    random = np.random.default_rng(0)
    baskets = np.sort([random.choice(60, 12, replace=False) for _ in range(600)])
    events = pl.DataFrame({"user": np.repeat(np.arange(600), 12), "item": baskets.ravel()})
    events = events.with_columns(time=1_700_000_000 + pl.col("user"))
    plain, shuffled = (evaluate(events, "markov", shuffle_ties=flag) for flag in (False, True))
    assert plain.models[0].recall > 0.6 > 0.25 > shuffled.models[0].recall
    assert "--shuffle-ties" in str(plain)
    assert "--shuffle-ties" not in str(shuffled)


def timeless(report):
    printed = report.to_dict()
    for result in printed["models"]:
        assert result.pop("events_per_second") > 0
    return printed


@pytest.mark.xdist_group("mf")
@each_protocol
def test_the_results_are_the_same_on_any_number_of_cores_and_in_steps(shop, options):
    arguments, options = (shop.events, ["mf", "mf:factors=4", "trending"], [10, 3]), options | {"exposure": True}
    whole = timeless(evaluate(*arguments, jobs=1, **options))
    assert timeless(evaluate(*arguments, jobs=4, **options)) == whole
    steps = list(follow(*arguments, every=17, **options))
    assert timeless(steps[-1]) == whole
    middle = steps[len(steps) // 2]
    assert 0 < middle.scored < whole["scored"]
    assert middle.ranks().filter(model="trending").equals(steps[-1].ranks().filter(model="trending")[: middle.scored])
    assert middle.models[2].recall != steps[-1].models[2].recall


@markov
def test_following_does_no_work_ahead(events):
    spies = []
    first = next(follow(events, lambda: Spy(spies), every=100))
    assert first.scored == len(spies[0].asked) == 100


@markov
@each_protocol
def test_progress_adds_up(events, options):
    steps = []
    evaluate(events, ["markov", lambda: Spy([])], progress=steps.append, **options)
    assert sum(steps) == 3 * len(events)


@markov
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"protocol": "loo"}, SettingError, "leave-one-out"),
        ({"fold": 3}, SettingError, 'Did you mean "folds"'),
        ({"protocol": "holdout", "folds": 1}, SettingError, "from 2"),
        ({"protocol": "holdout", "repeats": True}, SettingError, "no repeats"),
        ({"protocol": "temporal", "delay": 5}, SettingError, "goes with the protocol prequential"),
        ({"delay": -1}, SettingError, "delay must"),
        ({"delay": "soon"}, SettingError, "delay must"),
        ({"delay": "1h"}, InputError, "needs a time column"),
        ({"shuffle_ties": True}, InputError, "no time column"),
        ({"n": []}, SettingError, "n must"),
        ({"jobs": 0}, SettingError, "jobs must"),
    ],
)
def test_options_that_mean_nothing_are_refused(events, options, error, message):
    for run in (evaluate, follow):
        with pytest.raises(error, match=message):
            run(events.drop("time"), "popular", **options)
