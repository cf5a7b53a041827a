"""Live evaluation, experiments and the dashboard."""

import random
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from probes import needs_browser

import driftrec
from benchmarks.servers import ADMIN, APP, until
from benchmarks.streams import sudden_change
from driftrec.events.rules import Rules
from driftrec.serving.experiment import Experiment, Record
from driftrec.serving.requests import Event, Plan

pytestmark = pytest.mark.xdist_group("serving")
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=2</script>'
PLAN = {"name": "trial", "variants": {"main": 3, "trending": 1}}


def settled(server):
    return until(
        lambda: (models := server.stats()["models"]) and not any(m["entries_behind"] for m in models) and models
    )


def test_live_recall_is_prequential_recall_and_a_drift_raises_an_alarm(serve):
    events, _ = sudden_change("items", before=6000, after=2000)
    server = serve("--shadow", "trending", config="sample = 1")
    for part in events.iter_slices(500):
        server.post(part.to_dicts())
    server.call("PUT", "/v1/shadows", {"name": "late", "model": "markov:window=2"})
    report = driftrec.evaluate(events, ["markov", "trending", "markov:window=2"], warm_up=0)
    expected = [(report.scored, result.recall, len(result.alarms)) for result in report.models[:3]]
    assert expected[0][2] == 1
    for _ in range(2):
        assert [(model["scored"], model["recall"], model["alarm_count"]) for model in settled(server)] == expected
        server.stop()
        server.line = [part for part in server.line if part not in ("--shadow", "trending")]
        server.start()
    assert any("Drift: the recall of main fell" in line for line in server.lines)
    assert server.http.put("/v1/shadows", json={"name": "late", "model": "popular"}).status_code == 409
    assert server.call("DELETE", "/v1/shadows", name="late") == {"found": True}
    assert not list(server.folder.rglob("late*"))


def test_the_sample_is_a_fixed_tenth_of_the_users(serve):
    server = serve()
    for lap in range(4):
        server.post([{"user": user, "item": lap} for user in range(3000)])
        if lap == 1:
            sampled = server.stats()["models"][0]["scored"]
    assert 240 < sampled < 360
    assert server.stats()["models"][0]["scored"] == 3 * sampled


def test_an_experiment_assigns_stably_and_joins_lists_to_later_events(serve, clicks):
    server, users = serve("--shadow", "trending"), [f"u{k}" for k in range(1, 81)]
    server.post(clicks)
    assert (
        'Did you mean "trending"'
        in server.http.put("/v1/experiment", json=PLAN | {"variants": {"main": 1, "trendy": 1}}).json()["error"]
    )
    until(lambda: server.http.put("/v1/experiment", json=PLAN).status_code == 200)
    answers = {user: server.call("GET", "/v1/recommendations", user=user) for user in users}
    assert {(a["variant"], a["items"][0]["source"]) for a in answers.values()} == {
        ("main", "markov"),
        ("trending", "trending"),
    }
    server.call("GET", "/v1/recommendations", user="u1", preview=True)
    assert "variant" not in server.call("GET", "/v1/recommendations", history="f1")
    assert server.stats()["models"][0]["events"] == len(clicks)
    for user in users[:40]:
        first, second = (each["item"] for each in answers[user]["items"][:2])
        server.post([{"user": user, "item": first}, {"user": user, "item": second}])
        assert first not in [item for item, *_ in server.lists([user], preview=True)[user]]
    server.post(
        [{"user": user, "item": answers[user]["items"][0]["item"], "event": "impression"} for user in users[40:]]
    )
    server.post([{"user": user, "item": "never listed"} for user in users[40:]])
    assert server.stats()["models"][0]["events"] == len(clicks) + 120

    def counts():
        return [
            (each["name"], each["impressions"], each["clicks"]) for each in server.stats()["experiment"]["variants"]
        ]

    variants = [answers[user]["variant"] for user in users]
    assert counts() == (
        expected := [(name, variants.count(name), variants[:40].count(name)) for name in PLAN["variants"]]
    )
    assert server.http.delete("/v1/shadows", params={"name": "trending"}).status_code == 409
    server.stop()
    server.start()
    assert counts() == expected
    assert [server.call("GET", "/v1/recommendations", user=user, preview=True)["variant"] for user in users] == variants
    assert server.call("DELETE", "/v1/experiment") == {"found": True}
    assert "variant" not in server.call("GET", "/v1/recommendations", user="u1")
    assert counts() == expected


def test_click_through_intervals_hold_the_truth_though_users_differ():
    chance, held, false_calls, shares = random.Random(0), [], [], []
    for trial in range(200):
        experiment = Experiment(Record.of(Plan(name=f"t{trial}", variants={"a": 3.0, "b": 1.0})), Rules())
        for user in map(str, range(400)):
            keenness = chance.betavariate(0.5, 2)
            for _ in range(4):
                experiment.shown(user, ("x",))
                experiment.follow([Event(user=user, item="x")] if chance.random() < keenness else [])
        control, other = experiment.stats().variants
        held.append(control.interval[0] < 0.2 < control.interval[1])
        false_calls.append(not other.difference_interval[0] < 0 < other.difference_interval[1])
        shares.append(control.impressions / 1600)
    assert 0.91 < np.mean(held) < 0.99
    assert np.mean(false_calls) < 0.09
    assert np.mean(shares) == pytest.approx(0.75, abs=0.01)


def test_a_late_event_is_no_click():
    experiment = Experiment(Record.of(Plan(name="t", variants={"a": 1.0, "b": 1.0}, window=1e-9)), Rules())
    experiment.shown("ana", ("x",))
    experiment.follow([Event(user="ana", item="x")])
    assert sum(variant.clicks for variant in experiment.stats().variants) == 0


@needs_browser
def test_the_dashboard_and_the_docs_in_a_browser(serve, chromium, shop, clicks):
    server = serve(
        "--shadow",
        "trending",
        config="sample = 1\n[experiment]\nname = 'trial'\nvariants = {main = 1, trending = 1e-9}",
    )
    server.call("PUT", "/v1/items", [{"item": item, "title": HOSTILE} for item in shop.items["item"]])
    for start in range(0, len(clicks), 500):
        server.post(clicks[start : start + 500])
    with chromium.new_context(viewport={"width": 390, "height": 800}) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(f"{server.url}/dashboard")
        page.fill("#key", APP)
        page.keyboard.press("Enter")
        page.wait_for_selector("text=That is not the admin key.")
        assert page.locator("main").is_hidden()
        page.fill("#key", ADMIN)
        page.keyboard.press("Enter")
        page.wait_for_selector("#traffic polyline", state="attached")
        assert "3,000" in page.inner_text("#tiles")
        assert page.locator("#recall polyline").count() == 2
        assert page.locator("#trending bdi").all_inner_texts() == [HOSTILE] * 10
        assert "the control" in page.inner_text("#experiment")
        page.fill("#user", "u1")
        page.keyboard.press("Enter")
        page.wait_for_selector("#playground table")
        _, item, score, because, _ = page.locator("#playground tr").nth(1).locator("td").all_inner_texts()
        assert (item, because.split("; ")[0]) == (HOSTILE, HOSTILE)
        assert float(score) == pytest.approx(server.lists(["u1"], preview=True)["u1"][0][1], rel=0.01)
        assert server.stats()["experiment"]["variants"][0]["impressions"] == 0
        assert (page.title(), page.locator("img").count()) == ("driftrec", 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.click("text=API")
        assert "/v1/events" in page.inner_text("#post_events")
        assert "Makes a retry safe" in page.inner_text("#Event")
        page.go_back()
        page.wait_for_selector("#tiles b")
        server.stop()
        page.wait_for_selector("text=These figures are old.")
        page.click("#leave")
        assert page.evaluate("sessionStorage.length") == 0
    assert errors == []
    assert all(url.startswith(server.url) and ADMIN not in url for url in requests)


@needs_browser
def test_the_demo_fills_the_dashboard(chromium):
    line = [sys.executable, "-m", "driftrec", "demo", "--serve", "--port", "0", "--events", "20000"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process, chromium.new_context() as context:
        try:
            link = next(found[0] for line in process.stdout if (found := re.search(r"http\S+", line)))
            page = context.new_page()
            page.goto(link)
            page.wait_for_selector("#latency polyline", state="attached")
            assert "key" not in page.url
            assert "auto-or-trending, running" in page.inner_text("#experiment")
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait() == 0
