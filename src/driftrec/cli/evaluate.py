"""`driftrec evaluate`."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from driftrec.cli.options import Cluster, EventFiles, Items, Json, Learning, Reading, Seed, check_output, with_options
from driftrec.cli.terminal import bold, note, plain, print_json, print_table, working
from driftrec.errors import SettingError, quoted

if TYPE_CHECKING:
    from driftrec.evaluation.report import Report
    from driftrec.events.log import Events


@dataclass
class Testing(Learning):
    """What `evaluate` and `tune` share."""

    n: Annotated[
        list[str] | None,
        Option("-n", metavar="N", help="Items in a list: 10, or several, as 10,5,20. The first decides."),
    ] = None
    delay: Annotated[
        str | None, Option(metavar="LAG", help="Learn each event late: by so many events, or as 30s, 10m, 1d.")
    ] = None
    shuffle_ties: Annotated[bool, Option("--shuffle-ties", help="Shuffle the events that share a time.")] = False
    new_users: Annotated[bool, Option("--new-users", help="Also score users of whom nothing is known.")] = False
    items: Items = None
    seed: Seed = 0
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Models at once. By default, one a core.")] = None
    cluster: Cluster = None
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with tables and plots.")] = None
    json: Json = False

    def keywords(self, **more: Any) -> dict[str, Any]:
        """Those of the Python function, checked before a long file is read."""
        from driftrec.evaluation.options import Options

        lengths = [part.strip() for text in self.n or ["10"] for part in text.split(",")]
        for length in lengths:
            if not length.isdecimal() or len(length) > 100:
                raise SettingError(f"-n must be whole numbers, as in -n 10 or -n 10,5,20, not {quoted(length)}.")
        if self.report:
            check_output(self.report, "web page", ".html", lambda path: path.suffix == ".htm", "--report")
        options = {name: getattr(self, name) for name in ("delay", "shuffle_ties", "new_users", "seed")}
        options |= {"n": list(map(int, lengths))} | self.rules() | more
        Options.of(**options)
        return options | {"jobs": self.jobs, "cluster": self.cluster}

    def finish(self, report: "Report", events: list[str]) -> None:
        """Say what the reader of the figures should know, and write the page."""
        from driftrec.evaluation.wording import cautions
        from driftrec.events.rules import describe

        if {"rating", "event"} & report.plan.log.columns.keys():
            note(describe(report.counted))
        for caution in cautions(report):
            note(caution)
        if self.report:
            title = ", ".join("standard input" if name == "-" else Path(name).name for name in events[:3])
            title += f" and {len(events) - 3:,} more" if len(events) > 3 else ""
            with working("Drawing"):
                report.save_html(self.report, title=title, command=shlex.join(["driftrec", *sys.argv[1:]]))
            note(f"Wrote {self.report}.")


@with_options("reading", Reading)
@with_options("testing", Testing)
def evaluate(
    events: EventFiles,
    *,
    model: Annotated[
        list[str] | None, Option("-m", "--model", metavar="SPEC", help="Such as isgd:factors=32. May be repeated.")
    ] = None,
    protocol: Annotated[
        str, Option(metavar="NAME", help="prequential (test, then learn), temporal, leave-one-out or holdout.")
    ] = "prequential",
    warm_up: Annotated[
        float | None, Option(metavar="SHARE", help="The share of events that only teach: 0.2, or 0.8 for temporal.")
    ] = None,
    hold_out: Annotated[
        int | None, Option(metavar="N", help="Each user's last events that leave-one-out does not train on: 1.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Of holdout: 5.")] = None,
    exposure: Annotated[bool, Option("--exposure", help="Also measure coverage, novelty and inequality.")] = False,
    splits: Annotated[bool, Option("--splits", help="Also print recall by history and by item popularity.")] = False,
    testing: Testing,
    reading: Reading,
) -> None:
    """Compare models on a log: which is best, how sure that is, and what changed over time."""
    from driftrec.evaluation.contenders import dimensions_of, entries

    options = testing.keywords(protocol=protocol, warm_up=warm_up, hold_out=hold_out, folds=folds, exposure=exposure)
    log = reading.events(events, dimensions_of(entries(model or None)))
    report = run(log, model or None, items=reading.catalogue(testing.items), **options)
    if testing.json:
        print_json(report.to_dict())
    else:
        show(report, splits)
    testing.finish(report, events)


def run(log: "Events", models: list[str] | None, **options: Any) -> "Report":
    from driftrec.evaluation import contenders, running

    with working("Evaluating", len(log) * len(contenders.entries(models))) as progress:
        return running.evaluate(log, models, progress=progress, **options)


def show_tables(tables: list[list[list[str]]]) -> None:
    for rows in tables:
        print_table(rows, "<".ljust(len(rows[0]), ">"))
        print()


def show(report: "Report", splits: bool = False) -> None:
    from driftrec.evaluation import wording

    show_tables(wording.tables(report) + [wording.split_table(report, by) for by in wording.GROUPED_BY if splits])
    headline, *reasons = map(plain, wording.verdict(report))
    print(bold(headline), *reasons, "", *map(plain, wording.accounting(report)), sep="\n", flush=True)
