"""Turning whatever a reader or a Python caller gave into a table with a row for each step."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from corlbench.core.episodes import Array, Episodes, as_floats, rows_per_episode
from corlbench.data.logs.columns import Columns, flat_columns
from corlbench.data.logs.raw_table import Deferred, RawTable, require_room
from corlbench.data.logs.roles import ColumnRoles, assign_roles, squashed
from corlbench.util.errors import InputError

_NUMBERING = "episode"
_CUTS, _LENGTHS = ("indices",), ("lengths", "episodelengths")
"""Arrays with an entry for each episode that say where it lies: the steps to cut before, or how many it has."""


def as_table(content: Any, mapping: Mapping[str, Any]) -> RawTable:
    if isinstance(content, Episodes):
        return RawTable(_episodes_as_columns(content))
    if isinstance(content, pd.DataFrame):
        frame = content.reset_index() if any(content.index.names) else content
        if frame.columns.has_duplicates:
            raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
        return RawTable({str(name): column for name, column in frame.items()})
    if isinstance(content, RawTable):
        return content
    if isinstance(content, Mapping):
        return RawTable(_by_step(dict(flat_columns(content)), mapping))
    raise InputError(f"expected a DataFrame, a dict of arrays or corlbench.Episodes, not {type(content).__name__}")


def _by_step(arrays: dict[str, Any], mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays can have an entry for each episode, and T + 1 observations for an episode of T steps."""
    roles = assign_roles(list(arrays), mapping)
    observed = roles.by_role()["observation"]
    steps, seen = _rows(arrays[roles.listed["reward"][0]]), _rows(arrays[observed[0]])
    index = next((name for name in arrays if squashed(name) in (*_CUTS, *_LENGTHS)), None)
    if steps is None or seen is None or (seen <= steps and (index is None or _rows(arrays[index]) == steps)):
        return arrays
    if _rows(arrays[roles.by_role()["action"][0]]) != steps:
        return arrays
    require_room(sum(arrays[name].size for name in observed if isinstance(arrays[name], Deferred)))
    lengths = _lengths_by_marks(arrays, roles, steps) if index is None else _lengths_by_index(arrays, index, steps)
    if seen not in (steps, steps + len(lengths)):
        return arrays  # whose lengths are then refused by name
    ends, spread = np.cumsum(lengths), dict(arrays)
    if index is not None:
        del spread[index]
        if "episode" not in roles.listed:
            spread[_NUMBERING] = np.repeat(np.arange(len(lengths)), lengths)
        for name in (name for role in ("terminated", "truncated", "done") for name in roles.listed.get(role, ())):
            if _rows(arrays[name]) == len(lengths):
                spread[name] = np.zeros(steps, bool)
                spread[name][ends - 1] = _alone(arrays, name).flags(name)
    if seen == steps:
        return spread
    return {name: _with_closing_rows(name, spread, roles, ends) for name in spread}


def _with_closing_rows(name: str, arrays: dict[str, Any], roles: ColumnRoles, ends: Array) -> Any:
    """A column of steps with a row after each episode: blank in actions and rewards, and otherwise a copy."""
    if _rows(arrays[name]) != ends[-1]:
        return arrays[name]
    used, column = roles.by_role(), arrays[name]

    def load() -> Array:
        values = np.asarray(column.load() if isinstance(column, Deferred) else column)
        if name in used["action"] + used["reward"]:
            return np.insert(as_floats(values), ends, np.nan, axis=0)
        return np.insert(values, ends, 0 if name in used.get("start", ()) else values[ends - 1], axis=0)

    return attrs.evolve(column, load=load) if isinstance(column, Deferred) else Deferred(0, load)


def _lengths_by_index(arrays: dict[str, Any], name: str, steps: int) -> Array:
    values = _alone(arrays, name).scalars(name) if _rows(arrays[name]) else np.zeros(0)
    lengths = np.diff(np.unique([0, *values, steps])) if squashed(name) in _CUTS else values
    if lengths.sum() != steps or (lengths < 1).any() or (lengths % 1).any():
        raise InputError(f"{name!r} does not cut its {steps:,} steps into episodes")
    return lengths.astype(np.int64)


def _lengths_by_marks(arrays: dict[str, Any], roles: ColumnRoles, steps: int) -> Array:
    last = np.arange(steps) == steps - 1
    for role, (name, *_) in roles.listed.items():
        if _rows(arrays[name]) != steps:
            continue
        if role == "episode":
            last[:-1] |= np.diff(_alone(arrays, name).labels(name)[1]) != 0
        elif role == "start":
            last[:-1] |= _alone(arrays, name).flags(name)[1:]
        elif role in ("terminated", "truncated", "done", "not_terminated"):
            last |= _alone(arrays, name).flags(name) ^ (role == "not_terminated")
    return rows_per_episode(last)


def _alone(arrays: dict[str, Any], name: str) -> Columns:
    return Columns([RawTable({name: arrays[name]})])


def _rows(column: Any) -> int | None:
    if isinstance(column, Deferred):
        return column.rows
    try:
        return len(column)
    except TypeError:  # a single value
        return None


def _episodes_as_columns(episodes: Episodes) -> dict[str, Any]:
    """A row for each observation, so that episodes made by hand get the checks that a table does."""
    given = {name: np.asarray(array) for name, array in episodes.arrays().items()}
    lengths = given["lengths"]
    expected = dict.fromkeys(("actions", "rewards", "log_probs"), lengths.sum())
    expected["observations"] = lengths.sum() + len(lengths)
    for name, array in given.items():
        if len(array) != (count := expected.get(name, len(lengths))):
            raise InputError(f"{len(lengths):,} episodes of these lengths need {count:,} {name}, not {len(array):,}")
    numbers = np.repeat(np.arange(len(lengths)), lengths + 1)
    columns = {"episode": numbers, "observations": given["observations"]}
    columns["terminated"] = given["terminated"][numbers] & np.append(np.diff(numbers) > 0, True)
    for name in given.keys() & {"actions", "rewards", "log_probs"}:
        columns[name] = np.insert(as_floats(given[name]), np.cumsum(lengths), np.nan, axis=0)
    return columns | ({"time": given["times"][numbers]} if "times" in given else {})
