"""`driftrec inspect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from driftrec.cli.options import Counting, Json, Reading, with_options
from driftrec.cli.terminal import plain, print_json, print_table


@with_options("reading", Reading)
@with_options("counting", Counting)
def inspect(
    files: Annotated[list[str], Argument(metavar="FILE", help="Event files, or one model file or pack.")],
    *,
    json: Json = False,
    counting: Counting,
    reading: Reading,
) -> None:
    """Show how a log is read, or what a model file or a pack holds."""
    from driftrec.engine.model_file import is_model_file
    from driftrec.engine.recommender import load
    from driftrec.events.rules import Rules
    from driftrec.private import Pack
    from driftrec.private.contents import is_pack

    first = Path(files[0])
    if len(files) == 1 and (first.suffix == ".driftrec" or is_model_file(first)):
        facts, show = load(first).info() | {"bytes": first.stat().st_size}, _show_model
    elif len(files) == 1 and (first.suffix == ".pack" or is_pack(first)):
        facts, show = Pack.load(first).info() | {"bytes": first.stat().st_size}, _show_pack
    else:
        rules, log = Rules.of(**counting.rules()), reading.events(files)
        facts, show = log.summary() | {"counted": rules.tally(log.rows)}, _show_log
    (print_json if json else show)(facts)


def _counts(facts: dict[str, Any]) -> list[list[str]]:
    return [[name, f"{facts[name]:,}"] for name in ("events", "users", "items")]


def _show_log(facts: Any) -> None:
    from driftrec.events.rules import describe
    from driftrec.events.times import time_text

    rows = [[f"{role} column", name] for role, name in facts["columns"].items()] + _counts(facts)
    rows += [[f"skipped: {reason}", f"{count:,}"] for reason, count in facts["skipped"].items()]
    rows.append(["repeats", f"{facts['repeat_share']:.1%} of events repeat a user's earlier item"])
    if facts["first_time"] is not None:
        days = (facts["last_time"] - facts["first_time"]) / 86_400
        rows.append(["tied times", f"{facts['tied_share']:.1%} of events have the time of that user's last one"])
        rows.append(
            ["time span", f"{time_text(facts['first_time'])} to {time_text(facts['last_time'])} ({days:,.1f} days)"]
        )
    print_table(rows, "<<", header=False)
    print(f"\n{plain(describe(facts['counted']))}")


def _show_pack(facts: Any) -> None:
    rule = facts["rule"]
    rows = [[name, f"{facts[name]:,}"] for name in ("items", "links", "recent")]
    rows.append(
        ["update", f"strength {rule['strength']:g}, memory {rule['memory']:g}" + ", relaxing" * rule["relaxes"]]
    )
    rows += [["columns", ", ".join(facts["columns"]) or "none"], ["size", f"{facts['bytes'] / 1e3:,.0f} kB"]]
    print_table(rows, "<<", header=False)
    print()
    print_table([["prior", "activity"], *([f"{weight:.1%}", name] for name, weight in facts["prior"].items())], "><")


def _show_model(facts: Any) -> None:
    from driftrec.events.times import time_text

    rows = [["model", facts["model"]], ["seed", facts["seed"]], *_counts(facts)]
    rows.append(["in the catalogue", f"{facts['catalogue_items']:,}"])
    if facts["context"]:
        rows.append(["context in use", ", ".join(facts["context"])])
    if "fits" in facts:
        rows.append(["fits", f"{facts['fits']:,}"])
    rows += [[f"weight of {name}", f"{weight:.1%}"] for name, weight in facts.get("weights", {}).items()]
    if facts["last_time"]:
        rows.append(["newest event", time_text(facts["last_time"])])
    for rule, value in facts["rules"].items():
        if value is not None:
            parts = [f"{name}={weight:g}" for name, weight in value.items()] if isinstance(value, dict) else value
            rows.append([rule, ", ".join(parts) if isinstance(parts, list) else str(value).lower()])
    print_table([*rows, ["size", f"{facts['bytes'] / 1e6:,.1f} MB"]], "<<", header=False)
