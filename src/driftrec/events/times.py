"""Times, in every way that logs write them, as seconds since 1970. A time with no zone is taken as UTC."""

import datetime
import numbers
from collections.abc import Sequence

import numpy as np
import polars as pl

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.sheet import Sheet

LARGEST_SECONDS = 1e11  # The year 5138. A larger number is in a smaller unit.
LARGEST_NUMBER = 1e20
SPREADSHEET_EPOCH = 25_569  # 1970-01-01, as a spreadsheet counts days

_ISO = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z"]
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<date>.+?)"
    r"(?:[T, ]+(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))?\s*(?<half>[AP]M)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)
_PLAIN_DATES = ["%Y-%m-%d", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y"]


def seconds(time: object) -> float:
    """One time, from a number, a datetime or ISO text."""
    if type(time) in (float, int) and abs(time) < LARGEST_SECONDS:  # type: ignore[arg-type]
        return float(time)  # type: ignore[arg-type]
    value = time
    try:
        if isinstance(value, np.datetime64):
            value = float((value - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        elif isinstance(value, str | datetime.date):
            moment = datetime.datetime.fromisoformat(value if isinstance(value, str) else value.isoformat())
            value = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(float(value)) < LARGEST_NUMBER:
            value = float(value)
            while abs(value) >= LARGEST_SECONDS:
                value /= 1000
            return value
    except (ValueError, OverflowError):
        pass
    raise InputError(f"A time must be seconds since 1970 or a datetime, not {quoted(time)}.")


def time_text(time: float) -> str:
    try:
        return f"{datetime.datetime.fromtimestamp(time, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return f"{time:.0f}"


def clean_times(sheets: Sequence[Sheet], time_format: str | None) -> None:
    """Parse each sheet's `time`. Whether days or months come first is decided once, for all of them."""
    readings = [_readings(sheet, time_format) for sheet in sheets]
    only = [sum(int((pair[k].is_not_null() & pair[1 - k].is_null()).sum()) for pair in readings) for k in (0, 1)]
    for sheet, (day_first, month_first) in zip(sheets, readings, strict=True):
        differ = day_first.ne_missing(month_first)
        if bool(only[0]) == bool(only[1]) and differ.any():
            first = differ.arg_true()[0]
            value = sheet["time"][first]
            cause = "some dates have the day first and others the month" if only[0] else "every date fits both"
            raise InputError(
                f"{sheet.source}, {sheet.place(sheet['row'][first])}, column {quoted(sheet.columns['time'])}: "
                f"does {quoted(value)} have the day or the month first? In this column {cause}. Give the format "
                'with --time-format (time_format= in Python): "day-first", "month-first", or one such as "%d/%m/%Y".'
            )
        times = month_first if only[1] else day_first
        expected = f"in the format {quoted(time_format)}" if time_format else "that is known without --time-format"
        sheet.replace("time", times, times.is_null(), f"is not a time {expected}")


def _readings(sheet: Sheet, time_format: str | None) -> tuple[pl.Series, pl.Series]:
    """The times if days come first, and if months do. Nulls mark what cannot be read that way."""
    if "date" in sheet:
        _join_date(sheet)
    raw, name = sheet["time"], sheet.columns["time"]
    if raw.dtype in (pl.Datetime, pl.Date):
        return (times := _epoch(raw)), times
    if raw.dtype.is_nested() or raw.dtype in (pl.Boolean, pl.Binary):
        raise InputError(f"{sheet.source}: column {quoted(name)} holds {raw.dtype}. Choose another with --time.")
    if time_format not in (None, "day-first", "month-first"):
        return (times := _formatted(raw.cast(pl.String).str.strip_chars(), str(time_format))), times
    if not raw.dtype.is_numeric():
        raw = raw.cast(pl.String)
    if (values := _numbers(raw)).null_count() == raw.null_count():
        return (times := _scaled(values, name)), times
    text = raw.str.strip_chars()
    values = _numbers(text.str.replace(",", "."))
    if values.count() > len(values) / 2:
        times = _scaled(values, name)
    else:  # Among dates, a small number is a mistake.
        times = _scaled(values.set(values < 1e8, None), name)
    for iso in _ISO:
        if text.head(100).str.to_datetime(iso, strict=False).count():
            times = times.fill_null(_formatted(text, iso).set(~text.str.contains(r"^\d{4}-"), None))
    unread = text.filter(times.is_null()).drop_nulls().unique()
    if unread.is_empty():
        return times, times
    day_first, month_first = (
        times.fill_null(text.replace_strict(unread, _written(unread, order), default=None))
        for order in (
            "%m-%d" if time_format == "month-first" else "%d-%m",
            "%d-%m" if time_format == "day-first" else "%m-%d",
        )
    )
    return day_first, month_first


def _join_date(sheet: Sheet) -> None:
    """Join a column of days to one that holds only the time of day."""
    clock = sheet["time"].cast(pl.String).str.strip_chars().str.replace(r"^1899-12-3[01] ", "")
    if clock.str.contains(r"^\d\d?:\d\d").any():
        days = sheet["date"].cast(pl.String).str.strip_chars().str.replace(r" 00:00:00(\.0+)?$", "")
        sheet["time"] = days + " " + clock
        sheet.columns["time"] = f"{sheet.columns['date']} + {sheet.columns['time']}"
    sheet.table = sheet.table.drop("date")
    del sheet.columns["date"]


def _numbers(raw: pl.Series) -> pl.Series:
    if raw.dtype == pl.String and (whole := raw.cast(pl.Int64, strict=False)).null_count() == raw.null_count():
        raw = whole  # Twice as fast as parsing floats.
    return raw.cast(pl.Float64, strict=False)


def _scaled(values: pl.Series, name: str) -> pl.Series:
    """Seconds from numbers: counts since 1970 in any unit, 20240131, or a spreadsheet's days."""
    values = values.fill_nan(None)
    low, high = values.to_frame("x").select(low=pl.col("x").min(), high=pl.col("x").max()).row(0)
    if low is None:
        return values
    for digits, packed in ((1, "%Y%m%d"), (10**6, "%Y%m%d%H%M%S")):
        if low >= 1990_01_01 * digits and high < 2100_00_00 * digits:
            times = _formatted(values.cast(pl.Int64).cast(pl.String), packed)
            if times.null_count() == values.null_count():
                return times
    if low > 30_000 and high < 70_000 and ("date" in name.lower() or (values % 1 > 0).any()):
        return ((values - SPREADSHEET_EPOCH) * 86_400).round(3)
    if max(-low, high) < LARGEST_SECONDS:
        return values
    scaled = values.set(values.abs() >= LARGEST_NUMBER, None).to_numpy(writable=True)
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        scaled[np.abs(scaled) >= LARGEST_SECONDS] /= 1000
    return pl.Series(scaled, nan_to_null=True)


def _epoch(moments: pl.Series) -> pl.Series:
    return moments.dt.epoch("us") / 1e6


def _formatted(text: pl.Series, time_format: str) -> pl.Series:
    try:
        return _epoch(text.str.to_datetime(time_format.replace(".%f", "%.f"), strict=False))
    except pl.exceptions.PolarsError as error:
        raise SettingError(f"{quoted(time_format)} is not a usable time format: {quoted(error)}.") from None


def _written(text: pl.Series, order: str) -> pl.Series:
    """Dates as people write them, with or without a time of day and a zone."""
    date = pl.col("date").str.replace_all(r"[\s,./-]+", "-")
    short = date.str.contains(r"^\w\w?\w?-\w+-\d\d$")  # a year of two digits
    formats = [*_PLAIN_DATES, f"{order}-%Y"]
    day = (
        pl.when(short)
        .then(pl.coalesce(date.str.to_date(f.replace("%Y", "%y"), strict=False) for f in formats[1:]))
        .when(date.str.contains(r"\d{4}"))
        .then(pl.coalesce(date.str.to_date(f, strict=False) for f in formats))
    )

    def number(part: str) -> pl.Expr:
        return pl.col(part).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "PM"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * (1 - 2 * pl.col("sign").eq_missing("-"))
    total = day.dt.epoch("s") + 3600 * hour + 60 * (number("minute") - zone) + number("second")
    return text.str.extract_groups(_PARTS).struct.unnest().select(pl.when(hour <= 24).then(total)).to_series()
