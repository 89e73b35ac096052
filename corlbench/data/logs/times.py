"""Reading a column of times: dates as people spell them, or plain numbers."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from corlbench.core.episodes import Array
from corlbench.data.logs.columns import Columns, is_text
from corlbench.util.errors import InputError

_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.]) ?(?P<second>\d{1,2})[-/.] ?(?P<year>\d{4}|\d{2})\b"
DATE = re.compile(r"\d+[-/.] ?\d+[-/.] ?\d+|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d\d?,?)[ -]\d{2,4}\b")
"""What tells a label that is a date from one such as "week 3"."""
_YEAR_2000, _YEAR_2100 = 946_684_800, 4_102_444_800

Fault = Callable[[int, str], InputError]


def read_times(cells: Columns, name: str, day_first: bool | None) -> tuple[Array, bool]:
    """Each row's time, and whether these are dates. Dates are seconds since 1970; those with no zone count as UTC."""
    values, fault = cells.get(name), functools.partial(cells.fault, name)
    if is_text(values) and not pc.all(pc.match_substring_regex(values, r"^[-+]?\d*[.,]?\d*([eE][-+]?\d+)?$")).as_py():
        times, dated = _from_text(values, day_first, fault), True
    elif isinstance(values, pa.Array) and (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        times, dated = _seconds(pd.to_datetime(values.to_pandas(), utc=True)), True
    else:
        if isinstance(values, pa.Array) and pa.types.is_duration(values.type):
            values = values.to_pandas().dt.total_seconds().to_numpy()
        times, dated = _from_numbers(cells.as_numbers(values, fault).reshape(len(values)).astype(np.float64))
    if not np.isfinite(times).all():
        row = int(np.isfinite(times).argmin())
        shown = values[row].as_py() if is_text(values) else None
        raise fault(row, f"{shown!r} is not a date or a time" if shown else "it has no time")
    return times, dated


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


def _from_text(text: Any, day_first: bool | None, fault: Fault) -> Array:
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
    return seconds[encoded.indices.fill_null(-1).to_numpy()]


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
