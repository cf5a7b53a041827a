"""The streams of `shapes` again, through commands, HTTP and a browser."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import polars as pl

import driftrec
from benchmarks import browser, shapes
from benchmarks.servers import Server
from benchmarks.shapes import seconds

IN_BROWSER = """async () => {
    const { loadPack } = await import("./driftrec.js");
    const found = {}, began = performance.now(), pack = await loadPack("shop.pack"), visitor = pack.visitor();
    found["`loadPack`"] = performance.now() - began;
    const items = pack.items.slice(0, 40), calls = {
        "`observe`": (item) => visitor.observe(item),
        "`recommend`": () => visitor.recommend(10),
        "... among five items": () => visitor.recommend(10, { include: pack.items.slice(-5) }),
        "... by a utility": () => visitor.recommend(10, { utility: "price" }),
        "`sample`": () => visitor.sample(10),
        "`sequence`": () => visitor.sequence(5),
        "a click in the storefront": () => document.querySelector("#recommended .card").click(),
    };
    for (const [name, call] of Object.entries(calls)) {
        const start = performance.now();
        items.forEach(call);
        found[name] = (performance.now() - start) / items.length;
    }
    return found;
}"""


def _commands(folder, lines):
    def run(line):
        subprocess.run([sys.executable, "-m", "driftrec", *line.split()], cwd=folder, check=True, capture_output=True)

    return {f"`{name}`": seconds(run, line) for name, line in lines.items()}


def _requests(server, pairs, listed):
    def ask(path, **query):
        return server.call("GET", f"/v1/{path}", **query)

    batch = [{"user": user, "item": item} for user, item in pairs] * 100
    calls = {
        "a list": lambda user, item: ask("recommendations", user=user, details=True),
        "... for a history": lambda user, item: ask("recommendations", history=item),
        "... among five items": lambda user, item: ask("recommendations", user=user, include=listed),
        "... in a category of ten": lambda user, item: ask("recommendations", user=user, categories="7"),
        "similar items": lambda user, item: ask("similar", item=item),
        "an explanation": lambda user, item: ask("explanation", user=user, item=item),
        "one event": lambda user, item: server.post([{"user": user, "item": item}]),
        "100 events": lambda user, item: server.post(batch[:100]),
        "an item put": lambda user, item: server.call("PUT", "/v1/items", [{"item": item, "title": "New"}]),
        "the dashboard's data": lambda user, item: ask("overview"),
        "a merge": lambda user, item: server.call("POST", "/v1/users/merge", {"source": user, "target": f"{user}!"}),
        "an erasure": lambda user, item: server.call("DELETE", "/v1/users", user=f"{user}!"),
    }
    return {f"HTTP: {call}": median(seconds(work, *pair) for pair in pairs) for call, work in calls.items()}


def _storefront(folder, chromium):
    with browser.served(folder) as (url, _), chromium.new_page() as page:
        opening = seconds(lambda: (page.goto(url), page.wait_for_selector("#recommended .card")))
        found = {"the storefront opens": opening} | {call: ms / 1e3 for call, ms in page.evaluate(IN_BROWSER).items()}
    return {f"Browser: {call}": took for call, took in found.items()}


def timings(name, table, folder, chromium):
    """Seconds. What does not depend on the model is timed with the default one alone."""
    pairs, catalogue = table.sample(9, seed=1).rows(), shapes.catalogue(table)
    table.with_columns(time=1_700_000_000 + pl.int_range(pl.len())).write_csv(folder / "log.csv")
    catalogue.with_columns(price=pl.int_range(pl.len()) % 90).write_csv(folder / "items.csv")
    (user, item), default = pairs[0], name == driftrec.models.DEFAULT
    lines = {
        "train": f"train log.csv --items items.csv -m {name} -o m.driftrec",
        "recommend --explain": f"recommend m.driftrec {user} --explain",
    }
    if default:
        lines |= {
            "train --resume": "train log.csv --resume m.driftrec -o m.driftrec",
            "similar": f"similar m.driftrec {item}",
            "recommend --all": "recommend m.driftrec --all -o lists.csv",
            "inspect": "inspect log.csv",
            "evaluate --report": f"evaluate log.csv -m {name} --new-users --report report.html",
            "pack --site": "pack log.csv --items items.csv --site site",
        }
    found, server = _commands(folder, lines), Server(folder / "data", "--from", folder / "m.driftrec")
    found["`serve --from` a model"] = seconds(server.start)
    try:
        found |= _requests(server, pairs, catalogue["item"][:5].to_list())
    finally:
        found["stopping the server"] = seconds(server.stop)
    if default:
        server = Server(folder / "logged", "--from", folder / "log.csv")
        found["`serve --from` a log"] = seconds(server.start)
        server.stop()
        lines = {"export": "export -o all.jsonl", "backup": "backup -o backup.tar", "rebuild": "rebuild"}
        lines = {call: f"{line} --data logged" for call, line in lines.items()}
        found |= _commands(folder, lines | {"restore": "restore backup.tar --data restored"})
        found |= _storefront(folder / "site", chromium)
    return found


def measured(names=driftrec.models.MODELS):
    tables = shapes.shapes()
    with browser.chromium() as chromium:
        for name in names:
            own = tables if name == driftrec.models.DEFAULT else {shape: tables[shape] for shape in ("small", "usual")}
            for shape, table in [(None, tables["usual"][:12_000]), *own.items()]:  # The first only compiles.
                with tempfile.TemporaryDirectory() as folder:
                    found = timings(name, table, Path(folder), chromium)
                yield from ((name, shape, call, took * 1e3) for call, took in found.items() if shape)


def run():
    shapes.show(measured(), "ms")
