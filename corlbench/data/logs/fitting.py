"""Holding logs against a stream's spaces, and finding those spaces where no environment gives them."""

import functools
import math
import re
from collections.abc import Sequence

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.spaces import (
    Space,
    deserialise_space,
    encode,
    float_type,
    key_name,
    leaves,
    one_hot_ranges,
    serialise_space,
    split_rows,
)
from corlbench.core.stream import Spec
from corlbench.data.logs.log import FieldShapes, Log
from corlbench.data.logs.roles import numbered, words
from corlbench.util.errors import InputError

MAX_INFERRED_ACTIONS = 100
_OVERSHOOT = 0.05
"""How far beyond its bounds, as a share of their span, an action may lie without counting as outside."""
_MOST_OUTSIDE = 0.1


def complete_spec(logs: Sequence[Log], known: Spec | None, actions: Space | None = None) -> Spec:
    """The spaces of a stream of logs. What neither an environment nor the user states comes from the logs."""
    if known is None:
        declared = None if logs[0].spaces is None else deserialise_space(logs[0].spaces[1])
        spec = Spec(_observation_space(logs[0]), actions or declared or _suggested_actions(logs))
    else:
        spec = attrs.evolve(known, action_space=actions or known.action_space)
    limits, first = spec.action_space, logs[0].episodes.actions
    if not isinstance(limits, gym.spaces.Box) or limits.is_bounded() or first.shape[1] != spec.action_size:
        return spec
    # Later stages have no say, so that appending one leaves the earlier ones as they were.
    least, most = (
        extreme.reshape(limits.shape).clip(limits.low, limits.high) for extreme in (first.min(0), first.max(0))
    )
    low = np.where(limits.bounded_below, limits.low, least)
    high = np.where(limits.bounded_above, limits.high, most)
    return attrs.evolve(spec, action_space=box_between(low, high), action_limits=limits)


def box_between(low: Array, high: Array) -> gym.spaces.Box:
    """Of float32, unless that could not tell its values apart."""
    centre = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0))
    span = high - low
    dtype = float_type(centre, np.where(np.isfinite(span) & (span > 0), span, 1))
    return gym.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)


def _observation_space(log: Log) -> Space:
    if log.spaces is not None:
        return deserialise_space(log.spaces[0])
    rows = log.episodes.observations
    unbounded = functools.partial(gym.spaces.Box, -np.inf, np.inf, dtype=rows.dtype.type)
    boxes = {name: unbounded(shape or [1]) for name, shape in log.observations.items()}
    if log.keyed:
        return gym.spaces.Dict(list(boxes.items()))
    return boxes.get("") or unbounded(rows.shape[1:])


def _suggested_actions(logs: Sequence[Log]) -> Space:
    """Discrete for one column of a few whole numbers, and otherwise an unbounded Box."""
    first = logs[0].episodes.actions
    stages = [log.episodes.actions for log in logs]
    if first.shape[1] == 1 and all((actions % 1 == 0).all() for actions in stages):
        low, high = int(min(map(np.min, stages))), int(max(map(np.max, stages)))
        if high - low < MAX_INFERRED_ACTIONS:
            return gym.spaces.Discrete(high - low + 1, start=low)
    return gym.spaces.Box(-np.inf, np.inf, first.shape[1:], first.dtype.type)


def aligned(log: Log, first: Log) -> Log:
    """The log with its named columns in the order that they have in the stream's first log."""
    episodes, blocks = log.episodes.arrays(), {"observations": log.observations, "actions": log.actions}
    for what, wanted in {"observations": first.observations, "actions": first.actions}.items():
        own = blocks[what]
        if "" in own or "" in wanted or list(own) == list(wanted):
            continue
        if own.keys() != wanted.keys():
            raise InputError(f"its {what} are {', '.join(own)}, but the first stage's are {', '.join(wanted)}")
        episodes[what] = episodes[what][:, _entries(own, list(wanted))]
        blocks[what] = {name: own[name] for name in wanted}
    return attrs.evolve(log, episodes=Episodes(**episodes), **blocks)  # type: ignore[arg-type]


def _entries(blocks: FieldShapes, names: Sequence[str]) -> list[int]:
    ends = dict(zip(blocks, np.cumsum([math.prod(shape) for shape in blocks.values()]), strict=True))
    return [entry for name in names for entry in range(ends[name] - math.prod(blocks[name]), ends[name])]


def observation_rows(log: Log, space: Space, whose: str) -> Array:
    """The log's observations with their entries in the space's order, checked against it."""
    observations, parts = log.episodes.observations, list(leaves(space))
    if parts[0][0] == ():
        if log.keyed:
            raise InputError(f"its observations have the parts {', '.join(log.observations)}, but {whose} are {space}")
        _checked(observations, log.observations.get(""), space, "observations", whose)
        return observations.reshape(-1, *space.shape) if isinstance(space, gym.spaces.Box) else observations
    if "" not in log.observations:
        pieces = [observations[:, _entries(log.observations, _names_for(key_name(k), log, whose))] for k, _ in parts]
    elif isinstance(space, gym.spaces.Dict) and len(parts) > 1:  # Gymnasium sorts keys, and loggers may not
        raise InputError(f"{whose} observations have keys: name the columns obs_{key_name(parts[0][0])}_0 and so on")
    else:
        pieces = split_rows(space, observations)
    for (key, leaf), piece in zip(parts, pieces, strict=True):
        _checked(piece, None, leaf, f"observations {key_name(key)!r}", whose)
    return np.concatenate(pieces, 1)


def _names_for(key: str, log: Log, whose: str) -> list[str]:
    """The part that has the key's name, or the numbered columns that do."""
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


def fitted(log: Log, spec: Spec, whose: str, clip_actions: bool = False) -> Episodes:
    """The episodes as a learner gets them. `whose` names the owner of the spaces in errors."""
    observations = encode(spec.observation_space, observation_rows(log, spec.observation_space, whose))
    actions = fitted_actions(log, spec, whose, clip_actions)
    return attrs.evolve(log.episodes, observations=observations, actions=actions)


def describe_spaces(spec: Spec) -> list[str]:
    """The observation and action spaces as text for a stream's identity. Guessed bounds are left out: they may grow."""
    return [serialise_space(spec.observation_space), serialise_space(spec.action_limits or spec.action_space)]
