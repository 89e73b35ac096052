"""The dynamics of a drifting MDP, written once for many lanes, and playing a policy in them."""

import abc
import functools
from typing import Any

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb

_BLOCK_NUMBERS = 4096


@attrs.frozen(eq=False)
class Lanes:
    """Episodes in play side by side. An MDP depends on its seed and episode number alone."""

    seeds: cb.Array
    episodes: cb.Array


class World(abc.ABC):
    version = 1
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    horizon = 1
    noise_size = 0
    """The uniform numbers that a step takes."""
    has_oracle = True

    def __init__(self, speed: float) -> None:
        self.speed = speed

    def start(self, lanes: Lanes, uniform: cb.Array) -> cb.Array:
        """First observations, given a uniform number for each lane. A bandit has the single state 0."""
        return np.zeros(len(lanes.seeds), np.int64)

    @abc.abstractmethod
    def step(
        self, lanes: Lanes, observations: cb.Array, actions: cb.Array, noise: cb.Array
    ) -> tuple[cb.Array, cb.Array, cb.Array]:
        """Next observations, rewards, and whether each episode has ended. What ended lanes give is ignored."""

    def is_terminal(self, ended: cb.Array) -> cb.Array:
        """Which of the episodes that ended in the latest step did so by more than a time limit."""
        return ended

    def oracle(self, lanes: Lanes) -> cb.Array:
        """The best expected return in each lane's MDP."""
        raise NotImplementedError

    def randomness(self, seeds: tuple[int, ...], episode: int, purpose: str, repeats: int = 1) -> cb.Array:
        """Uniform numbers [seeds, repeats, horizon, ·]: one for the start, the world's noise, then the policy's."""
        shape = (repeats, self.horizon, 1 + self.noise_size + int(np.prod(self.action_space.shape or ())))
        block, within = divmod(episode, max(1, _BLOCK_NUMBERS // int(np.prod(shape))))
        return _block(seeds, purpose, block, shape)[:, within]

    def play(
        self,
        explore: cb.Explore,
        seeds: tuple[int, ...],
        episode: int,
        uniform: cb.Array,
        episodic: cb.Episodic | None = None,
    ) -> cb.Rollouts:
        shape = uniform.shape[:2]
        if episodic:
            episodic.begin((uniform[:, :, 0, 0] * 2**53).astype(np.int64))
        lanes = Lanes(np.repeat(seeds, shape[1]), np.full(shape, episode).ravel())
        uniform = uniform.reshape(-1, *uniform.shape[2:])
        observations, alive = self.start(lanes, uniform[:, 0, 0]), np.ones(len(uniform), bool)
        columns: list[cb.Array] = []
        last, terminated = observations.copy(), np.zeros_like(alive)
        for time in range(self.horizon):
            noise, draws = uniform[:, time, 1 : 1 + self.noise_size], uniform[:, time, 1 + self.noise_size :]
            chosen = explore(observations.reshape(shape + observations.shape[1:]), draws.reshape(*shape, -1))
            actions, log_probs = (values.reshape(-1, *values.shape[2:]) for values in chosen)
            following, rewards, ended = self.step(lanes, observations, actions, noise)
            if episodic:
                episodic.observe(rewards.reshape(shape))
            step = (observations, actions, rewards, log_probs, alive)
            columns = columns or [np.zeros((len(alive), self.horizon, *v.shape[1:]), v.dtype) for v in step]
            for column, values in zip(columns, step, strict=True):
                column[:, time] = values
            ending = alive if time == self.horizon - 1 else alive & ended
            if ending.any():
                last[ending], terminated[ending] = following[ending], self.is_terminal(ended)[ending]
                alive = alive & ~ending
                if not alive.any():
                    break
            observations = following
        for column in columns[:-1]:
            column[~columns[-1]] = 0  # what ended lanes gave
        return cb.Rollouts(*(column.reshape(shape + column.shape[1:]) for column in (*columns, last, terminated)))


@functools.lru_cache(maxsize=64)
def _block(seeds: tuple[int, ...], purpose: str, block: int, shape: tuple[int, ...]) -> cb.Array:
    """Making a generator takes longer than a bandit's episode, so each serves many."""
    episodes = max(1, _BLOCK_NUMBERS // int(np.prod(shape)))
    return np.stack([cb.random_generator(seed, purpose, block).random((episodes, *shape)) for seed in seeds])
