"""Small pieces of English that messages share."""

import inspect
import re


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"


def counted(count: int, noun: str) -> str:
    """Such as "1 stage" or "2,000 stages"."""
    return f"{count:,} {plural(noun, count)}"


def first_line(documented: object) -> str:
    """Of its docstring."""
    return inspect.cleandoc(documented.__doc__ or "").partition("\n")[0]


def as_title(name: str) -> str:
    """Such as "Value networks" for value_networks."""
    words = re.sub(r"[._-]", " ", name)
    return words[:1].upper() + words[1:]
