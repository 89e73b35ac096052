"""The rule for names. They end up in CSV cells, folder names and LaTeX, and "+" and "." have meanings of their own."""

import re

from corlbench.util.errors import InputError

_READ_AS_MISSING = ("NA", "NaN", "nan", "NULL", "null", "None")


def require_name(name: object, what: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name)):
        raise InputError(f"{what} {name!r} must start with a letter and hold only letters, digits, '-' and '_'")
    if name in _READ_AS_MISSING:
        raise InputError(f"{what} {name!r} would be read as a missing value from a CSV file. Choose another")
