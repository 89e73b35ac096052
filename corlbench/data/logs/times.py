"""Reading a column of times: dates as people spell them, or plain numbers."""

import functools
import re
import warnings
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from corlbench.core.episodes import Array
from corlbench.data.logs.columns import Columns, is_text
from corlbench.data.logs.numbers import Fault, first_row

_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.]) ?(?P<second>\d{1,2})[-/.] ?(?P<year>\d{4}|\d{2})\b"
DATE = re.compile(r"\d+[-/.] ?\d+[-/.] ?\d+|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d\d?,?)[ -]\d{2,4}\b")
"""What tells a label that is a date from one such as "week 3"."""
_NUMBER = r"^[-+]?\d*[.,]?\d*([eE][-+]?\d+)?$"
_CLOCK = r"^\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm]|Z|[-+]\d\d:?\d\d)?$"
_ZONE = r":\d\d(?:[.,]\d+)? ?(?:(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?|Z|UTC|GMT)$"
_YEAR_2000, _YEAR_2100 = 946_684_800, 4_102_444_800
DAY = 86_400


@attrs.frozen(eq=False)
class Times:
    column: str
    values: Array
    dated: bool = False
    """Whether they are seconds since 1970. Dates with no zone count as UTC."""
    absolute: bool = False
    """Whether a change of the clocks cannot have set them back."""
    utc_offsets: Array | None = None


def read_times(columns: Columns, time: str | None, date: str | None, day_first: bool | None) -> Times | None:
    """From a column of times, one of dates, or a date beside a time of day."""
    if time is None:
        return None if date is None else read_time_column(columns, date, day_first)
    values = _as_text_if_clock(columns.single_values(time))
    if values.null_count:
        raise columns.fault(time, first_row(values.is_null()) or 0, "it has no time")
    if not (is_text(values) and _all_match(values, _CLOCK)):
        return read_time_column(columns, time, day_first)
    on_first_day = pc.replace_substring_regex(values, "^(.)", r"1970-01-01 \1")
    clock = _checked(_from_text(time, on_first_day, None, functools.partial(columns.fault, time)), values, columns)
    if date is None:
        return attrs.evolve(clock, dated=False, absolute=False)
    days = read_time_column(columns, date, day_first)
    if not days.dated:
        raise columns.fault(date, 0, "it is not a date")
    return attrs.evolve(clock, values=days.values // DAY * DAY + clock.values)


def read_time_column(columns: Columns, name: str, day_first: bool | None) -> Times:
    values, fault = columns.single_values(name), functools.partial(columns.fault, name)
    if is_text(values) and not _all_match(values, _NUMBER):
        times = _from_text(name, values, day_first, fault)
    elif pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        times = _from_timestamps(name, values)
    else:
        numbers = values.to_pandas().dt.total_seconds().to_numpy() if pa.types.is_duration(values.type) else values
        seconds, dated = _from_numbers(columns.as_numbers(numbers, fault).astype(np.float64))
        times = Times(name, seconds, dated, absolute=dated)
    return _checked(times, values, columns)


def _checked(times: Times, given: Any, columns: Columns) -> Times:
    if not np.isfinite(times.values).all():
        row = int(np.isfinite(times.values).argmin())
        shown = given[row].as_py() if is_text(given) else None
        raise columns.fault(times.column, row, f"{shown!r} is not a date or a time" if shown else "it has no time")
    return times


def _as_text_if_clock(values: Any) -> Any:
    return values.cast(pa.large_string()) if pa.types.is_time(values.type) else values


def _all_match(text: Any, pattern: str) -> bool:
    """The first rows usually settle it."""
    return all(pc.all(pc.match_substring_regex(rows, pattern), min_count=0).as_py() for rows in (text[:100], text))


def _from_timestamps(name: str, values: Any) -> Times:
    seconds = _seconds(pd.to_datetime(values.to_pandas(), utc=True))
    if getattr(values.type, "tz", None) is None:
        return Times(name, seconds, dated=True)
    local = _seconds(pd.to_datetime(values.to_pandas().dt.tz_localize(None), utc=True))
    return Times(name, seconds, dated=True, absolute=True, utc_offsets=(local - seconds).round())


def _seconds(dates: Any) -> Array:
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), np.float64)


def _from_numbers(numbers: Array) -> tuple[Array, bool]:
    """Unix times in any unit, and dates such as 20240105, are told by their size."""
    low, high = numbers.min(), numbers.max()
    for per_second in (1, 1e3, 1e6, 1e9):
        if low / per_second >= _YEAR_2000 and high / per_second < _YEAR_2100:
            return numbers / per_second, True
    if low > 2000_00_00 and high < 2100_00_00 and (numbers % 1 == 0).all():
        days, which = np.unique(numbers.astype(np.int64), return_inverse=True)
        dates = pd.to_datetime(days.astype(str), format="%Y%m%d", utc=True, errors="coerce")
        if not dates.hasnans:
            return _seconds(dates)[which], True
    return numbers, False


def _from_text(name: str, text: Any, day_first: bool | None, fault: Fault) -> Times:
    if (partial := first_row(pc.invert(pc.match_substring_regex(text, rf"\d{{4}}|{DATE.pattern}")))) is not None:
        # pandas would take what is missing from today's date.
        raise fault(partial, f"{text[partial].as_py()!r} is not a date or a time")
    year_last = pc.extract_regex(text, _YEAR_LAST)
    if year_last.null_count < len(text):
        day_first = _is_day_first(text, year_last, fault) if day_first is None else day_first
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\4-\3-\1" if day_first else r"\4-\1-\3")
        text = pc.replace_substring_regex(text, r"^(\d\d-\d\d?-\d)", r"20\1")
    encoded = text.dictionary_encode()
    spellings = encoded.dictionary.to_pandas()
    seconds = np.full(len(spellings) + 1, np.nan)  # the last stands for blanks
    with warnings.catch_warnings(action="ignore"):
        # From the fastest to the most forgiving, each on what those before it left.
        for form in ("ISO8601", guess_datetime_format(spellings[0]) or "mixed", "mixed"):
            left = np.flatnonzero(np.isnan(seconds[:-1]))
            seconds[left] = _seconds(pd.to_datetime(spellings[left], format=form, utc=True, errors="coerce"))
    codes = encoded.indices.fill_null(-1).to_numpy()
    if not _all_match(encoded.dictionary, _ZONE):
        return Times(name, seconds[codes], dated=True)
    offsets = np.append(_utc_offsets(encoded.dictionary), 0)
    return Times(name, seconds[codes], dated=True, absolute=True, utc_offsets=offsets[codes])


def _utc_offsets(text: Any) -> Array:
    zones = pc.extract_regex(text, _ZONE)
    hours, minutes = (
        pc.utf8_lpad(zones.field(part), 2, "0").cast(pa.int32()).to_numpy() for part in ("hours", "minutes")
    )
    return np.where(pc.equal(zones.field("sign"), "-"), -60, 60) * (60 * hours + minutes)


def _is_day_first(text: Any, parts: Any, fault: Fault) -> bool:
    first, second = (pc.struct_field(parts, name).cast(pa.int8()) for name in ("first", "second"))
    days_lead, months_lead = (pc.max(numbers).as_py() > 12 for numbers in (first, second))
    if days_lead != months_lead:
        return bool(days_lead)
    row = pc.index(pc.greater(second, 12) if days_lead else pc.not_equal(first, second), True).as_py()
    if days_lead:
        raise fault(row, f"{text[row].as_py()!r} has its month first, and other dates have their day first")
    if row < 0 or parts[row]["mark"].as_py() == ".":  # nobody writes month.day.year
        return True
    raise fault(
        row,
        f"the date {text[row].as_py()!r} could have its day or its month first. "
        "Set day_first to true or false (--day-first, --month-first)",
    )
