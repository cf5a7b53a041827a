"""Options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from driftrec.cli.terminal import working
from driftrec.errors import InputError, SettingError, quoted, suggestion

if TYPE_CHECKING:
    from driftrec.events.catalogue import Catalogue
    from driftrec.events.log import Events

EventFiles = Annotated[
    list[str], Argument(metavar="EVENTS", help="CSV, TSV, JSON Lines, Parquet or xlsx files; - for standard input.")
]
ModelFile = Annotated[str, Argument(metavar="FILE", help="A model file from `driftrec train`.")]
Count = Annotated[int, Option("-n", min=1, metavar="N", help="Items in a list.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
Items = Annotated[
    list[str] | None,
    Option("--items", metavar="FILE", help="A catalogue: item, title, category, vector, hidden. May be repeated."),
]

Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on Ray: local starts one here, and HOST:PORT or auto joins yours.")
]
Context = Annotated[
    list[str] | None, Option("--context", metavar="NAME=VALUE", help="For a model that uses context. May be repeated.")
]


def context_of(pairs: list[str] | None, dimensions: Collection[str]) -> dict[str, str]:
    context = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or []):
        if not equals:
            raise SettingError("Write each --context as NAME=VALUE, as in device=phone.")
        if name not in dimensions:
            remedy = suggestion(name, dimensions) if dimensions else "Train one with -m MODEL:context=COLUMN."
            raise SettingError(f"The model has no dimension of context {quoted(name)}. {remedy}")
        context[name] = value
    return context


def check_output(output: Path, kind: str, suffix: str, is_one: Callable[[Path], bool], flag: str = "-o") -> None:
    """Find out before the work, not after it. Only a file of the same kind is written over."""
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"Cannot write {output}: {output.parent} is not a folder that you can write to.")
    if output.is_dir() or (
        output.is_file() and output.stat().st_size and output.suffix != suffix and not is_one(output)
    ):
        raise InputError(f"{output} exists and is not a {kind}. Choose another {flag}, or remove it first.")


def _column(role: str) -> Any:
    return Option(metavar="COLUMN", help=f"The {role} column: a name or a position from 1, or none.")


@dataclass
class Reading:
    """How to read event files."""

    user: Annotated[str | None, _column("user")] = None
    item: Annotated[str | None, _column("item")] = None
    time: Annotated[str | None, _column("time")] = None
    rating: Annotated[str | None, _column("rating")] = None
    event: Annotated[str | None, _column("event type")] = None
    session: Annotated[str | None, _column("session")] = None
    quantity: Annotated[str | None, _column("quantity")] = None
    time_format: Annotated[str | None, Option(metavar="FORMAT", help="day-first, month-first, or as %d/%m/%Y.")] = None
    guest: Annotated[list[str] | None, Option(metavar="ID", help="Skip rows of this user. May be repeated.")] = None
    no_guests: Annotated[bool, Option("--no-guests", help="Ids such as NULL are real users.")] = False
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Count unreadable rows and go on.")] = False
    encoding: Annotated[str | None, Option(metavar="NAME", help="If not UTF-8, UTF-16 or Windows-1252.")] = None
    separator: Annotated[str | None, Option(metavar="CHAR", help="If not a comma, tab, ; | or ::")] = None

    def catalogue(self, paths: list[str] | None) -> "Catalogue | None":
        from driftrec.events.catalogue import read_items

        return read_items(paths, skip_bad_rows=self.skip_bad_rows, encoding=self.encoding) if paths else None

    def events(self, paths: list[str], context: Collection[str] = ()) -> "Events":
        from driftrec.events.log import read_events

        roles = ("user", "item", "time", "rating", "event", "session", "quantity")
        columns: dict[str, Any] = {role: getattr(self, role) != "none" and getattr(self, role) for role in roles}
        with working("Reading"):
            return read_events(
                paths,
                **columns,
                context=context,
                time_format=self.time_format,
                guests=self.guest or ([] if self.no_guests else None),
                skip_bad_rows=self.skip_bad_rows,
                encoding=self.encoding,
                separator="\t" if self.separator in ("tab", "\\t") else self.separator,
            )


@dataclass
class Counting:
    """What counts as a positive."""

    min_rating: Annotated[float | None, Option(metavar="R", help="Only ratings of R or more are positives.")] = None
    event_type: Annotated[
        list[str] | None, Option(metavar="TYPE", help="Only this type is a positive. May be repeated.")
    ] = None

    def _rules(self) -> dict[str, Any]:
        return {"min_rating": self.min_rating, "event_types": self.event_type or None}

    def rules(self) -> dict[str, Any]:
        """Those that were given, under their names in Python."""
        return {key: value for key, value in self._rules().items() if value is not None}


@dataclass
class Learning(Counting):
    """The rules that an evaluation can follow."""

    repeats: Annotated[bool, Option("--repeats", help="Lists may hold what a user already had.")] = False
    event_weight: Annotated[
        list[str] | None,
        Option(metavar="TYPE=W", help="How much a type says of its user, a view being 1. May be repeated."),
    ] = None

    def _rules(self) -> dict[str, Any]:
        try:
            weights = {
                name: float(weight) for name, weight in (pair.rsplit("=", 1) for pair in self.event_weight or [])
            }
        except ValueError:
            raise SettingError("Write each --event-weight as TYPE=NUMBER, as in purchase=5.") from None
        return super()._rules() | {"repeats": self.repeats or None, "event_weights": weights or None}


@dataclass
class Training(Learning):
    """All that a model file or a server's folder keeps."""

    exclude_event: Annotated[
        list[str] | None, Option(metavar="TYPE", help="Only this type takes an item out of lists. May be repeated.")
    ] = None
    exclude_days: Annotated[float | None, Option(metavar="DAYS", help="An item may come back after this.")] = None
    max_users: Annotated[int | None, Option(metavar="N", help="Keep only the N most recently active users.")] = None
    model: Annotated[
        str | None, Option("-m", "--model", metavar="SPEC", help="See `driftrec models`.  [default: auto]")
    ] = None
    seed: Annotated[int | None, Option(help="Fixes every random choice.  [default: 0]")] = None

    def _rules(self) -> dict[str, Any]:
        return super()._rules() | {
            "exclude_events": self.exclude_event or None,
            "exclude_for": None if self.exclude_days is None else self.exclude_days * 86_400,
            "max_users": self.max_users,
        }


@dataclass
class Narrowing:
    """The filters of a list."""

    offset: Annotated[int, Option(min=0, metavar="N", help="Skip this many items, for a later page.")] = 0
    category: Annotated[list[str] | None, Option(metavar="NAME", help="Only this category. May be repeated.")] = None
    all_categories: Annotated[bool, Option("--all-categories", help="Require every --category, not any.")] = False
    max_category_share: Annotated[float | None, Option(metavar="SHARE", help="Cap each category, as in 0.3.")] = None
    include: Annotated[list[str] | None, Option(metavar="ITEM", help="Only this item. May be repeated.")] = None
    exclude: Annotated[list[str] | None, Option(metavar="ITEM", help="Not this item. May be repeated.")] = None

    def keywords(self) -> dict[str, Any]:
        lists = {"categories": self.category, "include": self.include, "exclude": self.exclude}
        others = {"offset": self.offset, "all_categories": self.all_categories}
        return others | {"max_category_share": self.max_category_share} | {k: v or None for k, v in lists.items()}


def with_options(name: str, group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show each field of a dataclass as an option, and pass the command the whole of it as `name`."""
    fields = inspect.signature(group).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            command(**{name: group(**{field: values.pop(field) for field in fields})}, **values)

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *fields.values())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
