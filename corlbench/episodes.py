"""Whole episodes held as arrays."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@attrs.frozen(eq=False)
class Episodes:
    """Episodes laid end to end. One of T steps has T + 1 observations, T actions and T rewards."""

    observations: Array
    actions: Array
    rewards: Array
    lengths: Array
    terminated: Array
    """Per episode: it ended in a true terminal state. Otherwise it was cut off, and values bootstrap."""

    @classmethod
    def single(cls, observations: Array, actions: Array, rewards: Array, terminated: bool) -> Self:
        return cls(observations, actions, rewards, np.array([len(rewards)]), np.array([terminated]))

    @classmethod
    def join(cls, pieces: Sequence["Episodes"]) -> Self:
        return cls(*map(np.concatenate, zip(*(piece.arrays().values() for piece in pieces), strict=True)))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, span: slice) -> "Episodes":
        """A run of consecutive episodes."""
        first, stop, _ = span.indices(len(self))
        start, end = int(self.lengths[:first].sum()), int(self.lengths[:stop].sum())
        return Episodes(
            self.observations[start + first : end + stop],
            self.actions[start:end],
            self.rewards[start:end],
            self.lengths[first:stop],
            self.terminated[first:stop],
        )

    @property
    def transitions(self) -> int:
        return len(self.rewards)

    @property
    def returns(self) -> Array:
        return np.add.reduceat(self.rewards.astype(np.float64), np.cumsum(self.lengths) - self.lengths)

    @property
    def episode_of_step(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def observation_of_step(self) -> Array:
        """Each step's row in `observations`. Its next observation is in the row after."""
        return np.arange(self.transitions) + self.episode_of_step

    def shard(self, number: int, count: int) -> "Episodes":
        """One of `count` disjoint runs of whole episodes, as equal in number as they can be."""
        return self[number * len(self) // count : (number + 1) * len(self) // count]

    def arrays(self) -> dict[str, Array]:
        return attrs.asdict(self, recurse=False)

    def content_hash(self) -> str:
        content = hashlib.sha256()
        for array in self.arrays().values():
            content.update(np.ascontiguousarray(array).data)
        return content.hexdigest()[:16]


@attrs.frozen(eq=False)
class Rollouts:
    """Episodes that each seed's own policy played, as arrays [seeds, episodes, horizon, ...] padded with zeros."""

    observations: Array
    actions: Array
    rewards: Array
    log_probs: Array
    """Of each action, under the policy that took it."""
    alive: Array
    """True at real steps, and false at padding."""
