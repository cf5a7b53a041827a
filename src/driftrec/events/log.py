"""Reads a log of events."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.columns import Choice, event_layout
from driftrec.events.dimensions import CALENDAR, log_columns
from driftrec.events.files import FileOptions
from driftrec.events.ids import ask_about_guests, clean_ids, id_text, skip_guests, undo_spreadsheet
from driftrec.events.numbering import Numbered
from driftrec.events.numbers import clean_ratings, skip_returns
from driftrec.events.sheet import OTHER, Sheet, by_source, in_turn
from driftrec.events.sources import Source, read_sheets
from driftrec.events.spool import Spool
from driftrec.events.times import clean_times, prepare_times

log = logging.getLogger("driftrec")

FIELDS = ("user", "item", "time", "rating", "event", "session")
MOST_EVENTS = 2**31 - 1
_SKIPS = {
    "no user": "with no user",
    "returns": "with a quantity of 0 or less",
    "unreadable": "that are unreadable",
}


@dataclass(frozen=True)
class Events:
    """A validated log, in time order. A long one lies in a temporary file."""

    rows: Spool
    """`user` and `item`, then whichever of `time` (epoch seconds), `rating`, `event` and `session` there are,
    and the columns of context that were asked for."""
    columns: dict[str, str]
    """The source's name for each column that was used."""
    skipped: dict[str, int]
    """How many rows were left out, by reason."""

    @property
    def table(self) -> pl.DataFrame:
        """All of it, in memory."""
        return self.rows[:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "Events":
        return Events(self.rows.cut(rows) if rows.step is None else Spool.of([self.table[rows]]), self.columns, {})

    @cached_property
    def numbered(self) -> Numbered:
        return Numbered(self.rows)

    def summary(self) -> dict[str, Any]:
        """Counts, the time span, and the shares of repeats and of tied timestamps."""
        return {"columns": self.columns, "events": len(self), "skipped": self.skipped} | self.numbered.summary()


def read_events(
    source: Source,
    *,
    user: Choice = None,
    item: Choice = None,
    time: Choice = None,
    rating: Choice = None,
    event: Choice = None,
    session: Choice = None,
    quantity: Choice = None,
    context: Collection[str] = (),
    time_format: str | None = None,
    guests: Collection[str | int] | None = None,
    skip_bad_rows: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
) -> Events:
    """Read events from a path, several paths, `-` for standard input, or a table.

    Columns are found by their names. Pass a name to choose one, or False to do without it. `guests` lists the
    user ids that mean "nobody", and `context` the further columns to keep, for a model that uses them.
    With `skip_bad_rows`, unreadable rows are counted instead of refused.
    """
    chosen = {"user": user, "item": item, "time": time, "rating": rating, "event": event}
    wanted = [name for name in log_columns([context] if isinstance(context, str) else context) if name not in FIELDS]
    further = {name: name not in CALENDAR for name in wanted}
    layout = event_layout(chosen | {"session": session, "quantity": quantity}, further)
    sheets = read_sheets(source, layout, FileOptions(encoding, separator, skip_bad_rows))
    if not sheets:
        raise InputError("There are no events to read.")
    if guests is not None:
        guests = [id_text(guest, "guest") for guest in ([guests] if isinstance(guests, str | int) else guests)]
    for role in ("user", "item", "session", "event", *(OTHER + name for name in wanted)):
        undo_spreadsheet(sheets, role)
    for sheet in in_turn(sheets):
        _clean(sheet, guests)
    for file in by_source(sheets, "user") if guests is None else ():
        ask_about_guests(file)
    timed = [sheet for sheet in sheets if "time" in sheet]
    if timed and (untimed := [sheet for sheet in sheets if "time" not in sheet]):
        raise InputError(
            f"{timed[0].source} has a time column and {untimed[0].source} has none, so their events cannot be "
            "put in order. Add one, or pass --time none to keep the order of the files."
        )
    clean_times(timed, time_format)
    events = _joined(sheets)
    if sheets[0].from_file:
        log.info("Columns: %s.", ", ".join(f"{role} = {quoted(name)}" for role, name in events.columns.items()))
        if not timed:
            log.info("There is no time column, so events are taken in the order of the file.")
    skips = "; ".join(f"{count:,} {_SKIPS[reason]}" for reason, count in events.skipped.items())
    if not len(events):
        names = ", ".join(sheet.source for sheet in sheets[:3])
        raise InputError(f"There are no usable rows in {names}." + (f" Rows skipped: {skips}." if skips else ""))
    if skips:
        log.warning("Rows skipped: %s.", skips)
    return events


def as_events(source: Source, context: Collection[str] = ()) -> Events:
    return source if isinstance(source, Events) else read_events(source, context=context)


def _clean(sheet: Sheet, guests: Collection[Any] | None) -> None:
    if "user" not in sheet:
        sheet.table = sheet.table.rename({"session": "user"})
        sheet.columns = {"user": sheet.columns.pop("session")} | sheet.columns
    clean_ids(sheet, "user")
    skip_guests(sheet, guests)
    clean_ids(sheet, "item")
    sheet.refuse(sheet["item"].is_null(), "item", "is not an id")
    if "session" in sheet:
        clean_ids(sheet, "session")
    if "quantity" in sheet:
        skip_returns(sheet)
    if "rating" in sheet:
        clean_ratings(sheet)
    if "event" in sheet:
        clean_ids(sheet, "event")
    for role in _context_of(sheet):
        if sheet[role].dtype == pl.Boolean or sheet[role].dtype.is_temporal():
            sheet[role] = sheet[role].cast(pl.String)
        clean_ids(sheet, role)
    if "time" in sheet:
        prepare_times(sheet)


def _context_of(sheet: Sheet) -> list[str]:
    return [role for role in sheet.table.columns if role.startswith(OTHER)]


def _joined(sheets: Sequence[Sheet]) -> Events:
    def kept(sheet: Sheet) -> dict[str, str]:
        return {role.removeprefix(OTHER): role for role in (*filter(sheet.__contains__, FIELDS), *_context_of(sheet))}

    rows = Spool([sheet.part.picked(kept(sheet)) for sheet in sheets])
    if len(rows) > MOST_EVENTS:
        raise InputError(f"A log may have {MOST_EVENTS:,} events. Split it, and train with --resume.")
    columns = {role.removeprefix(OTHER): name for sheet in reversed(sheets) for role, name in sheet.columns.items()}
    skipped = dict(sum((sheet.skipped for sheet in sheets), Counter()))
    return Events(rows.sorted_by("time") if "time" in rows.columns else rows, columns, skipped)
