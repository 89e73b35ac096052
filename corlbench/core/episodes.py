"""Whole episodes held as arrays."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, Self

import attrs
import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def as_floats(values: Any) -> Array:
    """As float32 if their type fits in that, and otherwise as float64. They are rounded only once they are scaled."""
    values = np.asarray(values)
    fits = values.dtype.kind in "biuf" and np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32 if fits else np.float64, copy=False)


def rows_per_episode(last: Array) -> Array:
    """From a mask of each episode's last row."""
    return np.diff(np.flatnonzero(last), prepend=-1)


def ranges(starts: Array, lengths: Array) -> Array:
    """The numbers from each start to just before start + length, one run after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@attrs.frozen(eq=False)
class Episodes:
    """Episodes laid end to end. One of T steps has T + 1 observations, T actions and T rewards."""

    observations: Array
    actions: Array
    rewards: Array
    lengths: Array
    terminated: Array
    """Per episode: it ended in a true terminal state. Otherwise it was cut off, and values bootstrap."""
    log_probs: Array | None = None
    """Per step: of the action, under the policy that took it."""
    times: Array | None = None
    """Per episode: when it began."""
    trailing_rewards: Array | None = None
    """Per episode: the reward of a last step whose outcome was not logged. It counts towards the return alone."""

    @classmethod
    def single(cls, observations: Array, actions: Array, rewards: Array, terminated: bool) -> Self:
        return cls(observations, actions, rewards, np.array([len(rewards)]), np.array([terminated]))

    @classmethod
    def join(cls, pieces: Sequence[Episodes]) -> Self:
        """Log-probabilities and times are kept only if every piece has them."""
        held = [{"trailing_rewards": np.zeros(len(piece), np.float32)} | piece.arrays() for piece in pieces]
        names = set(held[0]).intersection(*held)
        joined = {name: np.concatenate([arrays[name] for arrays in held]) for name in names}
        if not joined["trailing_rewards"].any():
            del joined["trailing_rewards"]
        return cls(**joined)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, span: slice) -> Episodes:
        """A run of consecutive episodes."""
        first, stop, _ = span.indices(len(self))
        start, end = int(self._edges[first]), int(self._edges[stop])
        return self._select(slice(first, stop), slice(start, end), slice(start + first, end + stop))

    def take(self, numbers: Array) -> Episodes:
        """The numbered episodes, in that order."""
        if len(numbers) and (np.diff(numbers) == 1).all():  # needs no copy
            return self[numbers[0] : numbers[-1] + 1]
        starts, lengths = self.starts[numbers], self.lengths[numbers]
        return self._select(numbers, ranges(starts, lengths), ranges(starts + numbers, lengths + 1))

    def cut(self, most: int) -> Episodes:
        """In pieces of at most this many steps. A piece begins at the observation that the one before ended at."""
        counts = -(-self.lengths // most)
        whole = np.repeat(np.arange(len(self)), counts)
        skipped = ranges(np.zeros_like(counts), counts) * most
        lengths = np.minimum(most, self.lengths[whole] - skipped)
        is_final = skipped + lengths == self.lengths[whole]
        pieces = self._select(whole, slice(None), ranges(self.starts[whole] + whole + skipped, lengths + 1))
        trailing = None if pieces.trailing_rewards is None else np.where(is_final, pieces.trailing_rewards, 0)
        return attrs.evolve(pieces, lengths=lengths, terminated=pieces.terminated & is_final, trailing_rewards=trailing)

    def _select(self, episodes: slice | Array, steps: slice | Array, observations: slice | Array) -> Episodes:
        rows = {"observations": observations, "actions": steps, "rewards": steps, "log_probs": steps}
        return Episodes(**{name: array[rows.get(name, episodes)] for name, array in self.arrays().items()})

    @property
    def starts(self) -> Array:
        """Each episode's first step."""
        return self._edges[:-1]

    @functools.cached_property
    def _edges(self) -> Array:
        return np.append(0, np.cumsum(self.lengths))

    @property
    def transitions(self) -> int:
        return len(self.rewards)

    @property
    def returns(self) -> Array:
        returns = np.add.reduceat(self.rewards, self.starts, dtype=np.float64)
        return returns if self.trailing_rewards is None else returns + self.trailing_rewards

    @property
    def episode_of_step(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def observation_of_step(self) -> Array:
        """Each step's row in `observations`. Its next observation is in the row after."""
        return np.arange(self.transitions) + self.episode_of_step

    def arrays(self) -> dict[str, Array]:
        return attrs.asdict(self, recurse=False, filter=lambda _, array: array is not None)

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
    last_observations: Array | None = None
    """[seeds, episodes, ...], after each episode's last step. A stream that sets `stage_episodes` gives them."""
    terminated: Array | None = None
    """[seeds, episodes], and false where a time limit ended it."""

    def episodes_of(self, position: int, space: gym.Space[Any]) -> Episodes:
        """One seed's, without their padding. An observation of a Discrete `space` becomes one-hot."""
        assert self.last_observations is not None and self.terminated is not None
        alive = self.alive[position]
        lengths = alive.sum(1)
        seen = np.insert(self.observations[position][alive], np.cumsum(lengths), self.last_observations[position], 0)
        steps = self.actions[position][alive], self.rewards[position][alive]
        return Episodes(one_hot_if_discrete(space, seen), *steps, lengths, self.terminated[position])


def one_hot_if_discrete(space: gym.Space[Any], observations: Array) -> Array:
    """An on-policy stream gives a Discrete observation as its number."""
    if not isinstance(space, gym.spaces.Discrete):
        return observations
    return (observations[..., None] == space.start + np.arange(space.n)).astype(np.float32)
