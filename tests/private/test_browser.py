"""The browser client and the storefront, in real Chromium, against Python."""

import gzip

import numpy as np
import polars as pl
import pytest
from PIL import Image
from probes import ids, needs_browser

from benchmarks import browser
from driftrec import InputError
from driftrec.private import Activity, Pack, write_site

pytestmark = [pytest.mark.xdist_group("mixture"), needs_browser]

REPLAY = """async ([options, updates, draws]) => {
    const pack = await (await import("./driftrec.js")).loadPack("shop.pack");
    const visitor = pack.visitor({ ...options, storage: "none" });
    const random = () => { let k = 0; return () => draws[k++]; };
    return updates.map((items) => {
        visitor.observe(items);
        const lists = [
            visitor.recommend(10),
            visitor.recommend(999),
            visitor.recommend(4, { utility: (item, current) => item.length + (current ?? "").length }),
            visitor.recommend(4, { include: pack.items.slice(0, 9), exclude: pack.items[1] }),
            visitor.sample(4, random()),
            visitor.sequence(4, random()),
        ];
        return { state: visitor.export(), posterior: visitor.posterior, lists };
    });
}"""


@pytest.fixture
def site(chromium, tmp_path):
    """Opens a pack's storefront. Any error on the page fails the test."""
    errors = []
    with browser.served(tmp_path) as (url, asked), chromium.new_context() as context:

        def open_site(pack, images=None):
            write_site(pack, tmp_path, images)
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda message: errors.append(message.text))
            page.goto(url)
            page.wait_for_selector("#recommended .card")
            return page, asked

        yield open_site
    assert errors == []


def shown(page, list_id):
    return page.eval_on_selector_all(f"#{list_id} .card", "cards => cards.map(card => card.dataset.item)")


def weights(page):
    rows = "rows => rows.map(row => [row.querySelector('.name').textContent, row.querySelector('meter').value])"
    page.wait_for_selector("#weights li")
    return dict(page.eval_on_selector_all("#weights li", rows))


@pytest.mark.parametrize("options", [{}, {"tilt": None}, {"tilt": 0.5}, {"tilt": 1}, {"discount": 0.5, "recent": 1}])
@pytest.mark.parametrize("name", ["learned", "strict"])
def test_the_client_equals_python(site, request, name, options):
    pack, random = request.getfixturevalue(name), np.random.default_rng(0)
    options = options | ({"prior": dict(zip(pack.prior, [3, 1], strict=False))} if "tilt" in options else {})
    updates = [random.choice([*pack.items, "unknown"], random.integers(4)).tolist() for _ in range(25)]
    page, _ = site(pack)
    visitor, steps = (
        pack.visitor(**options),
        page.evaluate(REPLAY, [options, updates, np.random.default_rng(1).random(9).tolist()]),
    )
    for items, step in zip(updates, steps, strict=True):
        visitor.observe(items)
        lists = [
            visitor.recommend(10),
            visitor.recommend(999),
            visitor.recommend(4, utility=lambda item, current: len(item) + len(current or "")),
            visitor.recommend(4, include=pack.items[:9], exclude=pack.items[1]),
            visitor.sample(4, seed=1),
            visitor.sequence(4, seed=1),
        ]
        assert step["posterior"] == pytest.approx(visitor.posterior, abs=1e-10)
        assert pack.visitor(state=step["state"], **options).posterior == pytest.approx(visitor.posterior, abs=1e-10)
        assert step["state"] | {"log_weights": 0} == visitor.export() | {"log_weights": 0}
        for theirs, ours in zip(step["lists"], lists, strict=True):
            assert [found["item"] for found in theirs] == ids(ours)
            assert [found["score"] for found in theirs] == pytest.approx([found.score for found in ours], rel=1e-9)


def test_the_storefront_follows_clicks_across_pages_with_no_request(site, learned, tmp_path_factory):
    picture = tmp_path_factory.mktemp("images") / "sofa.png"
    Image.new("RGBA", (500, 300), "red").save(picture)
    (page, asked), visitor, requests = site(learned, dict.fromkeys(learned.items, (picture,))), learned.visitor(), []
    page.on("request", lambda request: requests.append(request.url))
    loaded = list(asked)
    for list_id in ("catalogue", "recommended", "worth", "path", "recommended"):
        visitor.observe(shown(page, list_id)[1])
        page.locator(f"#{list_id} .card").nth(1).click()
        assert shown(page, "recommended") == ids(visitor.recommend(10))
        assert shown(page, "worth") == ids(visitor.recommend(5, utility="price"))
        assert weights(page) == pytest.approx(visitor.posterior)
    assert ([url for url in requests if not url.startswith("data:")], asked) == ([], loaded)
    assert page.evaluate("document.querySelector('.card img').naturalWidth") == 160

    page.click("text=Your data")
    page.wait_for_selector("#state:not(:empty)")
    assert weights(page) == pytest.approx(visitor.posterior)
    page.go_back()
    page.wait_for_selector("#recommended .card")
    assert shown(page, "recommended") == ids(visitor.recommend(10))
    assert page.evaluate("[sessionStorage.length, localStorage.length, document.cookie]") == [1, 0, ""]
    page.click("#wipe")
    assert weights(page) == pytest.approx(learned.prior)
    assert page.evaluate("sessionStorage.length") == 0


def test_storage_is_shared_opted_into_and_may_be_broken(site, strict):
    page, _ = site(strict)
    results = page.evaluate("""async () => {
        const pack = await (await import("./driftrec.js")).loadPack("shop.pack");
        const [one, other] = [pack.visitor(), pack.visitor()];
        one.observe("a");
        other.observe("b");
        const shared = one.export().recent;
        pack.visitor({ storage: "local" }).observe("c");
        const lasts = ["{", "7", JSON.stringify({ pack: pack.id, log_weights: ["x"] })].map((junk) => {
            sessionStorage.setItem("driftrec", junk);
            const visitor = pack.visitor();
            visitor.observe("d");
            return visitor.export().last;
        });
        Storage.prototype.setItem = () => { throw new Error("full"); };
        one.observe("e");
        return [shared, JSON.parse(localStorage.driftrec).last, lasts, one.export().last];
    }""")
    assert results == [["b", "a"], "c", ["d", "d", "d"], "e"]


def test_hostile_text_stays_text(site):
    evil = '<img src=x onerror="document.title=1">'
    items = pl.DataFrame({"item": ["__proto__", evil], "title": [evil, "</script>"], "category": [evil, evil]})
    page, _ = site(Pack({evil: Activity.from_groups(items["item"], [1, 1])}, items=items))
    page.click("#catalogue .card")
    assert (page.inner_text("#viewing"), list(weights(page))) == (f"after {evil}", [evil])
    assert shown(page, "recommended") == [evil]


def test_a_malformed_pack_is_named(site, strict, tmp_path):
    page, _ = site(strict)
    whole = (tmp_path / "shop.pack").read_bytes()
    changes = [(b'"format":1', b'"format":2'), (b'"e"]', b'"a"]'), (b"0.floors.codes", b"0.floors.other")]
    files = [gzip.compress(gzip.decompress(whole).replace(*change)) for change in changes] + [b"<html>", whole[:-9]]
    read = """async (bytes) => (await import("./driftrec.js")).readPack(new Uint8Array(bytes)).catch(String)"""
    messages = [page.evaluate(read, list(data)) for data in files]
    assert "upgrade" in messages[0]
    assert all(message.startswith("PackError: This is not a pack") for message in messages[1:])


def test_another_site_is_not_written_over(strict, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="Choose a new folder"):
        write_site(strict, tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
