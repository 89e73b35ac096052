"""Families of tasks on Gymnasium's robots. One shipped policy serves each family.

Made without its task, a cheetah draws one for each episode and appends it to the observations. That is how its
policy is trained.
"""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

import corlbench as cb

_POLICIES = Path(__file__).parent / "policies"
_POOR_SHARE = 0.5
"""Of the poor behaviour's actions, which are random."""
_VELOCITY, _READINGS, _WHIM = 8, 17, 1.5
_ANKLE_SIGNS, _CONTACT_FORCES = np.array([1, -1, -1, 1]), 78


class Family(gym.Env[Any, Any], abc.ABC):
    version: ClassVar[int] = 1
    """Raise it when the family or its policy changes."""
    robot: ClassVar[str]
    robot_settings: ClassVar[dict[str, Any]] = {}

    def __init__(self, task: Any) -> None:
        robot: Any = gym.make(self.robot, **self.robot_settings).unwrapped
        self._robot, self.model, self._draws = robot, robot.model, task is None
        self._shown = self.take_up(self.draw_task() if task is None else task)
        size = robot.observation_space.shape[0] + self._draws * len(self._shown)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = self._robot.action_space

    def draw_task(self) -> Any:
        raise NotImplementedError

    @abc.abstractmethod
    def take_up(self, task: Any) -> cb.Array:
        """Switch to a task, and return it as the policy is told it."""

    @abc.abstractmethod
    def reward(self, action: cb.Array, info: dict[str, float]) -> float: ...

    @property
    def behaviours(self) -> dict[str, Callable[..., cb.Array]]:
        return {"medium": self._medium, "poor": self._poor}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._draws:
            self._shown = self.take_up(self.draw_task())
        return self._seen(self._robot.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, _, info = self._robot.step(action)
        return self._seen(observation), float(self.reward(action, info)), terminated, False, {}

    def _seen(self, observation: cb.Array) -> cb.Array:
        return np.concatenate([observation, self._shown]) if self._draws else observation

    @functools.cached_property
    def _policy(self) -> cb.data.BehaviourPolicy:
        return cb.data.BehaviourPolicy.load(_POLICIES / f"{type(self).__name__}.safetensors")

    def _medium(self, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        told = observations if self._draws else np.hstack([observations, np.tile(self._shown, (len(observations), 1))])
        return self._policy(told, generators)

    def _poor(self, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        actions = self._medium(observations, generators)
        for action, generator in zip(actions, generators, strict=True):
            if generator.random() < _POOR_SHARE:
                action[:] = generator.uniform(-1, 1, len(action))
        return actions


class CheetahVel(Family):
    """Run at a given speed, from 0 to 3."""

    robot = "HalfCheetah-v5"

    def __init__(self, speed: float | None = None) -> None:
        super().__init__(speed)

    def draw_task(self) -> float:
        return self.np_random.uniform(0, 3)

    def take_up(self, task: float) -> cb.Array:
        self.speed = float(task)
        return np.array([2 * self.speed - 3])

    @property
    def behaviours(self) -> dict[str, Callable[..., cb.Array]]:
        return super().behaviours | {"wander": self._wander}

    def _wander(self, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        """It speeds up and slows down at random, whatever the task."""
        wishes = observations[:, _VELOCITY] + [generator.normal(0, _WHIM) for generator in generators]
        return self._policy(np.column_stack([observations[:, :_READINGS], 2 * wishes.clip(0, 3) - 3]), generators)

    def reward(self, action: cb.Array, info: dict[str, float]) -> float:
        return -abs(info["x_velocity"] - self.speed) - 0.05 * np.square(action).sum()


class AntDir(Family):
    """Walk in a given direction. Its policy is Ant's own, which is shown the world turned so that this lies ahead."""

    robot = "Ant-v5"
    robot_settings = {"include_cfrc_ext_in_observation": False}

    def __init__(self, degrees: float = 0.0) -> None:
        super().__init__(degrees)

    def take_up(self, task: float) -> cb.Array:
        self._degrees = float(task)
        self._heading = np.array([math.cos(math.radians(task)), math.sin(math.radians(task))])
        return self._heading

    def reward(self, action: cb.Array, info: dict[str, float]) -> float:
        progress = self._heading @ (info["x_velocity"], info["y_velocity"])
        return progress + 1 + info["reward_ctrl"] + info["reward_contact"]

    @functools.cached_property
    def _policy(self) -> cb.data.BehaviourPolicy:
        return cb.data.BehaviourPolicy.shipped("Ant-v5-medium")

    def _medium(self, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        """Its four sides are alike, so the one nearest to the heading becomes its front."""
        from scipy.spatial.transform import Rotation  # slow to import

        turns, rows = round(self._degrees / 90), len(observations)
        world, body = (Rotation.from_euler("z", angle, degrees=True) for angle in (-self._degrees, 90 * turns))
        signs = np.stack([np.ones(4), _ANKLE_SIGNS * np.roll(_ANKLE_SIGNS, -turns)], 1)  # by leg, for hip and ankle

        def legs(joints: cb.Array) -> cb.Array:
            return (np.roll(joints.reshape(rows, 4, 2), -turns, 1) * signs).reshape(rows, 8)

        height, facing, angles, velocity, spin, rates = np.split(observations, [1, 5, 13, 16, 19], 1)
        facing = (world * Rotation.from_quat(np.roll(facing, -1, 1)) * body).as_quat(canonical=True)
        seen = [height, np.roll(facing, 1, 1), legs(angles), world.apply(velocity), body.inv().apply(spin), legs(rates)]
        torques = self._policy(np.hstack([*seen, np.zeros((rows, _CONTACT_FORCES))]), generators).reshape(rows, 4, 2)
        # The motors begin with the last leg.
        return np.roll(np.roll(torques, -1, 1) * signs, turns + 1, 1).reshape(rows, 8).astype(torques.dtype)


class CheetahPhysics(Family):
    """Run fast, with one thing about the world changed."""

    robot = "HalfCheetah-v5"
    WORLDS: ClassVar[dict[str, dict[str, float]]] = {
        "normal": {},
        "low-gravity": {"gravity": 0.5},
        "heavy": {"mass": 2},
        "rainfall": {"friction": 0.4},
        "inverted": {"motor": -1},
    }
    _TRAINED = ("normal", "low-gravity", "heavy", "rainfall")
    """With inverted motors, the policy does the opposite of what it normally would."""

    def __init__(self, world: str | None = None) -> None:
        super().__init__(world)

    def draw_task(self) -> str:
        return self._TRAINED[self.np_random.integers(len(self._TRAINED))]

    def take_up(self, task: str) -> cb.Array:
        if task not in self.WORLDS:
            raise cb.unknown("world", task, self.WORLDS)
        cb.set_physics(self._robot, self.WORLDS[task])
        self._is_inverted = task == "inverted"
        return 3.0 * (np.array(self._TRAINED) == ("normal" if self._is_inverted else task))

    def _medium(self, observations: cb.Array, generators: Sequence[np.random.Generator]) -> cb.Array:
        actions = super()._medium(observations, generators)
        return -actions if self._is_inverted else actions

    def reward(self, action: cb.Array, info: dict[str, float]) -> float:
        return info["reward_forward"] + info["reward_ctrl"]


def register() -> None:
    for family in (CheetahVel, AntDir, CheetahPhysics):
        if (name := f"corlbench/{family.__name__}-v0") not in gym.registry:
            gym.register(name, f"{__name__}:{family.__name__}", max_episode_steps=200)
