"""What the service may be sent, and its limits. Each type checks itself as it is decoded."""

import contextlib
import re
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.dimensions import value_text
from driftrec.events.ids import LONGEST_ID, id_text
from driftrec.events.numbers import rating_number
from driftrec.events.rules import Rules
from driftrec.events.times import seconds
from driftrec.models import parse_spec

LARGEST_BODY = 8 << 20  # bytes
LARGEST_BATCH = 10_000  # events or items
LONGEST_LIST = 1000
MAIN = "main"  # the model that serves

Text: TypeAlias = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)]
Id: TypeAlias = Text | int
Ids: TypeAlias = Annotated[list[Id], Meta(max_length=LARGEST_BATCH)]
History: TypeAlias = Annotated[list[Id], Meta(max_length=LONGEST_LIST, description="A visitor's items, oldest first.")]
Time: TypeAlias = Annotated[float | str | None, Meta(description="Seconds since 1970, or ISO 8601.")]
Context: TypeAlias = Annotated[dict[Text, str | int | bool | None], Meta(max_length=32)]
Plain: TypeAlias = str | int | float | bool | None
Row: TypeAlias = Annotated[dict[Text, Plain | list[Plain] | dict[str, Plain]], Meta(max_length=200)]
Name: TypeAlias = Annotated[str, Meta(pattern="^[a-z0-9_-]{1,40}$")]


def _time(time: Any) -> float | None:
    if isinstance(time, str):
        with contextlib.suppress(ValueError):
            time = float(time)  # A query, or a Redis stream, has only text.
    return None if time is None else seconds(time)


def _names(*names: str) -> None:
    for name in names:
        if not re.fullmatch("[a-z0-9_-]{1,40}", name):
            raise SettingError(f"A name has up to 40 of a-z, 0-9, _ and -, unlike {quoted(name)}.")


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    pass


class Event(Request, gc=False):
    """Something that a user did with an item."""

    user: Id
    item: Id
    time: Annotated[Time, Meta(description="Seconds since 1970, or ISO 8601. By default, now.")] = None
    rating: float | None = None
    event: Annotated[Id | None, Meta(description="Its type, such as view or purchase.")] = None
    session: Id | None = None
    context: Context | None = None
    id: Annotated[Id | None, Meta(description="Makes a retry safe: an event whose id is known is skipped.")] = None

    def __post_init__(self) -> None:
        self.user, self.item = id_text(self.user, "user"), id_text(self.item, "item")
        if self.time is not None:
            self.time = _time(self.time)
        if self.rating is not None:
            self.rating = rating_number(self.rating)
        if self.event is not None:
            self.event = id_text(self.event, "event type")
        if self.session is not None:
            self.session = id_text(self.session, "session")
        if self.context:
            self.context = {name: value_text(value, name) for name, value in self.context.items()}
        if self.id is not None:
            self.id = id_text(self.id, "event's id")

    def is_positive(self, rules: Rules) -> bool:
        return rules.is_positive(None if self.event is None else str(self.event), self.rating)

    def lacks_rating(self, rules: Rules) -> bool:
        return self.rating is None and self.is_positive(rules)


class Page(Request, kw_only=True):
    n: Annotated[int, Meta(ge=0, le=LONGEST_LIST)] = 10
    offset: Annotated[int, Meta(ge=0, le=100 * LONGEST_LIST)] = 0
    include: Annotated[Ids | None, Meta(description="Only these items.")] = None
    exclude: Annotated[Ids | None, Meta(description="None of these items.")] = None
    categories: Annotated[
        Annotated[list[Id], Meta(max_length=100)] | None, Meta(description="Only items in any of these.")
    ] = None
    all_categories: Annotated[bool, Meta(description="Require every one of the categories.")] = False
    max_category_share: Annotated[float, Meta(gt=0, le=1)] | None = None
    details: Annotated[bool, Meta(description="Add each item's row of the catalogue.")] = False


class Ask(Page, kw_only=True):
    """A list for a user, or for an anonymous history; with neither, what is trending."""

    user: Id | None = None
    history: History | None = None
    time: Time = None
    session: Id | None = None
    context: Context | None = None
    preview: Annotated[bool, Meta(description="The list will not be shown, so it is no impression.")] = False

    def __post_init__(self) -> None:
        self.time = _time(self.time)


class Like(Page, kw_only=True):
    item: Id


class Why(Request, kw_only=True):
    item: Id
    user: Id | None = None
    history: History | None = None
    time: Time = None
    session: Id | None = None
    context: Context | None = None

    def __post_init__(self) -> None:
        self.time = _time(self.time)


class OfUser(Request):
    user: Id

    def __post_init__(self) -> None:
        self.user = id_text(self.user, "user")


class OfItem(Request):
    item: Id

    def __post_init__(self) -> None:
        self.item = id_text(self.item, "item")


class Merge(Request):
    """`target` gets the history of `source`, who is then gone."""

    source: Id
    target: Id

    def __post_init__(self) -> None:
        self.source, self.target = id_text(self.source, "user"), id_text(self.target, "user")


class Export(Request):
    user: Annotated[Text | None, Meta(description="Only this user's events.")] = None


class Named(Request):
    name: Name


class Shadow(Request):
    """A model that learns the same events, and is tested on them, but serves nobody outside an experiment."""

    name: Name
    model: Annotated[str, Meta(max_length=2000, examples=["markov"])]

    def __post_init__(self) -> None:
        _names(self.name)
        if self.name == MAIN:
            raise InputError(f'"{MAIN}" is the model that serves. Give the shadow another name.')
        self.model = parse_spec(self.model).text()


class Plan(Request):
    """An A/B test. `variants` gives each model, `main` or a shadow, its weight. The first is the control."""

    name: Name
    variants: Annotated[dict[Name, Annotated[float, Meta(gt=0, le=1e6)]], Meta(min_length=2, max_length=9)]
    window: Annotated[float, Meta(gt=0, le=86_400, description="Seconds within which an event is a click.")] = 1800.0
