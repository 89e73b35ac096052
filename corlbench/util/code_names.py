"""Finding what "module:name" stands for, where the module may be a file that was given as a plugin."""

import pkgutil
import sys
from typing import Any

from corlbench.util.errors import InputError, summary

PLUGIN_PREFIX = "corlbench_plugin_"
"""Of such a file's module, so that it can never stand in for a library of the same name."""


def full_name(name: str) -> str:
    return PLUGIN_PREFIX + name if PLUGIN_PREFIX + name.partition(":")[0] in sys.modules else name


def find_code(name: str) -> Any:
    try:
        return pkgutil.resolve_name(full_name(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot find {name!r} ({summary(error)}). Is its file given with --plugin?") from None
