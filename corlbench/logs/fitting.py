"""Holding logs against a stream's spaces, and finding those spaces where no environment gives them."""

import math
import re
from collections.abc import Sequence

import attrs
import gymnasium as gym
import numpy as np

from corlbench.episodes import Array, Episodes
from corlbench.errors import InputError
from corlbench.logs.log import Blocks, Log
from corlbench.logs.roles import numbered, words
from corlbench.protocols import Spec
from corlbench.spaces import Space, deserialise_space, encode, key_name, leaves, one_hot_ranges, split_rows

MAX_INFERRED_ACTIONS = 100
_OVERSHOOT = 0.05
"""How far beyond its bounds, as a share of their span, an action may lie without counting as outside."""


def complete_spec(logs: Sequence[Log], known: Spec | None, actions: Space | None = None) -> Spec:
    """The spaces of a stream of logs. What neither an environment nor the user states comes from the logs."""
    if known is None:
        declared = None if logs[0].spaces is None else deserialise_space(logs[0].spaces[1])
        return Spec(_observation_space(logs[0]), _action_space(logs, actions or declared))
    return attrs.evolve(known, action_space=_action_space(logs, actions or known.action_space))


def _observation_space(log: Log) -> Space:
    if log.spaces is not None:
        return deserialise_space(log.spaces[0])
    boxes = {name: gym.spaces.Box(-np.inf, np.inf, shape or [1]) for name, shape in log.observations.items()}
    if log.keyed:
        return gym.spaces.Dict(list(boxes.items()))
    return boxes.get("") or gym.spaces.Box(-np.inf, np.inf, log.episodes.observations.shape[1:])


def _action_space(logs: Sequence[Log], declared: Space | None) -> Space:
    """The declared space, with any infinite bounds taken from the stages' actions; or else what those suggest."""
    size = logs[0].episodes.actions.shape[1] if declared is None else gym.spaces.flatdim(declared)
    stages = [
        log.episodes.actions for log in logs if log.episodes.actions.shape[1] == size
    ]  # fitting the others names their fault
    if declared is None and stages[0].shape[1] == 1 and all((actions % 1 == 0).all() for actions in stages):
        low, high = int(min(map(np.min, stages))), int(max(map(np.max, stages)))
        start = low if low < 0 or low == 1 else 0
        if high - start < MAX_INFERRED_ACTIONS:
            return gym.spaces.Discrete(high - start + 1, start=start)
    box = gym.spaces.Box(-np.inf, np.inf, stages[0].shape[1:]) if declared is None else declared
    if not isinstance(box, gym.spaces.Box) or box.is_bounded() or not stages:
        return box
    # Bounds move only when they must, because moving them means training every stage again.
    lowest, highest = _round_bounds(stages[0])
    for actions in stages[1:]:
        if _outside(actions, lowest, highest).mean() > 0.01:
            lowest, highest = _round_bounds(np.vstack([actions, lowest, highest]))
    lowest = np.where(box.bounded_below, box.low, lowest.reshape(box.shape))
    highest = np.where(box.bounded_above, box.high, highest.reshape(box.shape))
    return gym.spaces.Box(lowest.astype(np.float32), highest.astype(np.float32))


def _round_bounds(actions: Array) -> tuple[Array, Array]:
    """The range of each entry, widened to the second digit of its span."""
    low, high = actions.min(0).astype(np.float64), actions.max(0).astype(np.float64)
    unit = 10 ** (np.floor(np.log10(np.where(high > low, high - low, 1e-6))) - 1)
    return np.floor((low / unit).round(3)) * unit, np.ceil((high / unit).round(3)) * unit


def _outside(actions: Array, low: Array, high: Array) -> Array:
    margin = _OVERSHOOT * (high - low)
    return ((actions < low - margin) | (actions > high + margin)).any(1)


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


def _entries(blocks: Blocks, names: Sequence[str]) -> list[int]:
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
        for value in column[(column % 1 != 0) | (column < allowed.start) | (column >= allowed.stop)][:1]:
            raise InputError(f"its {what} include {value:g}, but {whose} are {leaf}")
    return values


def fitted_actions(log: Log, space: Space, whose: str) -> Array:
    actions = log.episodes.actions
    if isinstance(space, gym.spaces.Discrete):
        if actions.shape[1] == space.n > 1 and np.isin(actions, (0, 1)).all() and (actions.sum(1) == 1).all():
            return actions.argmax(1) + space.start
        return _checked(actions, None, space, "actions", whose)[:, 0].astype(np.int64)
    if not isinstance(space, gym.spaces.Box):
        raise InputError(f"{whose} actions are {space}, and only Box and Discrete ones are supported")
    _checked(actions, log.actions.get(""), space, "actions", whose)
    own = deserialise_space(log.spaces[1]) if log.spaces else None
    if (
        isinstance(own, gym.spaces.Box)
        and own.is_bounded()
        and not np.allclose([own.low, own.high], [space.low, space.high])
    ):
        raise InputError(f"its actions lie in {own}, but {whose} lie in {space}")
    # An environment clips what exploration pushes beyond its bounds, and so does the engine. Other units show as more.
    if (share := _outside(actions[:: 1 + len(actions) // 10**5], space.low.ravel(), space.high.ravel()).mean()) > 0.5:
        span = f"{actions.min():g} to {actions.max():g}"
        raise InputError(f"{share:.0%} of its actions, which span {span}, lie outside {whose} {space}")
    return actions.reshape(-1, *space.shape)


def fitted(log: Log, spec: Spec, whose: str) -> Episodes:
    """The episodes as a learner gets them. `whose` names the owner of the spaces in errors."""
    observations = encode(spec.observation_space, observation_rows(log, spec.observation_space, whose))
    return attrs.evolve(log.episodes, observations=observations, actions=fitted_actions(log, spec.action_space, whose))
