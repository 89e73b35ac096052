"""A reader: one format of log files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs


@attrs.frozen
class Reader:
    """A format of log files."""

    read: Callable[[Path], Any]
    """Gives a DataFrame, a dict of arrays, a `data.RawTable` or `Episodes`. corlbench maps and checks the columns."""
    recognises: Callable[[Path], bool]
