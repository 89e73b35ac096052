"""Options on a log whose format declares its episodes and spaces, as Minari's does."""

import math

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.spaces import deserialise_space, serialise_space
from corlbench.data.logs.log import FieldShapes, Log
from corlbench.data.logs.options import ReadOptions
from corlbench.util.errors import InputError, at, unknown
from corlbench.util.settings import convert


def with_options(log: Log, options: ReadOptions) -> Log:
    if idle := options.stated().keys() - {"format", "columns"}:
        raise InputError(f"{min(idle)}: this format fixes its episodes and their numbers")
    if fixed := options.columns.keys() - {"group", "observation"}:
        raise InputError(f"columns: this format fixes which column is the {min(fixed)}")
    if "observation" not in options.columns:
        return log
    with at("columns: observation"):
        wanted = convert(str | tuple[str, ...], options.columns["observation"])
        return _with_keys(log, [wanted] if isinstance(wanted, str) else list(wanted))


def _with_keys(log: Log, keys: list[str]) -> Log:
    space = deserialise_space(log.spaces[0]) if log.spaces else None
    if log.spaces is None or not isinstance(space, gym.spaces.Dict):
        raise InputError("its observations have no keys to choose from")
    if strange := set(keys) - space.keys():
        raise unknown("key", min(strange), space.keys())
    kept = {name: shape for name, shape in log.observations.items() if name.partition("/")[0] in keys}
    observations = log.episodes.observations[:, entries_of(log.observations, list(kept))]
    narrowed = gym.spaces.Dict([(key, inner) for key, inner in space.items() if key in keys])
    return attrs.evolve(
        log,
        episodes=attrs.evolve(log.episodes, observations=observations),
        observations=kept,
        spaces=[serialise_space(narrowed), log.spaces[1]],
    )


def entries_of(fields: FieldShapes, names: list[str]) -> list[int]:
    """Where in a row the named fields lie."""
    sizes = [math.prod(shape) for shape in fields.values()]
    spans = {name: range(end - size, end) for name, size, end in zip(fields, sizes, np.cumsum(sizes), strict=True)}
    return [entry for name in names for entry in spans[name]]
