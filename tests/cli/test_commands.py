"""The commands, each in a process of its own."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys

import polars as pl
import pytest
from PIL import Image

import driftrec
from benchmarks.streams import context_effect

pytestmark = pytest.mark.xdist_group(driftrec.models.DEFAULT)
COMMAND = [sys.executable, "-m", "driftrec"]
HOSTILE = "=1+1 \x1b[31m<b>[bold]sofa"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shop):
    folder = tmp_path_factory.mktemp("commands")
    shop.events.write_csv(folder / "clicks.csv")
    titles = pl.when(pl.col("item") == "f1").then(pl.lit(HOSTILE)).otherwise("title")
    shop.items.with_columns(title=titles).write_csv(folder / "items.csv")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    def run(line, fails=False, **options):
        done = subprocess.run([*COMMAND, *line.split()], cwd=folder, capture_output=True, text=True, **options)
        assert (done.returncode != 0) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done

    run("train clicks.csv --items items.csv -o shop.driftrec")
    return run


def test_pack_writes_a_file_and_a_storefront(run, folder):
    printed = json.loads(run("pack clicks.csv --items items.csv -o shop.pack --site site --json").stdout)
    assert (folder / "shop.pack").read_bytes() == (folder / "site" / "shop.pack").read_bytes()
    assert (folder / "site" / "driftrec.js").exists()
    assert json.loads(run("inspect shop.pack --json").stdout) | {"file": "shop.pack"} == printed
    assert "category" in run("inspect shop.pack").stdout
    assert "is not a pack" in run("pack clicks.csv -o items.csv", fails=True).stderr
    assert 'no column "colour"' in run("pack --items items.csv --group colour -o shop.pack", fails=True).stderr


def test_a_storefront_from_a_catalogue_shows_its_pictures(run, folder):
    (folder / "range").mkdir()
    Image.new("RGB", (300, 200), "red").save(folder / "range" / "a.png")
    (folder / "range" / "items.csv").write_text("item,category,photo\na,x,a.png\nb,x,\nc,y,\n")
    assert "1 activity " in run("pack --items range/items.csv --pictures photo --site range/site").stdout
    ((item, picture),) = json.loads((folder / "range" / "site" / "pictures.json").read_text())
    assert (item, picture[:15]) == ("a", "data:image/webp")


def test_context_is_read_chosen_and_asked_for(run, folder):
    context_effect().write_csv(folder / "visits.csv")
    spec = "markov:context=coin+weather,context_use=davi-best"
    assert "used: weather." in run(f"evaluate visits.csv -m {spec}").stdout
    assert "Context in use: weather." in run(f"train visits.csv -m {spec} -o visits.driftrec").stderr
    run(f"train visits.csv -m {spec} --resume visits.driftrec --all-new -o visits.driftrec")
    (listed,) = json.loads(run("recommend visits.driftrec stranger --context weather=2 --explain --json").stdout)
    assert {int(row["item"]) // 120 for row in listed["items"]} == {2}
    assert 'Did you mean "weather"' in run("recommend visits.driftrec 7 --context wether=2", fails=True).stderr


def test_a_batch_model_is_fitted_to_the_whole_log_and_predicts(run, folder, shop):
    shop.events.with_columns(rating=1 + 4 * (pl.col("item") == "f1")).write_csv(folder / "stars.csv")
    assert "start=3000" in run("train stars.csv -m svd:feedback=ratings -o stars.driftrec").stdout
    model = driftrec.load(folder / "stars.driftrec")
    expected = [{"user": "u1", "item": item, "rating": model.predict("u1", item)} for item in ("f1", "f2")]
    assert json.loads(run("predict stars.driftrec u1 f1 f2 --json").stdout) == expected
    assert "predicts no ratings" in run("predict shop.driftrec u1 f1", fails=True).stderr


def test_figures_draws_five_and_names_its_stand_ins(run, folder):
    assert "are stand-ins" in run("figures -o drawn").stdout
    assert [path.read_bytes()[:4] for path in (folder / "drawn").iterdir()] == [b"\x89PNG"] * 5


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "evaluate" in done.stdout
    assert not {"numba", "polars", "numpy"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_evaluate_prints_what_python_returns(run, folder):
    done = run("evaluate - -m trending -n 5 --json --event-type view", input=(folder / "clicks.csv").read_text())
    printed = json.loads(done.stdout)
    expected = driftrec.evaluate(folder / "clicks.csv", ["trending"], 5, event_types=["view"]).to_dict()
    for result in printed["models"] + expected["models"]:
        assert result.pop("events_per_second") > 0
    assert printed == expected
    assert 'user = "user"' in done.stderr
    assert '"cart" (type not chosen)' in done.stderr


def test_evaluate_takes_a_protocol_and_writes_a_page(run, folder):
    line = (
        "evaluate clicks.csv -m trending -n 5,1 -n 20 --protocol holdout --folds 3 --exposure --splits --report r.html"
    )
    printed = run(line).stdout
    report = driftrec.evaluate(
        folder / "clicks.csv", "trending", [5, 1, 20], protocol="holdout", folds=3, exposure=True
    )
    for row in report.table().iter_rows(named=True):
        assert f"{row['recall']:.4f}" in printed
        assert f"{row['gini']:.4f}" in printed
    assert "events on the item so far" in printed
    assert f"driftrec {line}" in (folder / "r.html").read_text()


def test_common_ties_are_pointed_out(run, folder, shop):
    shop.events.with_columns(pl.col("time") // 86_400 * 86_400).write_csv(folder / "days.csv")
    assert "--shuffle-ties" in run("evaluate days.csv -m popular --json").stderr
    assert "--shuffle-ties" not in run("evaluate days.csv -m popular --shuffle-ties --delay 1h --new-users").stderr


def test_tune_resumes_and_ends_with_a_spec_to_paste(run, folder):
    line = "tune clicks.csv -m trending --search half_life=10:5000 --study search.db"
    spec = run(f"{line} --trials 3").stdout.splitlines()[-1]
    assert driftrec.models.parse_spec(spec).name == "trending"
    resumed = run(f"{line} --trials 5 --json")
    assert len(json.loads(resumed.stdout)["trials"]) == 5
    assert "Trial 1:" not in resumed.stderr


def test_lists_equal_the_librarys(run, folder):
    recommender = driftrec.load(folder / "shop.driftrec")
    for line, expected in [
        (
            "recommend shop.driftrec u1 -n 3 --offset 2 --category oak",
            recommender.recommend("u1", 3, offset=2, categories="oak"),
        ),
        ("recommend shop.driftrec --history f2 f3", recommender.recommend(history=["f2", "f3"])),
        ("similar shop.driftrec f2", recommender.similar("f2")),
    ]:
        (printed,) = json.loads(run(f"{line} --json").stdout)
        assert [(row["item"], row["score"], row["source"]) for row in printed["items"]] == expected
        assert printed["items"][0]["title"] == recommender.item(expected[0].item)["title"]


def test_explain(run, folder):
    recommender = driftrec.load(folder / "shop.driftrec")
    (printed,) = json.loads(run("recommend shop.driftrec u1 -n 1 --explain --json").stdout)
    (row,) = printed["items"]
    why = recommender.explain("u1", row["item"])
    assert {source["name"]: source["value"] for source in row["sources"]} == why.sources
    assert {cause["item"]: cause["value"] for cause in row["because_of"]} == why.because_of
    assert recommender.item("f2")["title"] in run("recommend shop.driftrec --history f2 --explain").stdout
    run("recommend shop.driftrec u1 --explain -o why.csv")
    assert "successors" in (folder / "why.csv").read_text()


def test_all_users_to_a_file(run, folder):
    recommender = driftrec.load(folder / "shop.driftrec")
    run("recommend shop.driftrec --all -o lists.parquet")
    assert (
        pl.read_parquet(folder / "lists.parquet").drop("title").equals(recommender.recommend_many(recommender.users()))
    )


def test_a_hostile_title_stays_text(run, folder):
    shown = run("recommend shop.driftrec nobody --include f1")
    assert "=1+1 \\x1b[31m<b>[bold]sofa" in shown.stdout
    assert 'no events of the user "nobody"' in shown.stderr
    run("recommend shop.driftrec nobody --include f1 -o lists.csv")
    (row,) = csv.DictReader((folder / "lists.csv").read_text().splitlines())
    assert row["title"] == "'" + HOSTILE


def test_resuming_with_an_overlapping_export(run, folder, shop):
    shop.events[:2000].write_csv(folder / "old.csv")
    shop.events[1000:].write_csv(folder / "new.csv")
    run("train old.csv -m trending -o resumed.driftrec")
    printed = json.loads(run("train new.csv -m trending --resume resumed.driftrec -o resumed.driftrec --json").stdout)
    assert (printed["learned"], printed["events"]) == (1000, 3000)


def test_inspect(run, folder):
    (folder / "tiny.csv").write_text("user,item,time\na,x,86400\na,y,86400\na,x,172800\n,x,5\nb,x,172800\n")
    facts = json.loads(run("inspect tiny.csv --json").stdout)
    assert [facts[key] for key in ("events", "users", "items", "repeat_share", "tied_share")] == [4, 2, 2, 0.25, 0.25]
    assert facts["skipped"] == {"no user": 1}
    assert "1970-01-02 00:00:00 UTC to 1970-01-03" in run("inspect tiny.csv").stdout
    assert "3,000" in run("inspect shop.driftrec").stdout


def test_models_lists_every_model(run):
    assert {model["name"] for model in json.loads(run("models --json").stdout)} == set(driftrec.models.MODELS)
    assert "factors=32" in run("models").stdout


def test_the_demo(run):
    printed = run("demo --events 20000").stdout
    assert "simulated" in printed
    assert printed.count("She looks at") == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate missing.csv", "No such file"),
        ("evaluate missing.csv -m isgd:factor=3", 'Did you mean "factors"'),
        ("evaluate missing.csv --protocol hold-out", 'Did you mean "holdout"'),
        ("evaluate missing.csv --folds 3", "goes with the protocol holdout"),
        ("evaluate missing.csv -n ten", "whole numbers"),
        ("evaluate clicks.csv --report items.csv", "is not a web page"),
        ("tune clicks.csv -m trending --study items.csv", "not a database"),
        ("tune clicks.csv --search factors", "KEY=LOW:HIGH"),
        ("train items.csv -o shop.driftrec", "looks like the user"),
        ("train clicks.csv -o items.csv", "is not a model file"),
        ("train clicks.csv -o nowhere/m.driftrec", "nowhere is not a folder"),
        ("train clicks.csv --min-rating 4 -o shop.driftrec", "--rating"),
        ("train clicks.csv --resume shop.driftrec --repeats -o shop.driftrec", "cannot change"),
        ("recommend clicks.csv u1", "not a driftrec model"),
        ("recommend shop.driftrec", "--all"),
        ("recommend shop.driftrec --all -o lists.xyz", ".parquet"),
    ],
)
def test_an_error_is_one_message_and_changes_no_file(run, folder, line, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = contents()
    done = run(line, fails=True)
    assert done.stdout == ""
    assert message in done.stderr.splitlines()[-1]
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "awaited"),
    [
        ("train long.parquet -o never.driftrec", b"Learning"),
        ("train long.parquet -o never.driftrec", b"Compiling"),
        ("evaluate long.parquet -m isgd:iterations=1000,factors=4000 --jobs 2 --report never.html", b"50%"),
    ],
)
def test_a_progress_bar_and_a_clean_interrupt(run, folder, tmp_path, line, awaited):
    driftrec.simulate_shop(400_000).events.write_parquet(tmp_path / "long.parquet")
    screen, terminal = pty.openpty()
    environment = (
        os.environ
        | {"TERM": "xterm"}
        | ({"XDG_CACHE_HOME": str(tmp_path / "cache")} if awaited == b"Compiling" else {})
    )
    line = [*COMMAND, *line.split()]
    with (
        subprocess.Popen(line, cwd=tmp_path, stderr=terminal, env=environment) as process,
        os.fdopen(screen, "rb", 0) as tty,
    ):
        os.close(terminal)
        shown = b""
        while awaited not in shown:
            shown += tty.read(4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted" not in shown:
            shown += tty.read(4096)
        assert process.wait() == 130
    assert b"Traceback" not in shown
    assert shown.count(b"\x1b[?25h") >= shown.count(b"\x1b[?25l")  # The cursor is back.
    assert not list(tmp_path.glob("*never*"))


IN_A_FINALISER = """
import signal, time
from driftrec.cli.interrupts import interruptible

class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

with interruptible():
    try:
        Doomed()
        time.sleep(30)
    finally:
        signal.raise_signal(signal.SIGINT)
        print("cleaned up")
"""


def test_an_interrupt_that_lands_in_a_finaliser_is_not_lost():
    done = subprocess.run([sys.executable, "-c", IN_A_FINALISER], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, "cleaned up\n")
    assert "Traceback" not in done.stderr
