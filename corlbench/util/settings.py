"""Turning tables of user input into typed settings, strictly, with errors that name the key."""

import functools
import math
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from corlbench.util.errors import InputError, at, did_you_mean, unknown

Validator = Callable[[object, "attrs.Attribute[Any]", Any], None]

_LISTS: tuple[object, ...] = (tuple, list, Sequence)
_hints: Callable[[type], dict[str, Any]] = functools.lru_cache(typing.get_type_hints)
_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text in quotes",
    tuple: "a list",
    dict: "a table",
}


def between(low: float, high: float = math.inf, *, exclusive: bool = False) -> Validator:
    """An attrs validator for a number, or for every number of a list. None passes."""
    if exclusive:
        rule = f"above {low}" + (f" and below {high}" if high < math.inf else "")
    else:
        rule = f"from {low} to {high}" if high < math.inf else f"at least {low}"

    def validate(_: object, attribute: attrs.Attribute[Any], value: Any) -> None:
        if value is None:
            return
        numbers = value if isinstance(value, tuple) else (value,)
        with at(attribute.name):
            for number in numbers:
                if not (low < number < high if exclusive else low <= number <= high):
                    raise InputError(f"must be {rule}, not {number}")

    return validate


positive = between(0, exclusive=True)


def log_range(low: float, high: float) -> dict[str, Any]:
    """An entry of a `search_space`."""
    return {"low": float(low), "high": float(high), "log": True}


def setting_names(cls: type) -> list[str]:
    return list(defaults(cls))


def require_table(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise _mismatch(dict, value)
    return dict(value)


def build[T](cls: type[T], table: object) -> T:
    """Make an instance of the attrs class `cls` from a table."""
    given, names, hints = require_table(table), setting_names(cls), _hints(cls)
    for key, value in given.items():
        if key not in names:
            raise unknown("key", key, names)
        with at(key):
            given[key] = convert(hints.get(key, Any), value)
    for key, default in defaults(cls).items():
        if default is attrs.NOTHING and key not in given:
            raise InputError(f"the key {key!r} is missing")
    try:
        return cls(**given)
    except InputError:
        raise
    except ValueError as error:  # from one of attrs' own validators
        raise InputError(error.args[0] if error.args else "invalid settings") from None


def convert(hint: Any, value: Any) -> Any:
    """Check `value` against a type hint. Nothing is coerced, except between 2 and 2.0 and lists to tuples."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _convert_union(arguments, value)
    if origin is Literal:
        if value not in arguments:
            raise unknown("value", str(value), map(str, arguments))
        return value
    if origin in _LISTS:
        return _convert_items(arguments[0] if arguments else Any, value)
    if origin in (dict, Mapping):
        return require_table(value)
    if attrs.has(origin):
        return value if isinstance(value, origin) else build(origin, value)
    if origin in (int, float):
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or (origin is int and value != int(value)):
            raise _mismatch(origin, value)
        return origin(value)
    if origin is Path:
        return Path(value if isinstance(value, os.PathLike) else convert(str, value))
    if origin in (bool, str) and not isinstance(value, origin):
        raise _mismatch(origin, value)
    return value


def describe(settings: object) -> dict[str, Any]:
    """Every setting's resolved value, as plain data."""
    values = {name: getattr(settings, name) for name in setting_names(type(settings))}
    return {name: _plain(value) for name, value in values.items()}


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return describe(value) if attrs.has(type(value)) else value


def defaults(cls: type) -> dict[str, Any]:
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    return {field.name: field.default for field in fields if field.init}


def format_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_format(value)}" for key, value in settings.items())


def _format(value: object) -> str:
    if attrs.has(type(value)):
        return f"{type(value).__name__.lower()}({format_settings(describe(value))})"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _convert_items(hint: Any, value: object) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise _mismatch(tuple, value)
    items = []
    for position, item in enumerate(value, 1):
        with at(f"item {position}"):
            items.append(convert(hint, item))
    return tuple(items)


def _convert_union(options: tuple[Any, ...], value: object) -> Any:
    if value is None and type(None) in options:
        return None
    # Try the option of the value's own shape first, so that its complaint is the one reported.
    ordered = sorted(
        (option for option in options if option is not type(None)),
        key=lambda option: _shape_of_hint(option) != _shape_of(value),
    )
    complaints = []
    for option in ordered:
        try:
            return convert(option, value)
        except InputError as complaint:
            complaints.append(complaint)
    raise complaints[0]


def _shape_of_hint(hint: Any) -> type | None:
    origin = typing.get_origin(hint) or hint
    if origin in _LISTS:
        return list
    return dict if origin in (dict, Mapping) or attrs.has(origin) else None


def _shape_of(value: object) -> type | None:
    if isinstance(value, list | tuple):
        return list
    return dict if isinstance(value, Mapping) else None


def _mismatch(expected: type, value: object) -> InputError:
    hint = ""
    if expected is bool and isinstance(value, str):
        hint = did_you_mean(value, ["true", "false"]).replace("'", "")
    return InputError(f"expected {_WORDS[expected]}, not {value!r}.{hint}")
