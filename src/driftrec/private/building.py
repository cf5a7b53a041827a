"""Builds a pack from a catalogue, a log or both."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from driftrec.engine.listing import id_texts
from driftrec.engine.recommender import seed_of
from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.catalogue import Catalogue, as_catalogue, name_lists
from driftrec.events.log import as_events
from driftrec.events.rules import Rules, type_key
from driftrec.events.sources import Source
from driftrec.models import Mixture, Spec, parse_spec
from driftrec.models.mixture.fitting import fit
from driftrec.models.mixture.sequences import Sequences
from driftrec.models.mixture.table import Family, rounded
from driftrec.private.activity import Activity
from driftrec.private.columns import published
from driftrec.private.contents import Columns, Contents
from driftrec.private.embeddings import IMAGE_MODEL, TEXT_MODEL, embed_images, embed_texts
from driftrec.private.pack import RECENT, Pack, check_activities, numbering, recent_count

log = logging.getLogger("driftrec")


def build_pack(
    events: Source | None = None,
    items: Source | None = None,
    *,
    model: str | Spec = "mixture",
    groups: Iterable[str] | str | None = None,
    images: str | None = None,
    image_model: str = IMAGE_MODEL,
    titles: bool = False,
    text_model: str = TEXT_MODEL,
    sequences: Iterable[str] | str = (),
    activities: Mapping[str, Activity] | None = None,
    keep: Iterable[str] | str = (),
    recent: int = RECENT,
    min_rating: float | None = None,
    event_types: Iterable[str] | None = None,
    seed: int = 0,
) -> Pack:
    """From a log it learns tastes, and fits the prior and the update rule to those and to the other activities.

    Args:
        model: The spec of `mixture`, with `tastes`, `links` and `min_users`.
        groups: Columns of the catalogue that each make an activity. By default its category. Its vectors make one too.
        images: The column with the paths of each item's images, to make an activity from.
        titles: Whether to make one from the meaning of titles.
        sequences: Event types, such as "cart", whose order within sessions makes one each.
        activities: Any others.
        keep: Columns to publish, besides the title, category and price.
        recent: How many of a visitor's last items stay out of their lists.
    """
    spec, rules = parse_spec(model), Rules.of(min_rating=min_rating, event_types=event_types)
    if not isinstance(spec, Mixture):
        raise SettingError(f"A pack holds a mixture, not {spec.name}. Give a spec such as mixture:tastes=16.")
    recipe, given = spec.recipe(recent_count(recent) == 0, seed_of(seed)), {} if activities is None else activities
    check_activities(given)
    catalogue = None if items is None else as_catalogue(items)
    published(catalogue, keep, [])  # A mistyped column is refused before the long work.
    table = None
    if events is not None:
        rows = as_events(events).rows
        rules.require_positives(rows)
        table = rows[:].with_columns(pl.col("item").cast(pl.String))
    named = {name: _of_sequences(table, name, spec.min_users) for name in id_texts(sequences, "event type")}
    if catalogue is not None:
        named |= _of_columns(catalogue, groups) | _of_vectors(catalogue, images, image_model, titles, text_model)
    elif groups or images or titles:
        raise InputError("Groups, images and titles come from a catalogue. Give one with --items (items= in Python).")
    named |= given
    if table is not None:
        table = rules.only_positives(table)
        audiences = table.group_by("item").agg(pl.col("user").n_unique())
        common = audiences.filter(pl.col("user") >= spec.min_users)["item"].sort()  # The order tells nothing.
        if len(common):
            numbers = numbering(catalogue, common, *(activity.items for activity in named.values()))
            tables = [activity.among(numbers) for activity in named.values()]
            if fitted := fit(_sequences(table, numbers), recipe, tables, np.ones(len(numbers), np.bool_)):
                columns = published(catalogue, keep, list(numbers))
                names = _taste_names(fitted.families[0], list(numbers), columns, named) + list(named)
                return Pack._of(
                    Contents(list(numbers), names, fitted.families, fitted.prior, fitted.rule, recent, columns)
                )
        lack = f"No item of the log has {spec.min_users} users, so nothing may be learned from it."
        if not named:
            raise InputError(f"{lack} Give a longer log or a catalogue, or lower min_users.")
        log.warning(lack)
    if not named:
        raise InputError(
            "There is nothing to make an activity from. Give a log, or a catalogue with categories or vectors, or "
            "choose --group COLUMN, --images COLUMN or --titles."
        )
    return Pack(named, recent=recent, items=catalogue, keep=keep)


def image_files(catalogue: Catalogue, column: str) -> dict[str, list[Path]]:
    """The paths of the images of each item that has any."""
    cells = zip(catalogue.shown["item"], name_lists(catalogue.column(column)).to_list(), strict=True)
    return {item: [catalogue.folder / name for name in names] for item, names in cells if names}


def _of_columns(catalogue: Catalogue, groups: Iterable[str] | str | None) -> dict[str, Activity]:
    if groups is None:
        groups = ["category"] * ("category" in catalogue.shown.columns)
    columns = {name: name_lists(catalogue.column(name)).to_list() for name in id_texts(groups, "column")}
    return {name: Activity.from_groups(catalogue.shown["item"], labels) for name, labels in columns.items()}


def _of_vectors(
    catalogue: Catalogue, images: str | None, image_model: str, titles: bool, text_model: str
) -> dict[str, Activity]:
    embedded = {}
    if catalogue.vector_length() and len(rows := catalogue.shown.drop_nulls("vector")):
        embedded["vectors"] = rows["item"].to_list(), rows["vector"].explode().to_numpy().reshape(len(rows), -1)
    if titles:
        rows = catalogue.shown.filter(catalogue.column("title").is_not_null())
        embedded["titles"] = rows["item"].to_list(), embed_texts(rows["title"], text_model)
    if images:
        files = image_files(catalogue, images)
        embedded["images"] = list(files), embed_images(files.values(), image_model)
    activities = {name: Activity.from_embeddings(*pair) for name, pair in embedded.items()}
    for activity in activities.values():
        activity.table.links.data[:] = rounded(activity.table.links.data, 4)
    return activities


def _of_sequences(table: pl.DataFrame | None, event_type: str, min_users: int) -> Activity:
    types: Iterable[str] = () if table is None else table.get_column("event", default=pl.Series()).cast(str).unique()
    if table is None or not (wanted := [name for name in types if name and type_key(name) == type_key(event_type)]):
        raise InputError(f"No event has the type {quoted(event_type)}, so there are no such sequences.")
    keys = [key for key in ("user", "session") if key in table.columns]
    steps = table.filter(pl.col("event").cast(str).is_in(wanted)).sort(keys, maintain_order=True)
    return Activity._from_steps(steps.with_columns(sequence=pl.struct(keys).rle_id()), min_users)


def _sequences(table: pl.DataFrame, numbers: dict[str, int]) -> Sequences:
    events = table.with_row_index("place").select(
        pl.col("place").min().over("user").alias("user"),  # numbered by arrival, so that ids leave no trace
        pl.col("item").replace_strict(numbers, default=None, return_dtype=pl.Int32),
        pl.col("place").cast(pl.Int64),
    )
    events = events.drop_nulls().sort("user", "place").cast({"user": pl.Int32})
    users, items, places = (column.to_numpy(writable=True) for column in events)
    return Sequences(users, items, places, len(numbers))


def _taste_names(tastes: Family, items: list[str], columns: Columns, taken: Iterable[str]) -> list[str]:
    """Each is named after an item that is both common in it and particular to it."""
    shares = tastes.emphasis / tastes.emphasis.sum(axis=0)
    examples = (shares * (shares / shares.mean(axis=1, keepdims=True)) ** 2).argmax(axis=0)
    titles = columns.get("title") or items
    names = [f"taste {k}: {str(titles[item] or items[item])[:60]}" for k, item in enumerate(examples, 1)]
    return [f"{name} (learned)" if name in taken else name for name in names]
