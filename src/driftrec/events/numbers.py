"""Ratings, quantities and prices."""

import math
from typing import Any

import polars as pl

from driftrec.errors import InputError, quoted
from driftrec.events.sheet import Sheet, blank

LARGEST_RATING = 1e30
# 4,5 has a decimal comma. 1,200 could be either that or a thousand and more, so it stays unread.
_DECIMAL_COMMA = r"^(-?\d+),(\d{1,2}|\d{4,})$", "${1}.${2}"


def rating_number(rating: Any) -> float:
    try:
        number = float(rating)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= LARGEST_RATING:
        raise InputError(f"A rating must be a finite number, not {quoted(rating)}.")
    return number


def _clean(sheet: Sheet, role: str, rewrite: pl.Expr, problem: str) -> None:
    raw = sheet[role]
    if not (raw.dtype.is_numeric() or raw.dtype == pl.Boolean):
        if raw.dtype.is_nested() or raw.dtype.is_temporal():
            raise InputError(f"{sheet.source}: column {quoted(sheet.columns[role])} holds {raw.dtype}, not numbers.")
        raw = raw.cast(pl.String)
    values = raw.cast(pl.Float64, strict=False)
    unread = values.is_null() & raw.is_not_null()
    if unread.any():
        values = raw.str.strip_chars().to_frame("text").select(rewrite).to_series().cast(pl.Float64, strict=False)
        unread = values.is_null() & ~blank(raw)
    sheet.replace(role, values, unread | values.is_nan() | (values.abs() > LARGEST_RATING), problem)


def clean_ratings(sheet: Sheet) -> None:
    _clean(
        sheet,
        "rating",
        pl.col("text").str.replace(*_DECIMAL_COMMA),
        "is not a finite number such as 4.5 or 4,5 (a missing rating is null or empty)",
    )


def amounts(texts: pl.Series) -> pl.Series:
    """Numbers from cells such as $1,299.50 and 12,5 €. What is no amount, such as the code 007, is null."""
    text = pl.col("text").str.replace_all(r"[\p{Sc}\s']", "")
    english = text.str.contains(r"^-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})$")
    continental = text.str.contains(r"^-?\d{1,3}(\.\d{3})+,\d+$")
    plain = pl.when(english).then(text.str.replace_all(",", "")).when(continental).then(text.str.replace_all(r"\.", ""))
    number = plain.otherwise(text).str.replace(*_DECIMAL_COMMA).cast(pl.Float64, strict=False)
    return (
        texts.to_frame("text")
        .select(pl.when(number.is_finite() & ~text.str.contains(r"^0\d")).then(number))
        .to_series()
    )


def skip_returns(sheet: Sheet) -> None:
    """Only the sign of a quantity matters, so its separators need not be understood."""
    if sheet["quantity"].dtype.is_float():
        sheet["quantity"] = sheet["quantity"].fill_nan(None)
    _clean(sheet, "quantity", pl.col("text").str.replace_all(r"[\s.,']", ""), "is not a number")
    sheet.skip(sheet["quantity"] <= 0, "returns")
    sheet.table = sheet.table.drop("quantity")
