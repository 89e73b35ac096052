"""One-step recommenders, in which five items' appeal rises and falls."""

import gymnasium as gym
import numpy as np
import torch

import corlbench as cb
from corlbench_builtin.worlds.world import Lanes, World

AMPLITUDES = np.array([0.417022, 0.720324, 0.000114375, 0.302333, 0.146756])
RATES = np.array([0.548814, 0.715189, 0.602763, 0.544883, 0.423655])


class Recommender(World):
    """Prognosticator's: item j pays A_j·sin(0.005·speed·u_j·k), or A_j at speed 0."""

    noise_size = 1
    noise_std = 0.01 * RATES

    def __init__(self, speed: float) -> None:
        super().__init__(speed)
        self.observation_space, self.action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(5)

    def means(self, episodes: cb.Array) -> cb.Array:
        """[lanes, items]"""
        phases = 0.005 * self.speed * RATES * episodes[:, None]
        return AMPLITUDES * (np.sin(phases) if self.speed else np.ones_like(phases))

    def step(
        self, lanes: Lanes, observations: cb.Array, actions: cb.Array, noise: cb.Array
    ) -> tuple[cb.Array, cb.Array, cb.Array]:
        normal = torch.special.ndtri(torch.from_numpy(noise[:, 0].clip(1e-12))).numpy()
        rewards = self.means(lanes.episodes)[np.arange(len(actions)), actions] + self.noise_std[actions] * normal
        return observations, rewards, np.ones(len(actions), bool)

    def oracle(self, lanes: Lanes) -> cb.Array:
        return self.means(lanes.episodes).max(1)


class SeasonalRecommender(Recommender):
    """SPIN's: the items peak in turn, once in 2,000, 1,500 or 1,250 episodes at speeds 1, 2 and 3."""

    noise_std = np.full(5, 0.05)

    def __init__(self, speed: float) -> None:
        if speed > 3:
            raise cb.InputError(f"speed: this environment has speeds from 0 to 3, not {speed:g}")
        super().__init__(speed)
        self._frequency = np.interp(speed, [0, 1, 2, 3], [0, 1 / 2000, 1 / 1500, 1 / 1250])

    def means(self, episodes: cb.Array) -> cb.Array:
        fifths = np.arange(5) / 5
        return (1 - fifths) * np.cos(2 * np.pi * (self._frequency * episodes[:, None] + fifths))
