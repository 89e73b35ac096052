"""A point that chases a goal which it cannot see, so that the best policy moves when the goal does."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

import corlbench as cb

ID = "corlbench/Chase-v0"
HORIZON, SPEED, RADIUS = 30, 0.2, 0.7


class Chase(gym.Env[cb.Array, cb.Array]):
    """Actions are velocities in a square, and each step costs the distance to the goal."""

    version = 1

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.bearing = 1.0
        """The goal's angle about the centre, in whole turns."""
        self.steering = 1.0
        """The angle from an action to the move that it makes, in whole turns."""
        self._position = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[cb.Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = self.np_random.uniform(-1, 1, 2)
        return self._position.astype(np.float32), {}

    def step(self, action: cb.Array) -> tuple[cb.Array, float, bool, bool, dict[str, Any]]:
        move = SPEED * complex(*np.clip(action, -1, 1)) * _turned(self.steering)
        self._position = np.add(self._position, (move.real, move.imag)).clip(-1, 1)
        distance = abs(complex(*self._position) - RADIUS * _turned(self.bearing))
        return self._position.astype(np.float32), -distance, False, False, {}


def _turned(turns: float) -> complex:
    return complex(math.cos(math.tau * turns), math.sin(math.tau * turns))


def register() -> None:
    if ID not in gym.registry:
        gym.register(ID, f"{__name__}:Chase", max_episode_steps=HORIZON)
