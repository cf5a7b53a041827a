"""Packs from logs and catalogues: what they learn, what they leave out, and their files."""

import gzip
import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from probes import ids

import driftrec
from driftrec import InputError, PackError, Recommender, SettingError
from driftrec.private import Pack, build_pack, contents

pytestmark = pytest.mark.xdist_group("mixture")


@pytest.fixture(scope="module")
def log():
    return driftrec.simulate_shop(30_000, users=3000, items=900, seed=2).events.select("user", "item")


def unpacked(pack, folder):
    pack.save(folder / "p")
    return gzip.decompress((folder / "p").read_bytes())


def with_visits(log, visits):
    """The log with more users in the middle of it."""
    more = pl.DataFrame(
        [(f"added{k}", item) for k, items in enumerate(visits) for item in items], log.schema, orient="row"
    )
    return pl.concat([log[:9000], more, log[9000:]])


def after(pack, item):
    visitor = pack.visitor()
    visitor.observe(item)
    return visitor


def test_user_ids_leave_no_trace(log, tmp_path):
    renamed = log.with_columns(pl.col("user").str.reverse() + "@example.org")
    assert unpacked(build_pack(log), tmp_path) == unpacked(build_pack(renamed), tmp_path)


def test_an_item_needs_five_users(log, tmp_path):
    assert b"crutch" not in unpacked(build_pack(with_visits(log, [["f1", "crutch"] * 200] * 4)), tmp_path)
    assert "crutch" in build_pack(with_visits(log, [["f1", "crutch"]] * 5)).items
    listed = build_pack(with_visits(log, [["f1", "crutch"] * 200] * 4), {"item": ["crutch", "unsold"]})
    for item in ("f1", "f2"):
        predictive = after(listed, item).predictive()
        assert predictive["crutch"] == predictive["unsold"] > 0


@pytest.mark.parametrize(("users", "shown"), [(1, False), (4, False), (5, True)])
def test_a_pair_needs_five_users_even_when_both_items_have_them(log, users, shown):
    alone = [[item] for item in ("crutch", "cot") for _ in range(5)]
    pack = build_pack(with_visits(log, alone + [["f1", "f31", *["crutch", "cot"] * 50, "f61"]] * users))
    assert ("cot" in ids(after(pack, "crutch").recommend(48))) == shown


def test_the_fit_finds_tastes_that_the_last_item_does_not_show():
    """Shoppers keep to one of four aisles, and pass through shared items in between."""
    draws, rows = np.random.default_rng(0), []
    for user in range(1500):
        for k in range(12):
            rows.append((user, f"shared{draws.integers(30)}" if k % 2 else f"aisle{user % 4}-{draws.integers(40)}"))
    pack = build_pack(pl.DataFrame(rows, ["user", "item"], orient="row"))
    for aisle in range(4):
        visitor = pack.visitor()
        for item in ("shared0", f"aisle{aisle}-0", "shared1", f"aisle{aisle}-1", "shared2"):
            visitor.observe(item)
        assert {item.split("-")[0] for item in ids(visitor.recommend(10))} == {f"aisle{aisle}"}


def test_the_fit_weighs_given_activities_by_their_worth():
    shop = driftrec.simulate_shop(6000, users=2000, items=2500)
    columns = {"style": pl.col("category").str.split("|").list.last(), "noise": pl.col("item").hash() % 30}
    shelf = pl.col("title").str.replace(r"^\w+ ", "")
    prior = build_pack(shop.events, shop.items.with_columns(shelf=shelf, **columns), groups=["shelf", "noise"]).prior
    assert prior["shelf"] > 10 * prior["noise"]


def test_the_model_gives_the_lists_of_the_pack(log):
    log = log.sort("user", maintain_order=True)
    recommender = Recommender(f"mixture:start={len(log)}")
    recommender.learn_many(log)
    history, visitor = ["f1", "f2", "f32", "f33"], build_pack(log).visitor()
    for item in history:
        visitor.observe(item)
    assert len(set(ids(recommender.recommend(history=history))) & set(ids(visitor.recommend()))) >= 8
    before = recommender.recommend(history=history)
    recommender.learn_many(log.reverse())
    assert recommender.recommend(history=history) == before


def test_only_positives_and_shown_items_and_chosen_columns_go_in(shop):
    items = shop.items.with_columns(hidden=pl.col("item") == "f1", cost=1.5, supplier=pl.lit("Acme"))
    removed = pl.DataFrame({"user": range(9), "item": "gone", "event": "remove_from_cart"}).cast({"user": str})
    pack = build_pack(pl.concat([shop.events, removed], how="diagonal").drop("time"), items, keep="Supplier")
    assert set(pack.items) == set(shop.items["item"]) - {"f1"}
    assert set(pack.columns) == {"title", "category", "price", "Supplier"}


def test_prices_as_people_type_them(tmp_path):
    prices = ["$1,299.50", "12,5 €", " 7", "", "1.299,00"]
    rows = [f"{k};x;{price};00{k}" for k, price in enumerate(prices)]
    (tmp_path / "items.csv").write_text("\n".join(["SKU;Genres;Price;Code", *rows]))
    pack = build_pack(items=tmp_path / "items.csv", groups="genres", keep="code")
    assert pack.columns["price"] == [1299.5, 12.5, 7, None, 1299]
    assert pack.columns["code"][0] == "000"
    assert ids(pack.visitor().recommend(utility="price")) == ["0", "4", "1", "2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to make"),
        ({"items": {"item": [1]}}, "nothing to make"),
        ({"items": {"item": [1], "room": ["a"]}, "groups": "rom"}, 'Did you mean "room"'),
        ({"items": {"item": [1], "category": ["a"]}, "keep": "size"}, 'no column "size"'),
        ({"items": {"item": [1], "photo": ["none.jpg"]}, "images": "photo"}, "no image file"),
        ({"events": {"user": [1, 1], "item": [1, 2]}}, "No item of the log has 5 users"),
        ({"events": {"user": [1], "item": [1]}, "groups": "room"}, "from a catalogue"),
        ({"events": {"user": [1], "item": [1]}, "sequences": "cart"}, 'type "cart"'),
        ({"model": "isgd"}, "holds a mixture"),
    ],
)
def test_what_cannot_be_built_is_named(options, message):
    with pytest.raises((InputError, SettingError), match=message):
        build_pack(**options)


@pytest.mark.parametrize(
    "rows", [[(user, "a") for user in range(5)], [(user, item) for user in range(6) for item in "ab"]]
)
def test_the_smallest_logs(rows):
    pack = build_pack(pl.DataFrame(rows, ["user", "item"], orient="row"))
    assert ids(after(pack, "a").recommend()) == list(pack.items[1:])


def test_a_file_holds_the_pack_exactly(learned, strict, tmp_path):
    for pack in (learned, strict):
        pack.save(tmp_path / "p")
        loaded = Pack.load(tmp_path / "p")
        assert (loaded.info(), loaded.columns, loaded.visitor().export()) == (
            pack.info(),
            pack.columns,
            pack.visitor().export(),
        )
        assert (loaded.visitor().transition_matrix() == pack.visitor().transition_matrix()).all()


def test_a_pack_of_format_1_opens():
    pack = Pack.load(Path(__file__).parents[1] / "stored" / "format-1.pack")
    assert ids(after(pack, "f1").recommend(3)) == ["f2", "f3", "f25"]


def test_damaged_and_foreign_files_are_refused(strict, tmp_path, monkeypatch):
    path = tmp_path / "p"
    packed, whole = unpacked(strict, tmp_path), path.read_bytes()
    foreign = safetensors.numpy.save({"weights": np.ones(3)})
    for data in (b"", b"{}", packed, whole[:-9], whole[:60] + b"?" + whole[61:], *map(gzip.compress, (b"{}", foreign))):
        path.write_bytes(data)
        with pytest.raises(PackError, match="not a pack, or is damaged"):
            Pack.load(path)
    with pytest.raises(PackError, match="No such"):
        Pack.load(tmp_path / "absent")
    path.write_bytes(gzip.compress(packed.replace(b'"format":1', b'"format":2')))
    with pytest.raises(PackError, match="upgrade"):
        Pack.load(path)
    monkeypatch.setattr(contents, "LARGEST", 99)
    with pytest.raises(PackError, match="unpacks to over"):
        Pack.load(path)


def test_a_forged_pack_is_refused_or_harmless(learned, tmp_path):
    arrays, draws, refused = safetensors.numpy.load(unpacked(learned, tmp_path)), random.Random(0), 0
    header = json.loads(arrays["header"].tobytes())
    for name in [*header, *arrays] * 4:
        value = draws.choice([0, -1, 200, 1e29, np.nan])
        if name in header:
            text = json.dumps(header | {name: draws.choice([value, [], {}, [header[name]]])})
            changed = {"header": np.frombuffer(text.encode(), np.uint8)}
        else:
            changed = {name: arrays[name][: draws.choice([None, None, -1])].copy()}
            with np.errstate(invalid="ignore"):
                changed[name][draws.randrange(len(arrays[name])) :][:1] = np.array(value).astype(arrays[name].dtype)
        (tmp_path / "p").write_bytes(gzip.compress(safetensors.numpy.save(arrays | changed), 1))
        try:
            visitor = Pack.load(tmp_path / "p").visitor()
        except PackError:
            refused += 1
            continue
        visitor.observe(learned.items)
        assert np.isfinite([*visitor.posterior.values(), *(found.score for found in visitor.recommend(999))]).all()
    assert refused > 60
