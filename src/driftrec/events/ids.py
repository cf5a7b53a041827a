"""Ids are opaque text. `7` and `"7"` are one id, and `"007"` is another."""

import numbers
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence

import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.sheet import Sheet, by_source, in_turn, is_plain

LONGEST_ID = 1024  # bytes of UTF-8
INTEGER = r"^(0|-?[1-9][0-9]*)$"
FLOATED = r"^(0|-?[1-9][0-9]*)[.,]00?$"
EXACT_FLOATS = 2**53
GUEST_WORDS = {"null", "none", "nan", "na", "n/a", "#n/a", "<na>", "nil", "undefined", "unknown", "guest"}
GUEST_WORDS |= {"anonymous", "anon", "(not set)", "(null)", "\\n", "-", "?", "-1", "0"}


def id_text(value: object, role: str) -> str:
    """One id, as text."""
    if type(value) is str and 0 < len(value) <= LONGEST_ID and value.isascii():
        return value
    if type(value) is int and -(2**64) < value < 2**64:
        return str(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, str) and value:
        text = str.__str__(value)
    elif isinstance(value, bool):
        text = ""
    elif isinstance(value, numbers.Integral):
        text = str(int(value)) if int(value).bit_length() < 4 * LONGEST_ID else "9" * (LONGEST_ID + 1)
    else:
        exact = isinstance(value, float) and value.is_integer() and abs(value) < EXACT_FLOATS
        text = str(int(value)) if exact else ""  # type: ignore[call-overload]
    if not text:
        raise InputError(f"The {role} must be a text or an integer, and not empty; it is {quoted(value)}.")
    try:
        if len(text.encode()) > LONGEST_ID:
            raise InputError(f"The {role} {quoted(text)} is longer than {LONGEST_ID:,} bytes.")
    except UnicodeEncodeError:
        raise InputError(f"The {role} {quoted(text)} is not valid Unicode.") from None
    return text


def clean_ids(sheet: Sheet, role: str) -> None:
    """Leave the column as integers or text, with nulls for empty cells."""
    ids = sheet[role]
    if ids.dtype.is_float() or ids.dtype.is_decimal():
        values = ids.cast(pl.Float64).fill_nan(None)
        exact = 2**24 if ids.dtype == pl.Float32 else EXACT_FLOATS
        inexact = (values != values.floor()) | (values.abs() >= exact) if ids.dtype.is_float() else values % 1 != 0
        problem = "is a floating-point number that cannot stand for an id exactly; store ids as text"
        sheet.replace(role, ids.cast(pl.Int128 if ids.dtype.is_decimal() else pl.Int64, strict=False), inexact, problem)
    elif isinstance(ids.dtype, pl.String | pl.Categorical | pl.Enum | pl.Null):
        if ids.dtype != pl.String:
            sheet[role] = ids.cast(pl.String)
        lengths = sheet[role].str.len_bytes()
        if lengths.min() == 0:
            sheet[role] = sheet[role].replace("", None)
        sheet.refuse(lengths > LONGEST_ID, role, f"is longer than the {LONGEST_ID:,} bytes that an id may take")
    elif not ids.dtype.is_integer():
        raise InputError(
            f"{sheet.source}: column {quoted(sheet.columns[role])} holds {ids.dtype}, but ids are text or integers."
        )


def undo_spreadsheet(sheets: Sequence[Sheet], role: str) -> None:
    """Remove padding, and the `.0` that a tool adds when it takes a column of ids for numbers."""
    for file in by_source((sheet for sheet in sheets if not sheet.typed), role):
        if untidy := [sheet for sheet in file if not sheet.plain and _is_untidy(sheet.peek(role))]:
            floated = _is_floated(sheet.peek(role) for sheet in file)
            for sheet in in_turn(untidy):
                ids = sheet[role].str.strip_chars()
                sheet[role] = ids.str.replace(FLOATED, "${1}") if floated else ids
                rounded = ids.str.contains(r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$")
                sheet.refuse(rounded, role, "is an id that a spreadsheet has rounded; export the column as text")


def _is_untidy(ids: pl.Series) -> bool:
    if is_plain(ids.str.join("").cast(pl.Binary)[0]):
        return False
    return bool(ids.unique().str.contains(r"^\s|\s$|[.,]0+$|E\+").any())


def _is_floated(columns: Iterable[pl.Series]) -> bool:
    """Among ids such as 1.1 or A7, a 1.0 is meant as it is written."""
    hashes, all_integers = [], True
    for column in columns:
        ids = column.str.strip_chars().unique().drop_nulls()
        ids = ids.filter(~ids.str.to_lowercase().is_in([*GUEST_WORDS, ""]))
        floated = ids.str.contains(FLOATED)
        if ids.filter(~floated).str.contains(r"^-?[0-9]+[.,][0-9]+$").any():
            return False
        all_integers &= bool(ids.filter(~floated).str.contains(INTEGER).all())
        hashes.append(pl.DataFrame({"id": ids.hash(), "floated": floated}))
    distinct = pl.concat(hashes).unique()
    return all_integers or 2 * distinct["floated"].sum() > len(distinct)


def skip_guests(sheet: Sheet, guests: Collection[str] | None) -> None:
    """Drop the rows that have no user. `guests` are the ids that mean that."""
    if guests:
        sheet.skip(sheet["user"].cast(pl.String).is_in(list(guests)), "no user")
    if sheet.from_file:
        sheet.skip(sheet["user"].is_null(), "no user")
    else:
        sheet.refuse(sheet["user"].is_null(), "user", "is not an id")


def ask_about_guests(file: Sequence[Sheet]) -> None:
    def users() -> Iterator[pl.Series]:
        return (sheet.peek("user") for sheet in file if sheet.part.rows)

    rows = sum(sheet.part.rows + sheet.skipped.total() for sheet in file)
    if rows < 1000 or not file[0].from_file:
        return
    # An id with 1% of the rows is missing from a sample of this size less than once in 10^13 times.
    samples = (ids.sample(3000, with_replacement=True, seed=0) for ids in users())
    sampled = {user for ids in samples for user in ids.to_list()}
    for suspect in sorted(user for user in sampled if str(user).lower() in GUEST_WORDS):
        count = sum(int((ids == suspect).sum()) for ids in users())
        if count <= rows / 100:
            continue
        # Many logs number their users from 0, so that id is suspect only if it dwarfs all others.
        if str(suspect) == "0":
            counts = pl.concat(ids.filter(ids != suspect).value_counts() for ids in users()).group_by("user").sum()
            if count <= 5 * counts["count"].to_numpy().max(initial=0):
                continue
        raise InputError(
            f"{file[0].source}: the user {quoted(suspect)} has {count:,} of {rows:,} rows. Does it mark "
            f"guests? If so, skip them with --guest {quoted(suspect)}; if it is a real user, pass --no-guests. "
            "In Python, give read_events guests=[...] or guests=[]."
        )
