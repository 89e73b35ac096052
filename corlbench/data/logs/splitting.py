"""Cutting one log into stages. Rows added at its end never move an earlier boundary."""

import re

import attrs
import numpy as np

from corlbench.core.episodes import Array
from corlbench.data.logs.log import Log
from corlbench.util.errors import InputError
from corlbench.util.settings import positive

_DAY = 86_400
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": _DAY, "week": 7 * _DAY, "month": 0}
_SHORT_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "daily": "day"}
_FIRST_MONDAY = 4 * _DAY


@attrs.frozen(kw_only=True)
class Split:
    """An episode belongs to the stage in which it began."""

    time: float | str | None = None
    """A length such as "7 days", a calendar unit such as "week", or a number in the time column's unit."""
    column: str | None = None
    episodes: int | None = attrs.field(default=None, validator=positive)

    def __attrs_post_init__(self) -> None:
        if [self.time, self.column, self.episodes].count(None) != 2:
            raise InputError("give exactly one of the keys 'time', 'column' and 'episodes'")
        if self.time is not None and (_period(self.time)[0] if isinstance(self.time, str) else self.time) <= 0:
            raise InputError(f"time: must be above 0, not {self.time}")

    def stages(self, log: Log) -> list[Array]:
        """The numbers of each stage's episodes. A period without any makes no stage."""
        if self.episodes is not None:
            keys = np.arange(len(log.episodes)) // self.episodes
        elif self.column is not None:
            if log.groups is None:
                raise InputError(f"split: it has no column {self.column!r}; import it with --column group=NAME")
            keys = log.groups
        else:
            keys = self._periods(log)
        order = np.argsort(keys, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)

    def _periods(self, log: Log) -> Array:
        times = log.episodes.times
        if times is None:
            raise InputError("split: it has no time column. Name one `time`, or map it with `columns`")
        if isinstance(self.time, str) and not log.dated:
            raise InputError(f"split: its times are not dates, so give a number in their unit, not {self.time!r}")
        if len(times) > 1 and not log.dated and np.ptp(times) == 0:
            raise InputError(f"split: every episode begins at the time {times[0]:g}, so the clock restarts in each")
        if not isinstance(self.time, str):
            return (times - times.min()) // self.time
        if log.utc_offsets is not None:  # days begin at the log's own midnight
            times = times + log.utc_offsets
        count, unit, calendar = _period(self.time)
        if unit == "month":
            months = times.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
            return (months - months.min()) // count
        origin = _FIRST_MONDAY if calendar else times.min() // _DAY * _DAY
        return (times - origin) // (count * _UNITS[unit])


def _period(text: str) -> tuple[float, str, bool]:
    """A count, a unit, and whether the text is the unit alone."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)?\s*([a-z]+)\s*", text.casefold())
    unit = match and _SHORT_UNITS.get(match[2], re.sub(r"(s|ly)$", "", match[2]))
    if match is None or unit not in _UNITS:
        raise InputError(f'time: expected a period such as "day", "week", "month", "12 hours" or "7d", not {text!r}')
    return float(match[1] or 1), unit, match[1] is None
