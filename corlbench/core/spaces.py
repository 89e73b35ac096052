"""Structured observations. Between streams and learners, all but a Box's travel as Gymnasium flattens them."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array, as_floats
from corlbench.util.errors import InputError

Space = gym.Space[Any]
Key = tuple[str | int, ...]
_VISIBLE = 1e-4


def leaves(space: Space, key: Key = ()) -> Iterator[tuple[Key, Space]]:
    """The arrays that make up a space, with the keys that lead to each, in flattening order."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        members = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        for step, inner in members:
            yield from leaves(inner, (*key, step))
    elif isinstance(space, gym.spaces.Box | gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
        yield key, space
    else:
        raise InputError(f"the space {space} is not made of arrays of numbers")


def key_name(key: Key) -> str:
    return "/".join(map(str, key))


def hdf5_name(key: Key) -> str:
    """As Minari names an array."""
    return key_name(tuple(f"_index_{step}" if isinstance(step, int) else step for step in key))


def one_hot_ranges(leaf: Space) -> list[range]:
    """The values that each entry of a discrete leaf can take. Other leaves have none."""
    if not isinstance(leaf, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return []
    counts = leaf.n if isinstance(leaf, gym.spaces.Discrete) else leaf.nvec
    return [range(start, start + count) for start, count in zip(np.ravel(leaf.start), np.ravel(counts), strict=True)]


def as_row(space: Space, observation: Any) -> Array:
    """An observation with its leaves laid end to end. A Box's stays as it is."""
    if isinstance(space, gym.spaces.Box):
        return observation
    return np.concatenate([np.ravel(entry_at(observation, key)) for key, _ in leaves(space)], dtype=np.float64)


def entry_at(nested: Any, key: Key) -> Any:
    return functools.reduce(operator.getitem, key, nested)


def split_rows(space: Space, rows: Array) -> list[Array]:
    """Rows [..., entries] as a piece for each leaf."""
    return np.split(rows, np.cumsum([entries(leaf) for _, leaf in leaves(space)])[:-1], axis=-1)


def entries(leaf: Space) -> int:
    return math.prod(leaf.shape or ())


def encode(space: Space, rows: Array) -> Array:
    """Rows as learners get them: with each discrete entry one-hot."""
    if isinstance(space, gym.spaces.Box):
        return rows
    pieces = []
    for (_, leaf), piece in zip(leaves(space), split_rows(space, rows), strict=True):
        if choices := one_hot_ranges(leaf):
            pieces += [piece[..., [entry]] == np.array(values) for entry, values in enumerate(choices)]
        else:
            pieces.append(piece)
    return as_floats(np.concatenate(pieces, -1))


def float_type(centre: Array, spread: Array) -> type[np.floating]:
    """float32, unless its rounding of values near `centre` would show at the scale of `spread`."""
    blurred = (spread > 0) & (np.abs(centre) * np.finfo(np.float32).eps > _VISIBLE * spread)
    return np.float64 if blurred.any() else np.float32


def serialise_space(space: Space) -> str:
    from minari.serialization import serialize_space  # Minari is slow to import

    return serialize_space(space)


def deserialise_space(text: str) -> Space:
    from minari.serialization import deserialize_space

    return deserialize_space(text)
