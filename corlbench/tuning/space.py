"""What may be varied for an algorithm or a strategy."""

from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

import attrs

from corlbench.scenario.combinations import Variant
from corlbench.scenario.schema import TomlTable
from corlbench.util.errors import InputError, at
from corlbench.util.settings import build


@attrs.frozen(kw_only=True)
class Range:
    low: Any
    high: Any
    log: bool = False

    def __attrs_post_init__(self) -> None:
        if not (all(type(end) in (int, float) for end in (self.low, self.high)) and self.low < self.high):
            raise InputError("'low' and 'high' must be numbers, with 'low' the lower")
        if self.log and self.low <= 0:
            raise InputError("a range with log = true must lie above 0")


Space = dict[str, Range | list[Any]]
"""A range or a list of choices for each setting."""


def space_of(variant: Variant) -> Space:
    """The entry's `tune` table if it has one, and otherwise the plugins' own ranges, less any setting that is swept."""
    hints: dict[str, Any] = {}
    offered: TomlTable = {}
    for prefix, plugin in _plugins_of(variant).items():
        hints |= {prefix + key: hint for key, hint in get_type_hints(type(plugin)).items()}
        offered |= {prefix + key: own for key, own in plugin.search_space.items() if prefix + key not in variant.swept}
    space: Space = {}
    for key, stated in (offered if variant.tune is None else variant.tune).items():
        with at(f"tune: {key}"):
            space[key] = _choices(stated, hints.get(key))
    return space


def _plugins_of(variant: Variant) -> dict[str, Any]:
    """By the prefix of their settings' names. Strategies have one, because they compose."""
    if not isinstance(variant.value, tuple):
        return {"": variant.value}
    return {f"{name}.": strategy for name, strategy in zip(variant.name.split("+"), variant.value, strict=True)}


def _choices(stated: object, hint: Any) -> Range | list[Any]:
    if not (stated and isinstance(stated, list | tuple | Mapping)):
        raise InputError("expected a list of choices, or a range like { low = 1e-4, high = 1e-2, log = true }")
    if not isinstance(stated, Mapping):
        return list(stated)
    span = build(Range, stated)
    if float in (hint, *get_args(hint)):  # its ends may be typed as whole numbers
        return attrs.evolve(span, low=float(span.low), high=float(span.high))
    return span
