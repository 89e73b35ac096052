"""Holding a log against a stream's spaces, and giving its episodes as a learner gets them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.spaces import (
    Space,
    deserialise_space,
    encode,
    key_name,
    leaves,
    one_hot_ranges,
    split_rows,
)
from corlbench.core.stream import Spec
from corlbench.data.logs.declared import entries_of
from corlbench.data.logs.encoding import Encoding
from corlbench.data.logs.log import Column, Log
from corlbench.data.logs.roles import numbered, squashed, words
from corlbench.util.errors import InputError

_OVERSHOOT = 0.05
"""How far beyond its bounds, as a share of their span, an action may lie without counting as outside."""
_MOST_OUTSIDE = 0.1


def aligned(log: Log, first: Log) -> Log:
    """The log with its columns in the order that they have in the stream's first log."""
    for what in ("observation", "action"):
        own, wanted = getattr(log, f"{what}_columns"), getattr(first, f"{what}_columns")
        own_fields, wanted_fields = getattr(log, f"{what}s"), getattr(first, f"{what}s")
        by_name = {squashed(column.name): column for column in own}
        names = [squashed(column.name) for column in wanted]
        if own and sorted(by_name) == sorted(names):
            entries = entries_of({name: list(column.shape) for name, column in by_name.items()}, names)
            columns = tuple(by_name[name] for name in names)
        elif "" in own_fields or "" in wanted_fields:  # nothing says which is which but their order
            entries, columns = None, own
        elif own_fields.keys() == wanted_fields.keys():
            entries = entries_of(own_fields, list(wanted_fields))
            columns = (
                tuple(own[list(own_fields).index(name)] for name in wanted_fields)
                if len(own) == len(own_fields)
                else ()
            )
        else:
            raise InputError(
                f"its {what}s are {', '.join(own_fields)}, but the first stage's are {', '.join(wanted_fields)}"
            )
        if entries is not None and entries != sorted(entries):
            changes: dict[str, Any] = {f"{what}s": getattr(log.episodes, f"{what}s")[:, entries]}
            log = attrs.evolve(log, episodes=attrs.evolve(log.episodes, **changes))
            changes = {f"{what}s": wanted_fields, f"{what}_columns": columns}
            log = attrs.evolve(log, **changes)
    _require_same_kinds(log, first)
    return log


def _require_same_kinds(log: Log, first: Log) -> None:
    """Where there are categories or gaps, each column is treated in its own way."""
    own, wanted = log.observation_columns, first.observation_columns
    if not (log.first_gap or first.first_gap or any(column.categories for column in (*own, *wanted))):
        return
    if [column.size for column in own] != [column.size for column in wanted]:
        names, theirs = (", ".join(column.name for column in columns) for columns in (own, wanted))
        raise InputError(f"its observations are {names}, but the first stage's are {theirs}")
    for place, (column, other) in enumerate(zip(own, wanted, strict=True)):
        holder = first if column.categories else log
        entry = sum(earlier.size for earlier in own[:place])
        if (
            bool(column.categories) != bool(other.categories)
            and not np.isnan(holder.episodes.observations[:, entry]).all()
        ):
            raise InputError(
                f"{column.name!r} holds numbers in one stage and categories in another. "
                f"If they are all categories, say so with `columns` (--column category={column.name})"
            )


def observation_rows(log: Log, space: Space, whose: str) -> Array:
    """The log's observations with their entries in the space's order, checked against it."""
    observations, parts = log.episodes.observations, list(leaves(space))
    if parts[0][0] == ():
        if log.keyed:
            raise InputError(f"its observations have the keys {', '.join(log.observations)}, but {whose} are {space}")
        _checked(observations, log.observations.get(""), space, "observations", whose)
        return observations.reshape(-1, *space.shape) if isinstance(space, gym.spaces.Box) else observations
    if "" not in log.observations:
        pieces = [observations[:, entries_of(log.observations, _names_for(key_name(k), log, whose))] for k, _ in parts]
    elif isinstance(space, gym.spaces.Dict) and len(parts) > 1:  # Gymnasium sorts keys, and loggers may not
        raise InputError(f"{whose} observations have keys: name the columns obs_{key_name(parts[0][0])}_0 and so on")
    else:
        pieces = split_rows(space, observations)
    for (key, leaf), piece in zip(parts, pieces, strict=True):
        _checked(piece, None, leaf, f"observations {key_name(key)!r}", whose)
    return np.concatenate(pieces, 1)


def _names_for(key: str, log: Log, whose: str) -> list[str]:
    """The field that has the key's name, or the numbered columns that do."""
    whole = [name for name in log.observations if words(name) == words(key)]
    entrywise = [name for name in log.observations if re.fullmatch(rf"{re.escape(words(key))}_?\d+", words(name))]
    if not whole + entrywise:
        raise InputError(f"{whose} observations have {key!r}, and it has only {', '.join(log.observations)}")
    return whole or numbered(entrywise)


def _checked(values: Array, shape: Sequence[int] | None, leaf: Space, what: str, whose: str) -> Array:
    wanted = leaf.shape or ()
    own = tuple(shape or values.shape[1:])
    if values.shape[1] != math.prod(wanted) or (len(own) == len(wanted) > 1 and own != wanted):
        raise InputError(f"its {what} have the shape {own}, but {whose} have {wanted}")
    for entry, allowed in enumerate(one_hot_ranges(leaf)):
        column = values[:, entry]
        strays = column[(column % 1 != 0) | (column < allowed.start) | (column >= allowed.stop)]
        if len(strays):
            raise InputError(f"its {what} include {strays[0]:g}, but {whose} are {leaf}")
    return values


def fitted_actions(log: Log, spec: Spec, whose: str, clip: bool = False) -> Array:
    actions, space = log.episodes.actions, spec.action_limits or spec.action_space
    if isinstance(space, gym.spaces.Discrete):
        if actions.shape[1] == space.n > 1 and np.isin(actions, (0, 1)).all() and (actions.sum(1) == 1).all():
            return actions.argmax(1) + space.start
        return _checked(actions, None, space, "actions", whose)[:, 0].astype(np.int64)
    if not isinstance(space, gym.spaces.Box):
        raise InputError(f"{whose} actions are {space}, and only Box and Discrete ones are supported")
    _checked(actions, log.actions.get(""), space, "actions", whose)
    own = deserialise_space(log.spaces[1]) if log.spaces else None
    if isinstance(own, gym.spaces.Box) and own.is_bounded():
        gaps = np.abs([own.low.ravel() - space.low.ravel(), own.high.ravel() - space.high.ravel()])
        if (gaps > 1e-5 * (own.high - own.low).ravel()).any():
            raise InputError(f"its actions lie in {own}, but {whose} lie in {space}")
    if clip:
        return actions.reshape(-1, *space.shape).clip(space.low, space.high)
    # An environment clips what exploration pushes beyond its bounds, and so does the engine. Other units show as more.
    if (share := share_outside(actions, spec)) > _MOST_OUTSIDE:
        raise InputError(
            f"{share:.0%} of its actions, which span {actions.min():g} to {actions.max():g}, lie outside {whose} "
            f"{space}. Are they in other units? If they were clipped before they took effect, set clip_actions = true "
            "for its stage (--clip-actions)"
        )
    return actions.reshape(-1, *space.shape)


def share_outside(actions: Array, spec: Spec) -> float:
    """The share of rows with an entry clearly beyond the limits of a Box."""
    limits, usual = spec.action_limits or spec.action_space, spec.action_space
    if not (isinstance(limits, gym.spaces.Box) and isinstance(usual, gym.spaces.Box)):
        return 0.0
    rows = actions.reshape(len(actions), -1)[:: 1 + len(actions) // 10**5]
    margin = _OVERSHOOT * (usual.high - usual.low).ravel()
    return float(((rows < limits.low.ravel() - margin) | (rows > limits.high.ravel() + margin)).any(1).mean())


def require_numbers(columns: Sequence[Column], whose: str) -> None:
    for column in columns:
        if column.categories:
            raise InputError(f"column {column.name!r}: {column.categories[0]!r} is not a number, as {whose} are")


def require_no_gaps(log: Log, whose: str) -> None:
    if log.first_gap:
        raise InputError(f"{log.first_gap}: it is empty or NaN, and {whose} observations have no gaps")


def fitted(log: Log, spec: Spec, whose: str, encoding: Encoding | None = None, clip_actions: bool = False) -> Episodes:
    """The episodes as a learner gets them. `whose` names the owner of the spaces in errors."""
    encoding = encoding or Encoding()
    readings, choices, space = encoding.readings, encoding.choices, spec.observation_space
    if readings is None or readings.changes_nothing:
        require_no_gaps(log, whose)
        require_numbers(log.observation_columns, whose)
        observations = encode(space, observation_rows(log, space, whose))
    else:
        observations = readings.rows_of(log)
    if clip_actions and not isinstance(spec.action_space, gym.spaces.Box):
        raise InputError("clip_actions: its actions come from a list, and have no bounds to clip to")
    if choices is not None and choices.combinations:
        actions = choices.actions_of(log)
    else:
        require_numbers(log.action_columns, whose)
        actions = fitted_actions(log, spec, whose, clip_actions)
    return attrs.evolve(log.episodes, observations=observations, actions=actions)
