"""Ids are opaque text. `7` and `"7"` are one id, and `"007"` is another."""

import numbers
import uuid
from collections.abc import Collection

import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.sheet import Sheet

LONGEST_ID = 1024  # bytes of UTF-8
INTEGER = r"^(0|-?[1-9][0-9]*)$"
FLOATED = r"^(0|-?[1-9][0-9]*)[.,]00?$"
EXACT_FLOATS = 2**53
GUEST_WORDS = ["null", "none", "nan", "na", "n/a", "#n/a", "<na>", "nil", "undefined", "unknown", "guest"]
GUEST_WORDS += ["anonymous", "anon", "(not set)", "(null)", "\\n", "-", "?", "-1", "0"]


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
        sheet[role] = ids.cast(pl.String)
        if not sheet.typed:
            _undo_spreadsheet(sheet, role)
        lengths = sheet[role].str.len_bytes()
        if lengths.min() == 0:
            sheet[role] = sheet[role].replace("", None)
        sheet.refuse(lengths > LONGEST_ID, role, f"is longer than the {LONGEST_ID:,} bytes that an id may take")
    elif not ids.dtype.is_integer():
        raise InputError(
            f"{sheet.source}: column {quoted(sheet.columns[role])} holds {ids.dtype}, but ids are text or integers."
        )


def _undo_spreadsheet(sheet: Sheet, role: str) -> None:
    """Remove padding, and the `.0` that a tool adds when it takes a column of ids for numbers."""
    joined = sheet[role].str.join("").cast(pl.Binary)[0]
    if joined.isascii() and not any(suspect in joined for suspect in b" \t\n.,+"):
        return
    if not sheet[role].unique().str.contains(r"^\s|\s$|[.,]0+$|E\+").any():
        return
    ids = sheet[role] = sheet[role].str.strip_chars()
    distinct = ids.unique().drop_nulls()
    floated = distinct.str.contains(FLOATED)
    others = distinct.filter(~floated & ~distinct.str.to_lowercase().is_in([*GUEST_WORDS, ""]))
    # Among ids such as 1.1 or A7, a 1.0 is meant as it is written.
    mostly = floated.sum() > len(others) and not others.str.contains(r"^-?[0-9]+[.,][0-9]+$").any()
    if mostly or others.str.contains(INTEGER).all():
        ids = sheet[role] = ids.str.replace(FLOATED, "${1}")
    rounded = ids.str.contains(r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$")
    sheet.refuse(rounded, role, "is an id that a spreadsheet has rounded; export the column as text")


def skip_guests(sheet: Sheet, guests: Collection[str] | None) -> None:
    """Drop the rows that have no user. `guests` are the ids that mean that; None to look out for some."""
    if guests:
        sheet.skip(sheet["user"].cast(pl.String).is_in(list(guests)), "no user")
    if sheet.from_file:
        if guests is None and len(sheet.table) >= 1000:
            _ask_about_guests(sheet)
        sheet.skip(sheet["user"].is_null(), "no user")
    else:
        sheet.refuse(sheet["user"].is_null(), "user", "is not an id")


def _ask_about_guests(sheet: Sheet) -> None:
    users = sheet["user"].alias("user")
    # An id with 1% of the rows is missing from a sample of this size less than once in 10^13 times.
    distinct = users.sample(3000, with_replacement=True, seed=0).unique().sort()
    for suspect in distinct.filter(distinct.cast(pl.String).str.to_lowercase().is_in(GUEST_WORDS)):
        count = int((users == suspect).sum())
        if count <= len(users) / 100:
            continue
        # Many logs number their users from 0, so that id is suspect only if it dwarfs all others.
        if str(suspect) == "0":
            busiest = users.filter(users != suspect).unique_counts().to_numpy().max(initial=0)
            if count <= 5 * busiest:
                continue
        raise InputError(
            f"{sheet.source}: the user {quoted(suspect)} has {count:,} of {len(users):,} rows. Does it mark "
            f"guests? If so, skip them with --guest {quoted(suspect)}; if it is a real user, pass --no-guests. "
            "In Python, give read_events guests=[...] or guests=[]."
        )
