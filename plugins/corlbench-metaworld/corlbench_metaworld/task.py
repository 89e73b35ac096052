"""One of Meta-World's tasks, with a goal that the reset's seed decides and an episode that success ends."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

import corlbench as cb

_BEST_REWARD = 10
_NOISE = {"expert": 0.3, "poor": 1.5}
"""Of the scripted actions. Even the expert has some, so that its data shows how to recover."""


class Task(gym.Env[Any, Any]):
    """Its reward is Meta-World's, moved to lie from −1 to 0. A success ends the costs, so returns rank episodes."""

    def __init__(self, name: str = "hammer") -> None:
        names = [known.removesuffix("-v3") for known in metaworld.ALL_V3_ENVIRONMENTS]
        if name not in names:
            raise cb.unknown("Meta-World task", name, names)
        self._name = f"{name}-v3"
        self._arm = arm = metaworld.ALL_V3_ENVIRONMENTS[self._name]()
        # Meta-World has no public way to draw a fresh goal from a seed. Its version is pinned for this.
        arm._set_task_called, arm._freeze_rand_vec, arm.seeded_rand_vec = True, False, True
        arm._partially_observable = False
        del arm.sawyer_observation_space
        self.model = arm.model
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, arm.observation_space.shape, np.float64)
        self.action_space = arm.action_space

    @property
    def behaviours(self) -> dict[str, Callable[..., cb.Array]]:
        return {name: functools.partial(self._scripted, noise) for name, noise in _NOISE.items()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._arm.np_random = self.np_random
        return self._arm.reset()[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, _, truncated, info = self._arm.step(action)
        success = bool(info["success"])
        return observation, reward / _BEST_REWARD - 1, success, truncated, {"success": success}

    def _scripted(self, noise: float, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        script = ENV_POLICY_MAP[self._name]()
        with warnings.catch_warnings(action="ignore"):  # that its actions will be clipped
            actions = np.array([script.get_action(observation.copy()) for observation in observations]).clip(-1, 1)
        noisy = actions + noise * np.array([generator.standard_normal(actions.shape[1]) for generator in generators])
        return noisy.clip(-1, 1).astype(np.float32)
