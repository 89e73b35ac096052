"""Changing a scenario's table with -a, -s and --set before it is checked."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from corlbench.scenario.schema import ScenarioFile, TomlTable
from corlbench.util.errors import InputError, at, unknown
from corlbench.util.settings import setting_names

_IN_A_PAIR = {"algorithms": "algorithm", "strategies": "strategy"}


def parse_assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE from the command line. The value is TOML, and a bare word is text."""
    key, equals, value = (piece.strip() for piece in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set {text}: expected KEY=VALUE, such as budget.updates_per_stage=1000")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def name_of(entry: object) -> object:
    return entry.get("name") if isinstance(entry, Mapping) else entry


def select(table: TomlTable, key: str, wanted: Sequence[Any]) -> None:
    """Run only the wanted algorithms or strategies. One that the scenario lists keeps its settings."""
    listed = table[key] if isinstance(table.get(key), list) else []
    chosen = []
    for entry in wanted:
        chosen += [item for item in listed if name_of(item) == entry] or [entry]
    if pairs := pairs_of(table):
        table["pairs"] = [pair for pair in pairs if name_of(pair.get(_IN_A_PAIR[key], "naive")) in wanted]
        if key == "strategies":  # a new strategy meets the algorithms of the pairs
            named = dict.fromkeys(name_of(pair.get("algorithm")) for pair in pairs)
            table.setdefault("algorithms", list(named))
    table[key] = chosen


def pairs_of(table: TomlTable) -> list[TomlTable]:
    """Those that are well formed. Checking the scenario names the others."""
    pairs = table.get("pairs")
    return [pair for pair in pairs if isinstance(pair, dict)] if isinstance(pairs, list) else []


def assign(table: TomlTable, key: str, value: object) -> None:
    """Set a dotted key. It may begin with the name of an algorithm or strategy, and counts list items from 1."""
    path = key.split(".")
    with at(f"--set {key}"):
        if path[0] in setting_names(ScenarioFile):
            _put(table, path, value)
        else:
            _assign_to_entries(table, path, value)


def _assign_to_entries(table: TomlTable, path: list[str], value: object) -> None:
    names: dict[str, str] = {}
    wanted = path[0].lower()
    for key, single in _IN_A_PAIR.items():
        listed = table[key] if isinstance(table.get(key), list) else []
        places: list[tuple[Any, Any]] = [(listed, position) for position in range(len(listed))]
        for entries, position in places + [(pair, single) for pair in pairs_of(table) if single in pair]:
            entry = entries[position]
            components = {name.lower(): name for name in str(name_of(entry)).split("+")}
            names |= components
            if wanted not in components:
                continue
            if len(path) == 1:
                raise InputError(f"name one of its settings: {path[0]}.SETTING=VALUE")
            entries[position] = entry = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
            own_path = [components[wanted], *path[1:]] if len(components) > 1 else path[1:]
            _put(entry, own_path, value)
    if wanted not in names:
        raise unknown("key", path[0], [*setting_names(ScenarioFile), *names.values()])


def _put(holder: Any, path: list[str], value: object) -> None:
    step: Any = path[0]
    if isinstance(holder, list):
        if not (step.isdecimal() and 1 <= int(step) <= len(holder)):
            raise InputError(f"{step!r} must be the number of an item, from 1 to {len(holder)}")
        step = int(step) - 1
    elif not isinstance(holder, dict):
        raise InputError(f"{holder!r} is not a table, so it has no key {step!r}")
    elif isinstance(holder.get("sweep"), dict):  # one value replaces a sweep of the same setting
        holder["sweep"].pop(".".join(path), None)
        holder["sweep"].pop(path[-1], None)
    if len(path) == 1:
        holder[step] = value
    else:
        _put(holder[step] if isinstance(holder, list) else holder.setdefault(step, {}), path[1:], value)
