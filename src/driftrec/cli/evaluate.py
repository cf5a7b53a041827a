"""`driftrec evaluate`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from driftrec.cli.options import (
    Count,
    EventFiles,
    EventTypes,
    EventWeights,
    Items,
    Json,
    MinRating,
    Reading,
    Repeats,
    Seed,
    weights_of,
    with_options,
)
from driftrec.cli.terminal import note, plain, print_json, print_table, working

if TYPE_CHECKING:
    from driftrec.evaluation.report import Report
    from driftrec.events.log import Events


@with_options("reading", Reading)
def evaluate(
    events: EventFiles,
    *,
    model: Annotated[
        list[str] | None, Option("-m", "--model", metavar="SPEC", help="Such as isgd:factors=32. May be repeated.")
    ] = None,
    n: Count = 10,
    repeats: Repeats = False,
    min_rating: MinRating = None,
    event_type: EventTypes = None,
    event_weight: EventWeights = None,
    items: Items = None,
    warm_up: Annotated[float, Option(metavar="SHARE", help="The share of events that only teach.")] = 0.2,
    seed: Seed = 0,
    json: Json = False,
    reading: Reading,
) -> None:
    """Compare models on a log, testing each event before it is learned."""
    from driftrec.evaluation.prequential import dimensions_of
    from driftrec.events.rules import describe

    models = model or None
    log = reading.events(events, dimensions_of(models))
    report = run(
        log,
        models,
        n=n,
        warm_up=warm_up,
        seed=seed,
        repeats=repeats,
        min_rating=min_rating,
        event_types=event_type or None,
        event_weights=weights_of(event_weight),
        items=reading.catalogue(items),
    )
    if {"rating", "event"} & log.columns.keys():
        note(describe(report.counted))
    if json:
        print_json(report.to_dict())
    else:
        show(report)


def run(log: "Events", models: list[str] | None, **options: Any) -> "Report":
    from driftrec.evaluation import prequential

    with working("Evaluating", len(log) * len(prequential.specs_for(models))) as progress:
        return prequential.evaluate(log, models, progress=progress, **options)


def show(report: "Report") -> None:
    rows = report.rows()
    print_table(rows, "<".ljust(len(rows[0]), ">"))
    print("", *map(plain, report.accounting().splitlines()), sep="\n")
