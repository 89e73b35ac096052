"""A betting task whose returns are mostly luck, so that its best episodes are the reckless ones."""

from typing import Any

import gymnasium as gym
import numpy as np

import corlbench as cb

ID = "corlbench/Gamble-v0"
HORIZON = 10
LUCK = 2.0


class Gamble(gym.Env[cb.Array, cb.Array]):
    """A stake a on an edge e pays a·(e + LUCK·noise) − a². The best stake, e/2, earns 1/12 a step on average."""

    version = 1

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self._edge = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[cb.Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self._deal(), {}

    def step(self, action: cb.Array) -> tuple[cb.Array, float, bool, bool, dict[str, Any]]:
        stake = float(np.clip(action[0], -1, 1))
        reward = stake * (self._edge + LUCK * self.np_random.normal()) - stake**2
        return self._deal(), reward, False, False, {}

    def _deal(self) -> cb.Array:
        self._edge = self.np_random.uniform(-1, 1)
        return np.array([self._edge], np.float32)


def register() -> None:
    if ID not in gym.registry:
        gym.register(ID, f"{__name__}:Gamble", max_episode_steps=HORIZON)
