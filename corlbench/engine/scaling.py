"""Converting between the data's units and the networks'. docs/scaling.md gives the rules and their reasons."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Scaling, Setup
from corlbench.core.spaces import encode, leaves
from corlbench.core.stream import Spec
from corlbench.util.errors import InputError

_USUAL_SLACK, _ACTION_SLACK = 0.2, 0.05
"""How much wider a range must get, as a share of its width, before it moves. More data of one kind moves none."""
_TASK_SLACK = 2.0
"""The same for a task that returns. Networks that tasks share cannot be carried over, so its scales seldom move."""
_REWARD_SPREAD = 0.4
"""What half of the rewards' usual range is scaled to, where no episode terminates."""
_MEDIAN_ROWS, _CHUNK = 65_536, 16_384


@attrs.frozen(eq=False)
class Scale:
    """Takes `origin` to 0 and `origin + unit` to 1, for each feature. One whose unit is 0 always reads 0."""

    origin: Array
    unit: Array

    @functools.cached_property
    def factor(self) -> Array:
        return np.divide(1, self.unit, out=np.zeros_like(self.unit), where=self.unit > 0)

    def __call__(self, raw: Array) -> Array:
        # In float64 until the origin is off: float32 cannot tell 1e9 from 1e9 + 1.
        return ((raw - self.origin) * self.factor).astype(np.float32)

    def undo(self, scaled: Array) -> Array:
        return self.origin + self.unit * scaled

    def equals(self, other: Scale) -> bool:
        return np.array_equal(self.origin, other.origin) and np.array_equal(self.unit, other.unit)


def usual_range(rows: Array) -> Array:
    """[low, high] for each column: its median, less and plus the root mean square distance of other values from it.

    Rows at the median are left out, so that a rare flag or a sparse reward is not magnified for being rare.
    """
    median = np.median(rows[:: 1 + len(rows) // _MEDIAN_ROWS].astype(np.float64), axis=0)
    squares, others = np.zeros_like(median), np.zeros_like(median)
    for start in range(0, len(rows), _CHUNK):
        distances = rows[start : start + _CHUNK] - median
        squares += np.square(distances).sum(0)
        others += np.count_nonzero(distances, axis=0)
    spread = np.sqrt(squares / np.maximum(others, 1))
    return np.stack([median - spread, median + spread])


def _widened(known: Array | None, seen: Array, slack: float) -> Array:
    if known is None:
        return seen
    both = np.stack([np.minimum(known[0], seen[0]), np.maximum(known[1], seen[1])])
    return np.where(both[1] - both[0] > (1 + slack) * (known[1] - known[0]), both, known)


def _opened(seen: Array) -> Array:
    """What has not varied yet may do so in the course of an online stage, and must not read 0 then."""
    return np.where(seen[0] < seen[1], seen, seen + np.array([[-1.0], [1.0]]))


def _centred(low: Array, high: Array) -> Scale:
    return Scale((high + low) / 2, (high - low) / 2)


def check_spaces(setup: Setup, discrete_actions: bool) -> None:
    """Raise InputError unless the stream has spaces and scales that a Scaler can serve."""
    if setup.spec.discrete and not discrete_actions:
        raise InputError(
            f"it needs continuous actions, and the stream has {setup.spec.action_space}. "
            "If a log's actions can lie between its values, give [stream] the key actions = { low = …, high = … }"
        )
    Scaler(setup.spec, setup.scaling)


class Scaler:
    """The scales that a scenario states, and for the rest, those that cover the stages seen so far."""

    def __init__(self, spec: Spec, stated: Scaling, reward_centre: float = 0.0) -> None:
        list(leaves(spec.observation_space))  # refuses text, graphs and sequences
        actions = spec.action_space
        if not (spec.discrete or (isinstance(actions, gym.spaces.Box) and actions.is_bounded())):
            raise InputError(f"it needs Discrete actions or a bounded Box, and the stream has {actions}")
        self._readings = spec.observation_size - len(spec.tasks)
        for name in ("observation_mean", "observation_std"):
            if isinstance(value := getattr(stated, name), tuple) and len(value) != self._readings:
                raise InputError(f"scaling.{name} has {len(value)} numbers, but observations have {self._readings}")
        self.spec, self._stated, self._reward_centre = spec, stated, reward_centre
        self._settle({}, terminates=spec.online)  # play that is still to come may end an episode

    def covering(self, stage: Episodes) -> Self:
        """The scaler for this stage and all before it."""
        known, rewards = self._ranges, stage.rewards[:, None]
        observations = usual_range(stage.observations.reshape(len(stage.observations), -1)[:, : self._readings])
        slack = _TASK_SLACK if self.spec.tasks else _USUAL_SLACK
        paid = usual_range(rewards).clip(rewards.min(), rewards.max())
        if self.spec.online:
            observations, paid = _opened(observations), paid if paid.any() else _opened(paid)
        ranges = {
            "observation": _widened(known.get("observation"), observations, slack),
            "reward": _widened(known.get("reward"), paid, slack),
        }
        if (limits := self.spec.action_limits) is not None:
            actions = stage.actions.reshape(stage.transitions, -1)
            taken = np.stack([actions.min(0), actions.max(0)]).clip(limits.low.ravel(), limits.high.ravel())
            ranges["action"] = _widened(self._action_range(), taken, _ACTION_SLACK)
        wider = copy.copy(self)
        wider._settle(ranges, self._terminates or bool(stage.terminated.any()))
        return wider

    def of(self, task: int) -> Scaler:
        """The scales of a task's rows."""
        return self

    @property
    def poor_reward(self) -> float:
        """The low end of the usual rewards, or 0 where their offset is part of the task."""
        if self._terminates or self._stated.reward_scale is not None or "reward" not in self._ranges:
            return 0.0
        return self._ranges["reward"][0].item()

    def observations(self, raw: Array) -> Array:
        space = self.spec.observation_space
        axes = len(space.shape) if isinstance(space, gym.spaces.Box) else 1
        return self.observation(raw.reshape(*raw.shape[: raw.ndim - axes], -1))

    def rewards(self, raw: Array, observations: Array) -> Array:
        """Each in the units of its observation's task."""
        return self.reward(raw)

    def bounded_action(self, rows: Array) -> Array:
        """Logged actions can overshoot the bounds; the environment clipped those."""
        return self.action(rows).clip(-1, 1)

    def environment_actions(self, scaled: Array) -> Array:
        space = self.spec.action_space
        if isinstance(space, gym.spaces.Discrete):
            return scaled.argmax(-1) + space.start
        actions = self.action.undo(np.minimum(np.maximum(scaled, -1), 1))  # at each step, where `clip` is slow
        actions = actions.round() if np.dtype(space.dtype).kind in "iu" else actions
        return actions.astype(space.dtype).reshape(*scaled.shape[:-1], *space.shape or ())

    def state_dict(self) -> dict[str, Any]:
        ranges = {name: bounds.tolist() for name, bounds in self._ranges.items()}
        return {"scaling": attrs.asdict(self._stated), "ranges": ranges, "terminates": self._terminates}

    @classmethod
    def from_state(cls, spec: Spec, state: Mapping[str, Any], reward_centre: float = 0.0) -> Self:
        """In a checkpoint of format 1, "scaling" holds every scale and there are no ranges."""
        scaler = cls(spec, Scaling(**state["scaling"]), reward_centre)
        ranges = {name: np.array(bounds) for name, bounds in state.get("ranges", {}).items()}
        scaler._settle(ranges, state.get("terminates", False))
        return scaler

    def _settle(self, ranges: dict[str, Array], terminates: bool) -> None:
        self._ranges, self._terminates = ranges, terminates
        self.observation, self.reward = self._observation_scale(), self._reward_scale()
        self.action = _centred(*self._action_range())

    def _observation_scale(self) -> Scale:
        size, mean, std = self._readings, self._stated.observation_mean, self._stated.observation_std
        measured = _centred(*self._ranges.get("observation", np.zeros((2, size))))
        origin = measured.origin if mean is None else np.full(size, mean, np.float64)
        unit = measured.unit if std is None else np.full(size, std, np.float64)
        if mean is None and "observation" not in self._ranges:  # nothing says yet where the readings lie
            unit = np.zeros(size)
        ids = len(self.spec.tasks)  # they stay one-hot
        return Scale(np.append(origin, np.zeros(ids)), np.append(unit, np.ones(ids)))

    def _reward_scale(self) -> Scale:
        if self._stated.reward_scale is not None:
            return Scale(np.zeros(1), np.array([1 / self._stated.reward_scale]))
        low, high = self._ranges.get("reward", np.zeros((2, 1)))
        if self._terminates:  # a terminal state is worth 0, so where the rewards lie is part of the task
            return Scale(np.zeros(1), np.maximum(-low, high))
        unit = (high - low) / 2 / _REWARD_SPREAD
        return Scale((high + low) / 2 - self._reward_centre * unit, unit)

    def _action_range(self) -> Array:
        space = self.spec.action_space
        if not isinstance(space, gym.spaces.Box):  # one-hot actions stay as they are
            return np.outer([-1.0, 1.0], np.ones(self.spec.action_size))
        return self._ranges.get("action", np.stack([space.low.ravel(), space.high.ravel()]).astype(np.float64))


def action_rows(spec: Spec, raw: Array) -> Array:
    """Actions in their own units, as flat rows. Discrete ones become one-hot."""
    space = spec.action_space
    return encode(space, raw.reshape(len(raw), math.prod(space.shape or ())))
