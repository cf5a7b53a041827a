"""Times, in every way that logs write them, as seconds since 1970. A time with no zone is taken as UTC."""

import datetime
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from driftrec.errors import InputError, SettingError, quoted
from driftrec.events.sheet import Sheet, by_source, in_turn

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
    """Parse each sheet's `time`. What numbers count is decided once for a file, and whether days or months come first
    once for all of them."""
    numberings = {file[0].source: _Numbering.of(file) for file in by_source(sheets, "time")}
    only, doubtful = [0, 0], []
    for sheet in in_turn(sheets):
        pair = _readings(sheet, time_format, numberings[sheet.source])
        if pair[0].null_count() or pair[0].ne_missing(pair[1]).any():
            only = [only[k] + int((pair[k].is_not_null() & pair[1 - k].is_null()).sum()) for k in (0, 1)]
            sheet["day first"], sheet["month first"] = pair
            doubtful.append(sheet)
        else:
            sheet["time"] = pair[0]
    for sheet in in_turn(doubtful):
        differ = sheet["day first"].ne_missing(sheet["month first"])
        if bool(only[0]) == bool(only[1]) and differ.any():
            first = differ.arg_true()[0]
            cause = "some dates have the day first and others the month" if only[0] else "every date fits both"
            raise InputError(
                f"{sheet.where(first, 'time')}: does {quoted(sheet['time'][first])} have the day or the month first? "
                f"In this column {cause}. Give the format with --time-format (time_format= in Python): "
                '"day-first", "month-first", or one such as "%d/%m/%Y".'
            )
        times = sheet["month first" if only[1] else "day first"]
        sheet.table = sheet.table.drop("day first", "month first")
        expected = f"in the format {quoted(time_format)}" if time_format else "that is known without --time-format"
        sheet.replace("time", times, times.is_null(), f"is not a time {expected}")


def prepare_times(sheet: Sheet) -> None:
    """Join a day to its time, and add the column `number`: each time that is written as one."""
    if "date" in sheet:
        _join_date(sheet)
    raw = sheet["time"]
    if raw.dtype.is_nested() or raw.dtype in (pl.Boolean, pl.Binary):
        name = quoted(sheet.columns["time"])
        raise InputError(f"{sheet.source}: column {name} holds {raw.dtype}. Choose another with --time.")
    if raw.dtype in (pl.Datetime, pl.Date):
        return
    raw = raw if raw.dtype.is_numeric() else raw.cast(pl.String)
    if (values := _numbers(raw)).null_count() > raw.null_count():
        values = _numbers(raw.str.strip_chars().str.replace(",", "."))
    sheet["number"] = values


class _Numbering(NamedTuple):
    """What a file's whole column says of the numbers in it."""

    among_dates: bool = False
    telling: pl.Series | None = None
    """A few of them, with which any others are scaled as they would be with all."""

    @classmethod
    def of(cls, file: Sequence[Sheet]) -> "_Numbering":
        if "number" not in file[0]:
            return cls()
        counts = [(sheet.peek("number").count(), sheet.part.rows) for sheet in file]
        among_dates = 2 * sum(count for count, _ in counts) <= sum(rows for _, rows in counts) and any(
            sheet.peek("time").count() > count for sheet, (count, _) in zip(file, counts, strict=True)
        )
        if len(file) == 1:
            return cls(among_dates)
        telling = []
        for sheet in file:
            values = cls(among_dates).plausible(sheet.peek("number")).drop_nulls()
            odd = values % 1 > 0 if (packed := _packed(values)) is None else packed.is_null()
            telling += [values.min(), values.max(), *values.filter(odd).head(1)]
        return cls(among_dates, pl.Series(telling, dtype=pl.Float64))

    def plausible(self, values: pl.Series) -> pl.Series:
        """Among dates, a small number is a mistake."""
        return (values.set(values < 1e8, None) if self.among_dates else values).fill_nan(None)

    def seconds(self, values: pl.Series, name: str) -> pl.Series:
        values = self.plausible(values)
        return _scaled(values if self.telling is None else pl.concat([values, self.telling]), name)[: len(values)]


def _readings(sheet: Sheet, time_format: str | None, numbering: _Numbering) -> tuple[pl.Series, pl.Series]:
    """The times if days come first, and if months do. Nulls mark what cannot be read that way."""
    raw = sheet["time"]
    if "number" not in sheet:
        return (times := _epoch(raw)), times
    values, sheet.table = sheet["number"], sheet.table.drop("number")
    if time_format not in (None, "day-first", "month-first"):
        return (times := _formatted(raw.cast(pl.String).str.strip_chars(), str(time_format))), times
    times = numbering.seconds(values, sheet.columns["time"])
    if values.null_count() == raw.null_count():
        return times, times
    text = raw.cast(pl.String).str.strip_chars()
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


def _extent(values: pl.Series) -> tuple[Any, ...]:
    return values.min(), values.max()


def _packed(values: pl.Series) -> pl.Series | None:
    """The times, if all lie where 20240131 or 20240131235959 would. Null where one is no date."""
    low, high = _extent(values)
    for digits, packed in ((1, "%Y%m%d"), (10**6, "%Y%m%d%H%M%S")):
        if low is not None and low >= 1990_01_01 * digits and high < 2100_00_00 * digits:
            return _formatted(values.cast(pl.Int64).cast(pl.String), packed)
    return None


def _scaled(values: pl.Series, name: str) -> pl.Series:
    """Seconds from numbers: counts since 1970 in any unit, 20240131, or a spreadsheet's days."""
    low, high = _extent(values)
    if low is None:
        return values
    if (times := _packed(values)) is not None and times.null_count() == values.null_count():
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
