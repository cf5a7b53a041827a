import itertools

import numpy as np
import polars as pl
import pytest
from scipy import stats

import driftrec
from benchmarks.streams import sudden_change
from driftrec import DriftDetector, InputError, Recommender, SettingError, evaluate
from driftrec.evaluation.significance import Bootstrap, Comparison, compare, holm


@pytest.mark.parametrize("users", [60, 3000])
def test_intervals_hold_the_truth_as_often_as_they_say(users):
    """Users differ widely, so an interval over events would be far too narrow."""
    random, held = np.random.default_rng(0), []
    owners = np.repeat(np.arange(users), 20)
    bootstrap = Bootstrap(np.bincount(owners) > 0, seed=0)
    weights = bootstrap.sums([(owners, np.ones(len(owners)))])
    for _ in range(800):
        hits = random.random(len(owners)) < random.beta(1, 3, users)[owners]
        low, high = bootstrap.interval(bootstrap.sums([(owners, hits)]), weights)
        held.append(low < 0.25 < high)
    assert 0.92 < np.mean(held) < 0.975


def test_the_luck_of_items_is_not_taken_for_a_difference():
    random, calls = np.random.default_rng(0), {0: [], 0.08: []}
    for shift, _ in itertools.product(calls, range(100)):
        users, items = random.integers(500, size=8000), random.integers(100, size=8000)
        one, other = (random.random(8000) < random.uniform(0.1, 0.5, 100)[items] + more for more in (shift, 0))
        calls[shift].append(compare([(1.0 * one - other, np.ones(8000), [users, items])], [500, 100]).different)
    assert np.mean(calls[0]) <= 0.08
    assert np.mean(calls[0.08]) > 0.9


@pytest.mark.parametrize(("won", "lost"), [(4, 0), (12, 3), (40, 21)])
def test_a_small_run_is_no_bolder_than_an_exact_test(won, lost):
    gains = np.repeat([1.0, -1.0], [won, lost])
    found = compare([(gains, np.ones(len(gains)), [np.zeros(len(gains), int)])], [1])
    assert found.p_value == pytest.approx(stats.binomtest(won, won + lost).pvalue, rel=0.12)
    assert found.different == (found.low > 0)


def test_holm():
    adjusted = holm([Comparison(0, 0, 0, p, True) for p in (0.04, 0.001, 0.03, 0.6)])
    assert [test.p_value for test in adjusted] == pytest.approx([0.09, 0.004, 0.09, 0.6])
    assert [test.different for test in adjusted] == [False, True, False, False]


@pytest.mark.xdist_group("bpr")
def test_two_seeds_are_rarely_called_different_and_two_models_are():
    calls = []
    for stream in range(3):
        models = {str(seed): Recommender("bpr", seed=seed) for seed in range(5)}
        report = evaluate(driftrec.simulate_shop(12_000, seed=stream).events, models)
        calls += [report.compare(*pair).different for pair in itertools.combinations(models, 2)]
        assert report.models[-1].against_best.different
        assert "cannot tell it from" in report.verdict()
    assert np.mean(calls) <= 0.1


@pytest.fixture(scope="module")
def changed():
    events, _ = sudden_change("items", before=12_000, after=4000)
    return evaluate(events, ["markov", "trending"], repeats=True)


@pytest.mark.xdist_group("markov")
def test_a_planted_drift_is_found_and_nothing_else(changed):
    (alarm,) = changed.models[0].alarms
    assert 12_000 < alarm.event <= 12_700
    assert alarm.time == 1_700_000_000 + 600 * (alarm.event - 1)
    assert alarm.before > 2 * alarm.after
    assert "recall of markov fell once" in str(changed)


@pytest.mark.xdist_group("markov")
def test_running_figures_equal_a_recount(changed):
    hits = {name: part["rank"].is_not_null().to_numpy() for (name,), part in changed.ranks().group_by("model")}
    skipped = changed.events - changed.scored
    table = changed.over_time(500, against="trending")
    for event, name, recall, mcnemar in table.select("event", "model", "recall", "mcnemar").rows():
        own, other = (hits[each][max(event - skipped - 500, 0) : event - skipped] for each in (name, "trending"))
        won, lost = (own & ~other).sum(), (~own & other).sum()
        assert recall == pytest.approx(own.mean())
        assert mcnemar == pytest.approx(np.sign(won - lost) * (won - lost) ** 2 / (won + lost or 1))
    assert table.filter(pl.col("event").is_between(6000, 12_000), model="markov")["mcnemar"].min() > 6.635
    with pytest.raises(SettingError, match="window must"):
        changed.over_time(10**6)


@pytest.mark.parametrize("recall", [0.01, 0.3, 0.9])
def test_the_detector_is_quiet_on_a_steady_or_rising_stream(recall):
    random = np.random.default_rng(0)
    assert DriftDetector().alarms(random.random(300_000) < recall) == []
    assert DriftDetector().alarms(random.random(300_000) < np.linspace(0, recall, 300_000)) == []


def test_the_detector_takes_values_one_at_a_time():
    values, detector = np.random.default_rng(0).random(9000) < np.repeat([0.5, 0.3, 0.1], 3000), DriftDetector()
    places = [k for k, value in enumerate(values) if detector.update(value)]
    assert places == [place for place, _, _ in DriftDetector().alarms(values)]
    assert [place // 1000 for place in places] == [3, 6]
    with pytest.raises(InputError, match="from 0 to 1"):
        detector.update(float("nan"))
