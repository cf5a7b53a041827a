"""`driftrec recommend`, `similar` and `predict`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from driftrec.cli.options import Cluster, Context, Count, Json, ModelFile, Narrowing, context_of, with_options
from driftrec.cli.terminal import note, print_json, print_table, working
from driftrec.errors import InputError, quoted

if TYPE_CHECKING:
    from driftrec.engine.recommender import Recommender

Output = Annotated[
    Path | None, Option("-o", "--output", metavar="OUT", help="Write .csv, .tsv, .jsonl, .json or .parquet.")
]


@with_options("narrowing", Narrowing)
def recommend(
    file: ModelFile,
    ids: Annotated[list[str] | None, Argument(metavar="USER", help="Users, or with --history, items.")] = None,
    *,
    history: Annotated[bool, Option("--history", help="The ids are one visitor's items, oldest first.")] = False,
    everyone: Annotated[bool, Option("--all", help="Every user. Without -o, prints CSV.")] = False,
    explain: Annotated[bool, Option("--explain", help="Say which items and sources put each item there.")] = False,
    context: Context = None,
    n: Count = 10,
    json: Json = False,
    output: Output = None,
    cluster: Cluster = None,
    narrowing: Narrowing,
) -> None:
    """List items for users, or for an anonymous history."""
    from driftrec.cli import export
    from driftrec.engine.everyone import lists_for
    from driftrec.engine.recommender import load

    if bool(ids) == everyone or (history and everyone):
        raise InputError("Say whom the lists are for, in one way: USER..., --history ITEM... or --all.")
    if explain and everyone:
        raise InputError("--explain is for a few lists at a time. Name the users, or give a --history.")
    if cluster and not everyone:
        raise InputError("--cluster is for --all. A few lists are made sooner than a cluster is reached.")
    form = export.form_of(output, json, "csv" if everyone else None)
    recommender, filters = load(file), narrowing.keywords()
    given = filters["context"] = context_of(context, recommender.model.dimensions)
    ids = list(dict.fromkeys(ids or [])) if not history else ids or []
    if history:
        _note_unknown(recommender, ids)
        table = export.table_of("user", {"": recommender.recommend(history=ids, n=n, **filters)}, narrowing.offset)
        table = export.explained(table.drop("user"), recommender, ids, given) if explain else table.drop("user")
        return export.write(recommender, [([], table)], output, form)
    for user in ids:
        if not recommender.history(user):
            note(f"The model has no events of the user {quoted(user)}, so that list is the fallback.")
    users = ids or recommender.users()
    with (
        working("Listing", len(users), shown=bool(output) or not sys.stdout.isatty()) as progress,
        contextlib.closing(lists_for(recommender, users, n, cluster, progress, **filters)) as lists,
    ):
        blocks = (
            (who, export.explained(table, recommender, None, given) if explain else table) for who, table in lists
        )
        return export.write(recommender, blocks, output, form)


@with_options("narrowing", Narrowing)
def similar(
    file: ModelFile,
    items: Annotated[list[str], Argument(metavar="ITEM", help="Each gets a list of its own.")],
    *,
    n: Count = 10,
    json: Json = False,
    output: Output = None,
    narrowing: Narrowing,
) -> None:
    """List the items most like an item."""
    from driftrec.cli import export
    from driftrec.engine.recommender import load

    form = export.form_of(output, json, None)
    recommender = load(file)
    _note_unknown(recommender, items)
    lists = {item: recommender.similar(item, n, **narrowing.keywords()) for item in items}
    export.write(recommender, [(list(lists), export.table_of("similar_to", lists, narrowing.offset))], output, form)


def predict(
    file: ModelFile,
    user: Annotated[str, Argument(metavar="USER")],
    items: Annotated[list[str], Argument(metavar="ITEM")],
    *,
    context: Context = None,
    json: Json = False,
) -> None:
    """Predict a user's ratings, with a model that learns ratings."""
    from driftrec.cli import export
    from driftrec.engine.recommender import load

    recommender = load(file)
    given = context_of(context, recommender.model.dimensions)
    ratings = {item: recommender.predict(user, item, context=given) for item in items}
    _note_unknown(recommender, items)
    if not recommender.history(user):
        note(f"The model has no events of the user {quoted(user)}, so these come from the means.")
    if json:
        return print_json([{"user": user, "item": item, "rating": rating} for item, rating in ratings.items()])
    rows = [[f"{rating:.3g}", item, export.title_of(recommender, item) or ""] for item, rating in ratings.items()]
    return print_table(rows, "><<", header=False)


def _note_unknown(recommender: "Recommender", items: list[str]) -> None:
    for item in items:
        if recommender.item(item) is None:
            note(f"The model does not know the item {quoted(item)}.")
