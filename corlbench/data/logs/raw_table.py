"""A log as a reader gives it, before its columns are mapped and checked."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import psutil

from corlbench.core.episodes import Array
from corlbench.util.errors import InputError

_BYTES_PER_NUMBER = 24
"""Loading holds up to three copies, of up to eight bytes each."""


@attrs.frozen
class Deferred:
    """A column that is read only if it is used, and only if there is room for it."""

    size: int
    """How many numbers the file says that it holds."""
    load: Callable[[], Any]
    rows: int | None = None
    """Needed only in a format whose columns can differ in length."""


@attrs.frozen(eq=False)
class RawTable:
    """Named columns with a row per step: arrays, Arrow arrays, Series, `Deferred`, or dicts of these."""

    columns: Mapping[str, Any]
    lines: Array | None = None
    """Each row's line in a text file, for errors."""
    dots_may_group: bool = False
    """Whether 1.234 may be a thousand, as in text that commas do not separate."""
    file: str = ""
    """Its name in errors, where a log has several files."""


def require_room(numbers: float) -> None:
    """Refuse data that cannot fit, before any of it is read."""
    needed, total = _BYTES_PER_NUMBER * numbers, psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"it declares {numbers:,.0f} numbers, which need about {needed / 1e9:,.1f} GB to load, "
            f"and this machine has {total / 1e9:,.1f} GB of memory"
        )
