"""`driftrec train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from driftrec.cli.options import (
    EventFiles,
    EventTypes,
    EventWeights,
    Items,
    Json,
    MinRating,
    Reading,
    Repeats,
    check_output,
    weights_of,
    with_options,
)
from driftrec.cli.terminal import note, plain, print_json, working
from driftrec.errors import SettingError

if TYPE_CHECKING:
    from driftrec.engine.recommender import Recommender


@with_options("reading", Reading)
def train(
    events: EventFiles,
    *,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The model file to write.")],
    model: Annotated[str | None, Option("-m", "--model", metavar="SPEC", help="See `driftrec models`.")] = None,
    items: Items = None,
    resume: Annotated[Path | None, Option(metavar="FILE", help="Go on from this model, skipping what it has.")] = None,
    all_new: Annotated[bool, Option("--all-new", help="With --resume: no event was learned before.")] = False,
    repeats: Repeats = False,
    min_rating: MinRating = None,
    event_type: EventTypes = None,
    event_weight: EventWeights = None,
    exclude_event: Annotated[
        list[str] | None, Option(metavar="TYPE", help="Only this type takes an item out of lists. May be repeated.")
    ] = None,
    exclude_days: Annotated[float | None, Option(metavar="DAYS", help="An item may come back after this.")] = None,
    max_users: Annotated[int | None, Option(metavar="N", help="Keep only the N most recently active.")] = None,
    seed: Annotated[int | None, Option(help="Fixes every random choice.  [default: 0]")] = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """Learn a log and save the model."""
    from driftrec.engine.model_file import is_model_file
    from driftrec.engine.recommender import Recommender
    from driftrec.engine.stock import require_attributes
    from driftrec.events.rules import describe, positives
    from driftrec.models import parse_spec

    check_output(output, "model file", ".driftrec", is_model_file)
    options: dict[str, Any] = {
        "model": model,
        "seed": seed,
        "repeats": repeats or None,
        "min_rating": min_rating,
        "event_types": event_type or None,
        "event_weights": weights_of(event_weight),
        "max_users": max_users,
        "exclude_events": exclude_event or None,
        "exclude_for": None if exclude_days is None else exclude_days * 86_400,
    }
    given = {key: value for key, value in options.items() if value is not None}
    recommender = _resumed(resume, given) if resume else Recommender(**given)
    catalogue = reading.catalogue(items)
    if not resume:
        require_attributes(recommender.model.dimensions, catalogue)
    log = reading.events(events, recommender.model.dimensions)
    tally = recommender.rules.tally(log.rows) if resume else recommender.rules.require_positives(log.rows)
    if model and not resume:  # A batch model is fitted to the whole log, and context is chosen on its first fifth.
        given["model"] = parse_spec(model, start=positives(tally), choose_after=max(positives(tally) // 5, 1))
        recommender = Recommender(**given)
    if {"rating", "event"} & log.columns.keys():
        note(describe(tally))
    with working("Learning", len(log)) as progress:
        if catalogue:
            recommender.set_items(catalogue)
            listed = log.rows.distinct("item").is_in(catalogue.ids().implode())
            if not listed.all():
                note(f"The catalogue lacks {(~listed).sum():,} of the log's {len(listed):,} items.")
        learned = recommender.learn_many(log, skip_learned=bool(resume) and not all_new, progress=progress)
        recommender.save(output)
    info = recommender.info()
    if recommender.model.chooses:
        note(f"Context in use: {', '.join(info['context']) or 'none'}.")
    if json:
        print_json({"file": str(output), "learned": learned, "skipped": log.skipped, "counted": tally} | info)
    else:
        holds = f"{info['events']:,} events, {info['users']:,} users and {info['items']:,} items"
        print(plain(f"Learned {learned:,} events. Saved {output}: {recommender.model}, with {holds}."))


def _resumed(path: Path, given: dict[str, Any]) -> "Recommender":
    """The saved model. Options may repeat its settings, as a nightly job's will, but not change them."""
    from driftrec.engine.recommender import load
    from driftrec.events.rules import Rules
    from driftrec.models import parse_spec

    recommender = load(path)
    rules = Rules.of(**{key: value for key, value in given.items() if key not in ("model", "seed")})
    for key, value in given.items():
        if key == "model":
            held = recommender.model
            asked = parse_spec(value, start=held.first_fit, choose_after=held.choose_after)
            asked = held if value == held.name else asked
        elif key == "seed":
            held, asked = recommender.info()["seed"], value
        else:
            held, asked = getattr(recommender.rules, key), getattr(rules, key)
        if held != asked:
            raise SettingError(
                f"{path} was trained with {key} = {held}, and --resume cannot change that to {asked}. "
                "Leave the option out, or train a new model."
            )
    return recommender
