"""The plots, and the page in real Chromium."""

import io

import polars as pl
import pytest
from probes import needs_browser

import driftrec
from benchmarks.streams import sudden_change
from driftrec import InputError, Recommender, SettingError, evaluate

pytestmark = pytest.mark.xdist_group("markov")
HOSTILE = '</svg></pre><img src=x onerror="document.title=1"><script>document.title=2</script>{{ 7*7 }} $\\no$ 名前'


@pytest.fixture(scope="module")
def report():
    events, _ = sudden_change("items", before=6000, after=2000)
    items = events.select(pl.col("item").unique(), title=pl.lit(HOSTILE[:85]))
    return evaluate(
        events, {"markov": "markov", HOSTILE: "trending"}, [10, 5], items=items, repeats=True, exposure=True
    )


def test_plots_show_the_reports_figures(report):
    lines = report.plot("over-time").axes[0].lines
    assert list(lines[0].get_ydata()) == report.over_time().filter(model="markov")["recall"].to_list()
    assert list(lines[1].get_xdata()) == [alarm.event for alarm in report.models[0].alarms] != []
    assert [bar.get_width() for bar in report.plot().axes[0].patches] == sorted(r.recall for r in report.models)
    points = [line.get_xydata()[0].tolist() for line in report.plot("speed").axes[0].lines[1::2]]
    assert points == [[result.events_per_second, result.recall] for result in report.models]
    with pytest.raises(SettingError, match='Did you mean "splits"'):
        report.plot("split")


def test_a_sample_is_the_list_that_a_recommender_gave(shop):
    events = shop.events.select("user", "item", time=1_700_000_000 + pl.int_range(pl.len()))
    report = evaluate(events, "markov")
    samples = report.samples()
    assert len(samples) == 3
    for sample, row in zip(samples, report.plan.asked[report.plan.samples].tolist(), strict=True):
        recommender, (user, item, _) = Recommender("markov"), events.row(row)
        recommender.learn_many(events[:row])
        assert (sample["history"], sample["chose"]) == (recommender.history(user)[-5:], [item])
        assert sample["lists"]["markov"] == [found.item for found in recommender.recommend(user)]


@needs_browser
@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_works_offline_and_keeps_text_as_text(report, chromium, tmp_path, width):
    report.save_html(tmp_path / "report.html", title=HOSTILE, command=HOSTILE)
    with chromium.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page, requests, complaints = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", complaints.append)
        page.goto((tmp_path / "report.html").as_uri())
        assert (requests, complaints) == ([page.url], [])
        assert page.title() == f"{HOSTILE} · driftrec"
        assert page.locator("script, img, [onerror]").count() == 0
        assert page.locator("h1").inner_text() == "markov is the best of these 3 models."
        order = page.eval_on_selector_all("header, section", "parts => parts.map(part => part.id)")
        assert order == ["verdict", "results", "over-time", "speed", "splits", "samples", "reproduce"]
        assert f"{report.best.recall:.4f}" in page.locator("tr.best").inner_text()
        assert page.locator("#results tbody th").nth(2).inner_text() == HOSTILE
        assert page.locator("#samples li bdi").first.inner_text() == HOSTILE[:85]
        assert page.locator("#reproduce pre").inner_text() == HOSTILE
        assert "drift alarm" in page.locator("#over-time svg").first.text_content()
        assert [svg.bounding_box()["height"] > 100 for svg in page.locator("figure > svg").all()] == [True] * 5
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("protocol", ["prequential", "temporal", "leave-one-out", "holdout"])
def test_the_smallest_log_has_a_page_whose_call_runs(protocol, tmp_path):
    events = {"user": list("abaab"), "item": list("xyzwv")}
    report = evaluate(events, "popular", protocol=protocol, seed=-3)
    report.save_html(tmp_path / "report.html")
    report.plot("splits").savefig(io.BytesIO())
    page = (tmp_path / "report.html").read_text()
    assert "No model listed any" in page
    assert "too few for the intervals" in page
    call = page.split("<pre>")[1].split("</pre>")[0].replace("&#39;", "'")
    assert eval(call, {"driftrec": driftrec, "events": events}).to_dict()["options"] == report.to_dict()["options"]
    with pytest.raises(InputError, match="Cannot write"):
        report.save_html(tmp_path / "absent" / "report.html")


@pytest.mark.xdist_group("svd")
def test_models_are_compared_by_the_specs_that_were_written(shop):
    written = ["svd:factors=8", "svd:factors=32, feedback=counts"]
    report = driftrec.evaluate(shop.events, written)
    assert not set(written) & {result.model for result in report.models}
    assert report.compare(*written).difference == pytest.approx(report.models[0].recall - report.models[1].recall)
