"""Deciding which of a log's columns is which."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from corlbench.util.errors import InputError, at, unknown
from corlbench.util.settings import convert

# Obvious names, without their case, spaces and punctuation. Where a log has several, the earliest here is used.
_SINGLE = {
    "episode": "episode episodeid episodeindex episodenumber episodes ep trajectory trajectoryid traj trajid",
    "step": "step stepindex frameindex",
    "reward": "reward rewards rew nextreward",
    "terminated": "terminated terminal terminals termination terminations isterminal",
    "truncated": "truncated truncation truncations timeout timeouts episodeterminals islast",
    "done": "done dones nextdone",
    "time": "time timestamp datetime date times timestamps",
    "log_prob": "logprob logprobs logp logprobability actionlogprob actionlogprobs infosactionlogprobs",
    "prob": "prob probability actionprob propensity",
    "group": "",
}
_VECTORS = {
    "observation": ("obs|observations?", "states?"),
    "next_observation": ("next_?(?:obs|observations?)|(?:obs|observations?)_next", "next_?states?|states?_next"),
    "action": ("actions?", "acts?"),
}
ROLES = (*_VECTORS, *_SINGLE)

ColumnsByField = dict[str, list[str]]
"""The columns that make up each named part of a vector."""


def words(name: object) -> str:
    """A name in lower case, without any unit in brackets, and with "_" between its words."""
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[][^\d)\]][^)\]]*[)\]]", "", str(name))).strip("_").casefold()


def _squashed(name: object) -> str:
    return words(name).replace("_", "")


@attrs.frozen
class ColumnRoles:
    single: dict[str, str]
    vectors: dict[str, ColumnsByField]
    keyed: bool

    def columns(self) -> dict[str, list[str]]:
        vectors = {role: [name for part in parts.values() for name in part] for role, parts in self.vectors.items()}
        return vectors | {role: [name] for role, name in self.single.items()}


def assign_roles(names: list[str], mapping: Mapping[str, Any]) -> ColumnRoles:
    """Follow the user's `mapping` from roles to columns, and give the other roles to columns with obvious names."""
    single: dict[str, str] = {}
    vectors: dict[str, ColumnsByField] = {}
    for role, wanted in mapping.items():
        if role not in ROLES:
            raise InputError(f"columns: {unknown('role', role, ROLES)}")
        with at(f"columns: {role}"):
            if wanted in ("", []):  # the log has none, whatever its names suggest
                continue
            if role in _SINGLE:
                single[role] = _named(convert(str, wanted), names)
            else:
                parts = wanted if isinstance(wanted, Mapping) else {"": wanted}
                vectors[role] = {key: _matching(patterns, names) for key, patterns in parts.items()}
    taken = {
        name for role, used in ColumnRoles(single, vectors, False).columns().items() if role != "group" for name in used
    }
    free = [name for name in names if name not in taken]
    for role in _SINGLE.keys() - mapping.keys():
        found = ([name for name in free if _squashed(name) == alias] for alias in _SINGLE[role].split())
        if matches := next(filter(None, found), None):
            single[role] = _only(matches)
    free = [name for name in free if name not in single.values()]
    for role in ("next_observation", "observation", "action"):  # obs_next_0 must not pass for part of the observation
        if role not in mapping and (own := next(filter(None, (_prefixed(p, free) for p in _VECTORS[role])), None)):
            vectors[role] = own
            free = [name for name in free if not any(name in part for part in own.values())]
    for role, example in {"observation": "obs_0, obs_1, …", "action": "action_0, …", "reward": "reward"}.items():
        if role not in single | vectors:
            raise InputError(
                f"no column holds the {role}. Name it {example}, or map it with `columns` (--column {role}=NAME). "
                f"The columns are: {', '.join(names[:40])}"
            )
    observation = vectors["observation"]
    nested = "" not in observation and all("/" in part[0] for part in observation.values())
    ordered = {role: single[role] for role in _SINGLE if role in single}
    return ColumnRoles(ordered, vectors, nested or isinstance(mapping.get("observation"), Mapping))


def _only(matches: list[str]) -> str:
    if len(matches) > 1:
        raise InputError(f"the columns {matches[0]!r} and {matches[1]!r} have the same meaning. Rename one of them")
    return matches[0]


def _named(wanted: str, names: list[str]) -> str:
    matches = [wanted] if wanted in names else [name for name in names if _squashed(name) == _squashed(wanted)]
    if not matches:
        raise unknown("column", wanted, names)
    return _only(matches)


def _matching(patterns: object, names: list[str]) -> list[str]:
    """The columns that a name, a pattern with * or a list of these stand for."""
    found = []
    listed = convert(str | tuple[str, ...], patterns)
    for pattern in [listed] if isinstance(listed, str) else listed:
        matches = [name for name in names if "*" in pattern and fnmatch.fnmatch(name.casefold(), pattern.casefold())]
        found += numbered(matches) or matches or [_named(pattern, names)]
    return found


def numbered(names: Iterable[str]) -> list[str]:
    """The names in order of their numbers if nothing else tells them apart, and otherwise none."""
    split = {name: re.fullmatch(r"(.*?)_?(\d+)", words(name)) for name in names}
    if not all(split.values()) or len({match[1] for match in split.values() if match}) != 1:
        return []
    return [name for _, name in sorted((int(match[2]), name) for name, match in split.items() if match)]


def _prefixed(prefix: str, names: list[str]) -> ColumnsByField:
    """The columns that start with `prefix`: a whole vector, its numbered entries, or its named parts."""
    by_suffix: ColumnsByField = {}
    for name in names:
        if match := re.fullmatch(rf"(?:{prefix})(?:_(.+)|(\d.*))?", words(name)):
            suffix = name.partition("/")[2] or match[1] or match[2] or ""
            by_suffix.setdefault(str(int(suffix)) if suffix.isdecimal() else suffix, []).append(name)
    found = {suffix: _only(matches) for suffix, matches in by_suffix.items()}
    if "" in found and not any(map(str.isdecimal, found)):  # beside `action`, `action_name` is something else
        return {"": [found[""]]}
    if found and all(map(str.isdecimal, found)) and not any("/" in name for name in found.values()):
        numbers = sorted(map(int, found))
        for expected, number in enumerate(numbers, min(numbers[0], 1)):
            if number != expected:
                raise InputError(f"there is a column {found[str(number)]!r}, but none with the number {expected}")
        return {"": [found[str(number)] for number in numbers]}
    return {suffix or "value": [name] for suffix, name in found.items()}
