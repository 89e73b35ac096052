"""CartPole through scrambled sensors. Every scrambling is a new task, and all are equally hard."""

from typing import Any

import gymnasium as gym
import numpy as np

import corlbench as cb

_USUAL_SIZES = np.array([1, 1, 0.1, 1])


class ScrambledCartPole(gym.Env[Any, Any]):
    version = 1
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, scrambling: int = 0) -> None:
        self._cart = gym.make("CartPole-v1").unwrapped
        random = cb.random_generator("scrambling", scrambling)
        rotation, triangle = np.linalg.qr(random.standard_normal((4, 4)))
        self._mixing = rotation * np.sign(triangle.diagonal()) / _USUAL_SIZES
        self._offset = random.standard_normal(4)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._mixing @ self._cart.reset(seed=seed)[0] + self._offset, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._cart.step(action)
        return self._mixing @ observation + self._offset, float(reward), terminated, truncated, info


def register() -> None:
    if (name := "corlbench/ScrambledCartPole-v0") not in gym.registry:
        gym.register(name, f"{__name__}:ScrambledCartPole", max_episode_steps=200)
