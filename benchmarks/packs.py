"""Packs: their recall for new visitors, what they give away, their size and their speed."""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import driftrec
from benchmarks import browser
from benchmarks.accuracy import table
from benchmarks.speed import best_times
from driftrec.private import build_pack, write_site

MIN_USERS, RECENT = 5, 50


def _split(log):
    log = log.with_columns(pl.col("user", "item").cast(str))
    return log[: int(0.8 * len(log))], log[int(0.8 * len(log)) :]


def _recall(later, new_visitor):
    """Every user of the later events is a new visitor. Their first event and their repeats are not scored."""
    hits = []
    for items in later.group_by("user").agg("item")["item"].to_list():
        visitor, had = new_visitor(), set()
        for item in items:
            if had and item not in had:
                hits.append(item in [found[0] for found in visitor.recommend(10)])
            visitor.observe(item)
            had.add(item)
    return np.mean(hits)


class _RulesVisitor:
    def __init__(self, rows, popular):
        self.rows, self.popular, self.recent = rows, popular, []

    def observe(self, item):
        if item in self.rows:
            self.recent = [item, *(other for other in self.recent if other != item)][:RECENT]

    def recommend(self, n):
        row = self.rows[self.recent[0]][: n + RECENT] if self.recent else []
        return [(item,) for item in dict.fromkeys(row + self.popular) if item not in self.recent][:n]


def _pairs(log, window, backward):
    """Sequence rules, each user counting once for a pair."""
    steps = log.filter(pl.col("user").n_unique().over("item") >= MIN_USERS).sort("user", maintain_order=True)
    distances = [distance for distance in range(-window, window + 1) if distance]
    pairs = pl.concat(
        steps.select("user", "item", other=pl.col("item").shift(-d), weight=(1 if d > 0 else backward) / abs(d)).filter(
            steps["user"] == steps["user"].shift(-d), pl.col("item") != pl.col("other")
        )
        for d in distances
    )
    by_user = pairs.group_by("user", "item", "other").agg(pl.col("weight").max())
    return (
        by_user.group_by("item", "other")
        .agg(pl.col("weight").sum(), users=pl.len())
        .filter(pl.col("users") >= MIN_USERS)
    )


def _rules(log, window, backward):
    """They keep every pair that passes the floor, so no limit on size holds them back."""
    earlier, later = _split(log)
    counts = earlier.group_by("item").agg(pl.col("user").n_unique()).filter(pl.col("user") >= MIN_USERS)
    popular = counts.sort("user", "item", descending=True)["item"].to_list()
    rows = {item: [] for item in popular}
    for item, other, *_ in _pairs(earlier, window, backward).sort("weight", "other", descending=True).rows():
        rows[item].append(other)
    return _recall(later, lambda: _RulesVisitor(rows, popular[: 10 + RECENT]))


def _pack(log, model="mixture"):
    earlier, later = _split(log)
    return _recall(later, build_pack(earlier, model=model).visitor)


def _auto(log):
    earlier, later = _split(log)
    strangers = pl.concat([earlier, later.with_columns(user="new " + pl.col("user"))])
    return driftrec.evaluate(strangers, "auto", warm_up=0.8).models[0].recall


def _exposure(log, own):
    """How often a move that too few users made is in the list after its first item."""
    earlier, _ = _split(log)
    group = pl.col("user").rank("dense") % 10
    used = earlier.filter(group != 0)
    pack, moves = build_pack(used), earlier.filter(group == int(own)).sort("user", maintain_order=True)
    moves = moves.select("item", other=pl.col("item").shift(-1).over("user")).filter(pl.col("item") != pl.col("other"))
    rare = moves.filter(pl.all_horizontal(pl.all().is_in(pack.items))).join(
        _pairs(used, 20, 1), ["item", "other"], "anti"
    )
    hits = []
    for item, other in rare.rows():
        visitor = pack.visitor()
        visitor.observe(item)
        hits.append(other in [found.item for found in visitor.recommend(10)])
    return np.mean(hits)


def accuracy(logs):
    rows = {
        "Rules over popularity": lambda log: max(_rules(log, *setting) for setting in ((10, 0), (10, 0.5), (20, 1))),
        "The default pack": _pack,
        "... with one activity": functools.partial(_pack, model="mixture:tastes=1"),
        "... with no floor": functools.partial(_pack, model="mixture:min_users=1"),
        "`auto`, which goes on learning": _auto,
    }
    table("New visitors", logs, rows, 4)
    rows = {
        "made by users of the pack's log": functools.partial(_exposure, own=True),
        "made by other users": functools.partial(_exposure, own=False),
    }
    table("Rare moves in the top 10", logs, rows)


IN_BROWSER = """async (items) => {
    const { loadPack } = await import("./driftrec.js");
    let began = performance.now();
    const visitor = (await loadPack("shop.pack")).visitor();
    const loading = performance.now() - began;
    began = performance.now();
    for (const item of items) visitor.observe(item), visitor.recommend(10);
    return [loading, (performance.now() - began) / items.length];
}"""


def _dense(pack, items):
    """The same work on dense rows. Only those of the items viewed are made, as all would take 26 GB."""
    numbers, viewed = {item: k for k, item in enumerate(pack.items)}, list(dict.fromkeys(items))
    chains = np.stack([pack.visitor(prior={name: 1}).transition_matrix(viewed) for name in pack.prior], axis=1)
    steps = [(viewed.index(item), numbers[item]) for item in items]

    def work():
        weights, last, recent = np.array(list(pack.prior.values())), None, []
        for row, item in steps:
            if last is not None and item != recent[-1]:
                weights = weights**0.9 * chains[last, :, item]
                weights /= weights.sum()
            last, recent = row, [*recent[1 - RECENT :], item]
            scores = weights @ chains[row]
            scores[recent] = -1
            best = np.argpartition(scores, -10)[-10:]
            [(pack.items[k], scores[k]) for k in best[np.argsort(-scores[best])]]

    return work


def speed(found):
    shop = driftrec.simulate_shop(1_000_000, items=10_000, seed=1)
    sources = {"a simulated shop, with its catalogue": (shop.events, shop.items)}
    if "amazon-beauty" in found:
        sources["amazon-beauty"] = driftrec.read_events(found["amazon-beauty"]).table, None
    print("| Pack | Items | MB | Building | Python | Dense NumPy | Ratio | Browser | Loading there |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name, (events, items) in sources.items():
        build_pack(events[:20_000])  # compiles
        began = time.perf_counter()
        pack = build_pack(events, items)
        building = time.perf_counter() - began
        views = events.sort("user", maintain_order=True)["item"].cast(str)
        views = views.filter(views.is_in(pack.items))[:300].to_list()

        def ours(pack=pack, views=views):
            visitor = pack.visitor()
            for item in views:
                visitor.observe(item)
                visitor.recommend(10)

        ours()
        python, dense = (1e6 * took / len(views) for took in best_times({1: ours, 2: _dense(pack, views)}).values())
        with (
            tempfile.TemporaryDirectory() as folder,
            browser.served(folder) as (url, _),
            browser.chromium() as chromium,
        ):
            write_site(pack, folder)
            size, page = Path(folder, "shop.pack").stat().st_size / 1e6, chromium.new_page()
            page.goto(f"{url}/pictures.json")
            loading, each = page.evaluate(IN_BROWSER, views)
        print(
            f"| {name} | {len(pack.items):,} | {size:.2f} | {building:.1f} s | {python:.1f} µs | {dense:.0f} µs "
            f"| {dense / python:.1f}x | {each:.2f} ms | {loading:.0f} ms |"
        )
