"""`driftrec tune`."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from driftrec.cli.evaluate import Testing, show_tables
from driftrec.cli.options import EventFiles, Reading, with_options
from driftrec.cli.terminal import note, plain, print_json, working
from driftrec.errors import SettingError


@with_options("reading", Reading)
@with_options("testing", Testing)
def tune(
    events: EventFiles,
    *,
    model: Annotated[
        str, Option("-m", "--model", metavar="SPEC", help="The model. Settings that it gives stay fixed.")
    ] = "auto",
    budget: Annotated[
        str | None, Option(metavar="TIME", help="How long to search, as 90s or 10m. 60s, unless --trials is given.")
    ] = None,
    trials: Annotated[int | None, Option(min=1, metavar="N", help="Stop once there are so many trials.")] = None,
    study: Annotated[
        Path | None,
        Option("--study", "--resume", metavar="FILE", help="Keep the trials here, and go on from any in it."),
    ] = None,
    search: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUES", help="Search only this, as factors=8:128 or scoring=sum,activation. May be repeated."
        ),
    ] = None,
    metric: Annotated[str, Option(metavar="NAME", help="recall, mrr or ndcg.")] = "recall",
    share: Annotated[float, Option("--share", metavar="SHARE", help="The early part that the search sees.")] = 0.5,
    testing: Testing,
    reading: Reading,
) -> None:
    """Search a model's settings on the early part of a log, and test the best on the rest."""
    from driftrec.evaluation import tuning, wording
    from driftrec.evaluation.space import Space

    options, values, best = testing.keywords(), dict(map(_values, search or [])), -math.inf

    def note_if_best(number: int, spec: str, value: float) -> None:
        nonlocal best
        if value > best:
            best = value
            note(f"Trial {number}: {value:.4f} with {spec}")

    log, items = reading.events(events, Space(model, values).dimensions()), reading.catalogue(testing.items)
    limits: dict[str, Any] = {"budget": budget, "trials": trials, "study": study, "share": share, "metric": metric}
    with working("Searching"):
        found = tuning.tune(log, model, search=values, items=items, on_trial=note_if_best, **limits, **options)
    testing.finish(found.report, events)
    if testing.json:
        return print_json(found.to_dict())
    show_tables(wording.tables(found.report))
    return print(plain(found.verdict()), "", plain(found.spec), sep="\n")


def _values(text: str) -> tuple[str, Any]:
    key, equals, values = text.partition("=")
    ends = re.fullmatch(r"([-+.\de]+):([-+.\de]+)", values)
    if not equals or not (ends or "," in values):
        raise SettingError("Write each --search as KEY=LOW:HIGH or KEY=ONE,OTHER, as in learning_rate=0.01:0.3.")
    return key.strip(), ends.groups() if ends else values.split(",")
