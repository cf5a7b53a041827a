"""`driftrec train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from driftrec.cli.options import EventFiles, Items, Json, Reading, Training, check_output, with_options
from driftrec.cli.terminal import note, plain, print_json, working
from driftrec.errors import SettingError

if TYPE_CHECKING:
    from driftrec.engine.recommender import Recommender


@with_options("reading", Reading)
@with_options("training", Training)
def train(
    events: EventFiles,
    *,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The model file to write.")],
    items: Items = None,
    resume: Annotated[Path | None, Option(metavar="FILE", help="Go on from this model, skipping what it has.")] = None,
    all_new: Annotated[bool, Option("--all-new", help="With --resume: no event was learned before.")] = False,
    json: Json = False,
    training: Training,
    reading: Reading,
) -> None:
    """Learn a log and save the model."""
    from driftrec.engine.model_file import is_model_file
    from driftrec.engine.recommender import Recommender
    from driftrec.engine.stock import require_attributes
    from driftrec.events.rules import describe, positives
    from driftrec.models import parse_spec

    check_output(output, "model file", ".driftrec", is_model_file)
    chosen = {"model": training.model, "seed": training.seed}
    given: dict[str, Any] = {key: value for key, value in chosen.items() if value is not None} | training.rules()
    recommender = _resumed(resume, given) if resume else Recommender(**given)
    catalogue = reading.catalogue(items)
    if not resume:
        require_attributes(recommender.model.dimensions, catalogue)
    log = reading.events(events, recommender.model.dimensions)
    tally = recommender.rules.tally(log.rows) if resume else recommender.rules.require_positives(log.rows)
    if training.model and not resume:
        # A batch model is fitted to the whole log, and context is chosen on its first fifth.
        given["model"] = parse_spec(training.model, start=positives(tally), choose_after=max(positives(tally) // 5, 1))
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
            asked = held if value == held.name or held.is_meant_by(value) else parse_spec(value)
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
