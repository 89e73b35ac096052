"""A point maze whose datasets each cover one leg of the route, so that a policy must stitch them."""

from collections.abc import Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb

ID = "corlbench/PointMaze-v0"
# An S-shaped corridor on a 5×5 grid. Row 0 is y in [0, 1).
WALLS = np.array([[cell == "#" for cell in row] for row in (".....", "####.", ".....", ".####", ".....")])
ROUTE = np.array([(0, 0), (4, 0), (4, 2), (0, 2), (0, 4), (4, 4)]) + 0.5
CORNER_DISTANCES = np.concatenate([[0], np.cumsum(np.abs(np.diff(ROUTE, axis=0)).sum(1))])
LENGTH = float(CORNER_DISTANCES[-1])
SPEED = 0.4
GOAL_RADIUS = 0.5
HORIZON = 100


def point_at(distance: float | cb.Array) -> cb.Array:
    """The point that far along the middle of the corridor."""
    return np.stack([np.interp(distance, CORNER_DISTANCES, ROUTE[:, axis]) for axis in (0, 1)], -1)


@attrs.frozen
class Patrol:
    """Wanders to and fro on one stretch of the corridor. Cloning it goes nowhere."""

    start: float
    end: float

    @property
    def reset_options(self) -> dict[str, Any]:
        return {"stretch": (self.start, self.end)}

    def __call__(self, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        marks = np.arange(self.start, self.end + 0.01, 0.25)
        positions = (observations + 1) * 2.5
        here = marks[np.linalg.norm(positions[:, None] - point_at(marks), axis=-1).argmin(1)]
        aims = (here + [generator.choice((-1, 1)) for generator in generators]).clip(self.start, self.end)
        noise = np.array([generator.normal(0, 0.3, 2) for generator in generators])
        return (point_at(aims) - positions + noise).clip(-1, 1).astype(np.float32)


class PointMaze(gym.Env[cb.Array, cb.Array]):
    """Actions are velocities. Each step costs 1 until the goal, at the corridor's far end, is reached."""

    version = 1

    def __init__(self, speed: float = SPEED) -> None:
        if not 0 < speed < 1:
            raise cb.InputError(f"speed: must lie between 0 and 1, a wall's thickness, not {speed}")
        self._speed = speed
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.behaviours = {"first-leg": Patrol(0, 6), "middle-leg": Patrol(5, 11), "last-leg": Patrol(10, LENGTH)}
        self._position = ROUTE[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[cb.Array, dict[str, Any]]:
        super().reset(seed=seed)
        start, end = (options or {}).get("stretch", (0, 0))
        distance = self.np_random.uniform(start, min(end, LENGTH - 1))
        self._position = point_at(distance) + self.np_random.uniform(-0.2, 0.2, 2)
        return self._observation(), {}

    def step(self, action: cb.Array) -> tuple[cb.Array, float, bool, bool, dict[str, Any]]:
        for move in np.diag(self._speed * np.clip(action, -1, 1)):  # one axis at a time, to slide along walls
            x, y = moved = self._position + move
            if 0 <= x < 5 and 0 <= y < 5 and not WALLS[int(y), int(x)]:
                self._position = moved
        arrived = bool(np.linalg.norm(self._position - ROUTE[-1]) < GOAL_RADIUS)
        return self._observation(), -1.0, arrived, False, {}

    def _observation(self) -> cb.Array:
        return (self._position / 2.5 - 1).astype(np.float32)


def register() -> None:
    if ID not in gym.registry:
        gym.register(ID, f"{__name__}:PointMaze", max_episode_steps=HORIZON)
