"""Writes lists: for the eye, as JSON, or as a file for other programs."""

import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import polars as pl

from driftrec.cli.terminal import bold, note, plain, print_table
from driftrec.engine.atomic import replacing
from driftrec.engine.recommender import Recommendation, Recommender
from driftrec.errors import InputError

FORMS = ("csv", "tsv", "jsonl", "json", "parquet")
_FIELDS = {"rank": pl.Int64, "item": pl.String, "score": pl.Float64, "source": pl.String}

Block: TypeAlias = tuple[list[str], pl.DataFrame]
"""Some owners, and a table of their lists, whose first column names them; or no owners, and one list."""


def form_of(output: Path | None, json: bool, otherwise: str | None) -> str | None:
    """The format to write; None for tables on the terminal."""
    if output is None:
        return "json" if json else otherwise
    form = output.suffix.lower().removeprefix(".")
    if form not in FORMS and not json:
        raise InputError(f"Cannot tell the format of {output}. End its name with one of: .{', .'.join(FORMS)}.")
    return form if form in FORMS else "json"


def table_of(owner: str, lists: dict[str, list[Recommendation]], offset: int) -> pl.DataFrame:
    rows = [
        (key, rank, str(item), score, source)
        for key, found in lists.items()
        for rank, (item, score, source) in enumerate(found, offset + 1)
    ]
    return pl.DataFrame(rows, schema={owner: pl.String} | _FIELDS, orient="row")


def explained(
    table: pl.DataFrame, recommender: Recommender, history: list[str] | None, context: dict[str, str]
) -> pl.DataFrame:
    """The table with two more columns, each a list of `name`, or `item` and `title`, with a `value`.

    A model of like users or sessions adds `neighbours`, a list of `user` with a `value`.
    """
    found = [
        recommender.explain(row.get("user"), row["item"], history=history, context=context) for row in table.to_dicts()
    ]
    sources = [[{"name": name, "value": value} for name, value in each.sources.items()] for each in found]
    causes = [
        [
            {"item": str(item), "title": title_of(recommender, str(item)), "value": v}
            for item, v in each.because_of.items()
        ]
        for each in found
    ]
    if any(each.neighbours for each in found):
        users = [[{"user": user, "value": value} for user, value in each.neighbours.items()] for each in found]
        kind = pl.List(pl.Struct({"user": pl.String, "value": pl.Float64}))
        table = table.with_columns(neighbours=pl.Series(users, dtype=kind))
    return table.with_columns(
        sources=pl.Series(sources, dtype=pl.List(pl.Struct({"name": pl.String, "value": pl.Float64}))),
        because_of=pl.Series(
            causes, dtype=pl.List(pl.Struct({"item": pl.String, "title": pl.String, "value": pl.Float64}))
        ),
    )


def _why(row: dict[str, Any]) -> str:
    """An explanation in a line: the three weightiest items and sources."""
    causes = "; ".join(cause["title"] or cause["item"] for cause in row["because_of"][:3])
    sources = [source for source in row["sources"] if source["name"] != "baseline"][:3]
    parts = ", ".join(f"{source['name']} {source['value']:+.2g}" for source in sources)
    if row.get("neighbours"):
        parts = "like users " + ", ".join(neighbour["user"] for neighbour in row["neighbours"][:3])
    return f"{causes} ({parts})" if causes else parts


def write(recommender: Recommender, blocks: Iterable[Block], output: Path | None, form: str | None) -> None:
    titles, rows = _Titles(recommender), 0

    def finished() -> Iterator[Block]:
        nonlocal rows
        for owners, table in blocks:
            rows += len(table)
            yield owners, titles.added(table.cast({"item": pl.String}))

    if form is None:
        for number, found in enumerate(each for block in finished() for each in _grouped(*block)):
            _show(found, recommender, first=number == 0)
    elif output is None:
        for part in _encoded(finished(), form, indent=2):
            # A terminal gets escapes written out; a pipe gets the values whole.
            sys.stdout.write("\n".join(map(plain, part.split("\n"))) if sys.stdout.isatty() else part)
    else:
        try:
            with replacing(output) as draft:
                _write_file(finished(), draft, form)
        except OSError as error:
            raise InputError(f"Cannot write {output}: {error.strerror or error}.") from None
        note(f"Wrote {rows:,} rows to {output}.")


def _encoded(blocks: Iterable[Block], form: str, indent: int | None = None) -> Iterator[str]:
    for number, (owners, table) in enumerate(blocks):
        if form == "json":
            lists = _grouped(owners, table)
            array = json.dumps(lists, indent=indent) if indent else msgspec.json.encode(lists).decode()
            yield ("," if number else "[") + array[1:-1].rstrip()
        elif form == "jsonl":
            yield table.write_ndjson()
        else:
            yield _inert(table).write_csv(separator="\t" if form == "tsv" else ",", include_header=number == 0)
    if form == "json":
        yield "\n]\n"


def _write_file(blocks: Iterable[Block], path: Path, form: str) -> None:
    if form != "parquet":
        with path.open("w", encoding="utf-8", newline="") as file:
            return file.writelines(_encoded(blocks, form))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:  # Polars cannot add to a Parquet file.
        parts = []
        for number, (_, table) in enumerate(blocks):
            parts.append(Path(folder, str(number)))
            table.write_parquet(parts[-1], compression="lz4")
        return pl.scan_parquet(parts, glob=False).sink_parquet(path)


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """Flat cells, with an apostrophe before any text that a spreadsheet would run as a formula."""
    if "sources" in table.columns:
        why = pl.Series([_why(row) for row in table.to_dicts()], dtype=pl.String)
        table = table.drop("sources", "because_of", "neighbours", strict=False).with_columns(because_of=why)
    text = pl.col(pl.String)
    formula = text.str.contains(r"^(\s*[=+@-]|[\t\r])") & ~text.str.contains(r"^[+-]?[0-9]+$")
    return table.with_columns(pl.when(formula).then(text.str.replace("^", "'")).otherwise(text))


def title_of(recommender: Recommender, item: str) -> str | None:
    title = (recommender.item(item) or {}).get("title")
    return None if title is None else str(title)


class _Titles(dict[str, str | None]):
    """Each is looked up once."""

    def __init__(self, recommender: Recommender) -> None:
        self.recommender, self.listed = recommender, recommender.info()["catalogue_items"]

    def __missing__(self, item: str) -> str | None:
        return self.setdefault(item, title_of(self.recommender, item))

    def added(self, table: pl.DataFrame) -> pl.DataFrame:
        if not self.listed:
            return table
        items = table["item"].unique()
        titles = pl.Series(list(map(self.__getitem__, items.to_list())), dtype=pl.String)
        return table.with_columns(title=pl.col("item").replace_strict(items, titles, return_dtype=pl.String))


def _grouped(owners: list[str], table: pl.DataFrame) -> list[dict[str, Any]]:
    if table.columns[0] in _FIELDS:
        return [{"items": table.to_dicts()}]
    key = table.columns[0]
    lists: dict[str, list[dict[str, Any]]] = {owner: [] for owner in owners}
    for row in table.iter_rows(named=True):
        lists[row.pop(key)].append(row)
    return [{key: owner, "items": items} for owner, items in lists.items()]


def _show(found: dict[str, Any], recommender: Recommender, first: bool) -> None:
    if "user" in found:
        heading = f"For {found['user']}"
    elif "similar_to" in found:
        heading = f"Like {title_of(recommender, found['similar_to']) or found['similar_to']}"
    else:
        heading = "For this history"
    print(("" if first else "\n") + bold(plain(heading)))
    if not found["items"]:
        return print("No item is eligible.")
    titled = any(row.get("title") for row in found["items"])
    columns = {
        ">rank": lambda row: row["rank"],
        "<item": lambda row: row["item"],
        "<title": (lambda row: row["title"] or "") if titled else None,
        ">score": lambda row: f"{row['score']:.4g}",
        "<source": lambda row: row["source"],
        "<because of": _why if "sources" in found["items"][0] else None,
    }
    shown: dict[str, Any] = {name: cell for name, cell in columns.items() if cell}
    rows = [[cell(row) for cell in shown.values()] for row in found["items"]]
    return print_table([[name[1:] for name in shown], *rows], "".join(name[0] for name in shown))
