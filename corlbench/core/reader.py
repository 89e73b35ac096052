"""A reader: one format of log files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs


@attrs.frozen
class Reader:
    """A format of log files."""

    read: Callable[..., Any]
    """From a path to a DataFrame, a dict of arrays, a `data.RawTable` or `Episodes`, which corlbench then checks."""
    recognises: Callable[[Path], bool]
    takes_encoding: bool = attrs.field(default=False, kw_only=True)
    """Whether `read` also takes the user's option `encoding`."""
