"""Deciding which of a log's columns is which."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs

from corlbench.util.errors import InputError, at, unknown
from corlbench.util.settings import convert

# Obvious names, without their case, spaces and punctuation. Where a log has several, the earliest here is used.
_SINGLE = {
    "episode": "episode episodeid episodeindex episodenumber episodes ep trajectory trajectoryid traj trajid mdpid",
    "step": "step stepindex frameindex sequencenumber",
    "reward": "reward rewards rew rews nextreward",
    "terminated": "terminated terminal terminals termination terminations isterminal",
    "not_terminated": "notterminated notterminal nonterminal notdone notdones",
    "truncated": "truncated truncation truncations timeout timeouts episodeterminals islast",
    "done": "done dones nextdone",
    "start": "episodestart episodestarts isfirst",
    "time": "time timestamp datetime times timestamps",
    "date": "date",
    "log_prob": "logprob logprobs logp logprobability actionlogprob actionlogprobs infosactionlogprobs",
    "prob": "prob probability actionprob actionprobability propensity propensityscore pscore",
    "group": "",
}
_VECTORS = {
    "next_observation": ("next_?(?:obs|observations?)|(?:obs|observations?)_next", "next_?states?|states?_next"),
    "observation": ("obs|observations?", "states?"),  # after the next, so that obs_next_0 is not taken for one
    "action": ("actions?", "acts?"),
}
ROLES = (*_VECTORS, *_SINGLE, "category")
FLAGS = ("terminated", "not_terminated", "truncated", "done", "start")
MARKERS = ("episode", "step", "next_observation", *FLAGS)
"""The roles that say where episodes begin and end."""
_ABOUT_A_VALUE = {"pad", "padding", "mask", "masks", "valid", "prob", "probs", "logit", "logits", "timestamp"}
"""Words in the names of columns that describe a reading or an action, and so may not be part of it."""

ColumnsByField = dict[str, list[str]]
"""The columns that make up each named field of a vector. A plain vector is one field, named ""."""


def words(name: object) -> str:
    """A name in lower case, without any unit in brackets, and with "_" between its words."""
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[][^\d)\]][^)\]]*[)\]]", "", str(name))).strip("_").casefold()


def squashed(name: object) -> str:
    return words(name).replace("_", "")


def obvious_role(name: str) -> str | None:
    return next((role for role, aliases in _SINGLE.items() if squashed(name) in aliases.split()), None)


@attrs.define
class ColumnRoles:
    listed: dict[str, list[str]] = attrs.field(factory=dict)
    """The columns of each role that is not a vector. Only `episode` and `category` can have several."""
    vectors: dict[str, ColumnsByField] = attrs.field(factory=dict)
    keyed: bool = False
    """Whether the observation's fields are a dict's entries."""

    def single(self, role: str) -> str | None:
        return self.listed[role][0] if role in self.listed else None

    def by_role(self) -> dict[str, list[str]]:
        vectors = {role: _all_columns(fields) for role, fields in self.vectors.items()}
        return {role: names for role in ROLES if (names := (vectors | self.listed).get(role))}

    def free(self, names: list[str]) -> list[str]:
        """A column that groups episodes, or holds categories, can have another role too."""
        taken = {role: own for role, own in self.by_role().items() if role not in ("group", "category")}
        return [name for name in names if name not in _all_columns(taken)]


def _all_columns(groups: Mapping[str, list[str]]) -> list[str]:
    return [name for names in groups.values() for name in names]


def assign_roles(names: list[str], mapping: Mapping[str, Any], without: Collection[str] = ()) -> ColumnRoles:
    """Follow the user's `mapping` from roles to columns, and give the other roles to columns with obvious names."""
    roles = _mapped(names, mapping)
    open_roles = [role for role in ROLES if role not in mapping]
    free = roles.free(names)
    for role in open_roles:
        for alias in _SINGLE.get(role, "").split():
            if matches := [name for name in free if squashed(name) == alias]:
                roles.listed[role] = [_only(matches)]
                break
    for role in open_roles:
        for prefix in _VECTORS.get(role, ()):
            if fields := _prefixed(role, prefix, roles.free(names)):
                roles.vectors[role] = fields
                break
    for role in without:
        roles.listed.pop(role, None)
        roles.vectors.pop(role, None)
    for role, example in {"observation": "obs_0, obs_1, …", "action": "action_0, …", "reward": "reward"}.items():
        if role not in roles.by_role():
            raise InputError(
                f"no column holds the {role}. Name it {example}, or map it with `columns` (--column {role}=NAME). "
                f"The columns are: {', '.join(names[:40])}"
            )
    observation = roles.vectors["observation"]
    nested = "" not in observation and all("/" in columns[0] for columns in observation.values())
    roles.keyed = nested or isinstance(mapping.get("observation"), Mapping)
    return roles


def _mapped(names: list[str], mapping: Mapping[str, Any]) -> ColumnRoles:
    roles = ColumnRoles()
    for role, wanted in mapping.items():
        if role not in ROLES:
            raise InputError(f"columns: {unknown('role', role, ROLES)}")
        if wanted in ("", []):  # the log has none, whatever its names suggest
            continue
        with at(f"columns: {role}"):
            if role in _VECTORS:
                fields = wanted if isinstance(wanted, Mapping) else {"": wanted}
                roles.vectors[role] = {key: _matching(patterns, names) for key, patterns in fields.items()}
            elif role in ("episode", "category"):
                roles.listed[role] = _matching(wanted, names)
            else:
                roles.listed[role] = [column_named(convert(str, wanted), names)]
    return roles


def _only(matches: list[str]) -> str:
    if len(matches) > 1:
        raise InputError(f"the columns {matches[0]!r} and {matches[1]!r} have the same meaning. Rename one of them")
    return matches[0]


def column_named(wanted: str, names: Collection[str]) -> str:
    """Letter case, spaces and punctuation may differ."""
    matches = [wanted] if wanted in names else [name for name in names if squashed(name) == squashed(wanted)]
    if not matches:
        raise unknown("column", wanted, names)
    return _only(matches)


def _matching(patterns: object, names: list[str]) -> list[str]:
    """The columns that a name, a pattern with * or a list of these stand for."""
    listed = convert(str | tuple[str, ...], patterns)
    listed = [listed] if isinstance(listed, str) else listed
    found = []
    for pattern in listed:
        matches = [name for name in names if "*" in pattern and fnmatch.fnmatch(name.casefold(), pattern.casefold())]
        found += numbered(matches) or matches or [column_named(pattern, names)]
    return found


def numbered(names: Iterable[str]) -> list[str]:
    """The names in order of their numbers if nothing else tells them apart, and otherwise none."""
    stems, numbers = set(), {}
    for name in names:
        if not (match := re.fullmatch(r"(.*?)_?(\d+)", words(name))):
            return []
        stems.add(match[1])
        numbers[name] = int(match[2])
    return sorted(numbers, key=lambda name: (numbers[name], name)) if len(stems) == 1 else []


def _prefixed(role: str, prefix: str, names: list[str]) -> ColumnsByField:
    """The columns that start with `prefix`: a whole vector, its numbered entries, or its named fields."""
    by_suffix: dict[str, list[str]] = {}
    for name in names:
        if match := re.fullmatch(rf"(?:{prefix})(?:_(.+)|(\d.*))?", words(name)):
            suffix = name.partition("/")[2] or match[1] or match[2] or ""
            by_suffix.setdefault(str(int(suffix)) if suffix.isdecimal() else suffix, []).append(name)
    found = {suffix: _only(matches) for suffix, matches in by_suffix.items()}
    entries = {int(suffix): name for suffix, name in found.items() if suffix.isdecimal() and "/" not in name}
    if "" in found and not entries:  # beside `action`, `action_name` is something else
        return {"": [found[""]]}
    doubtful = [name for suffix, name in found.items() if _ABOUT_A_VALUE & set(words(suffix).split("_"))]
    if entries and len(entries) + (len(doubtful) if role == "action" else 0) == len(found):
        return {"": _in_sequence(entries)}
    if role == "action" and entries:
        doubtful = [name for name in found.values() if name not in entries.values()]
    if doubtful:
        others = ",".join(name for name in found.values() if name not in doubtful) or "NAMES"
        raise InputError(
            f"{doubtful[0]!r} begins like the {role.replace('_', ' ')}'s columns, but may not be one of them. "
            f"Name those that are, with `columns` (--column {role}={others})"
        )
    return {suffix or "value": [name] for suffix, name in found.items()}


def _in_sequence(entries: dict[int, str]) -> list[str]:
    numbers = sorted(entries)
    for expected, number in enumerate(numbers, min(numbers[0], 1)):
        if number != expected:
            raise InputError(f"there is a column {entries[number]!r}, but none with the number {expected}")
    return [entries[number] for number in numbers]
