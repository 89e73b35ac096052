"""Taking steps in each seed's own environment."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import torch

from corlbench.core.episodes import Array, Rollouts
from corlbench.core.spaces import as_row, encode
from corlbench.core.stream import Online, Spec
from corlbench.engine.acting import Lanes
from corlbench.engine.batch import RawTransitions
from corlbench.engine.scaling import action_rows
from corlbench.envs.rollout import stepper
from corlbench.util.seeding import derive_seed


@attrs.frozen(eq=False)
class Steps:
    """One seed's, in order."""

    rows: Array
    """Raw, as `Batch.unpack` reads them. The buffer fills in their next actions."""
    is_last: Array
    """Whether its episode ends there, by any cause."""


def steps_of(played: Rollouts, position: int, spec: Spec) -> Steps:
    episodes = played.episodes_of(position, spec.observation_space)
    numbers = np.arange(episodes.transitions)
    return Steps(RawTransitions(episodes, spec)[numbers], np.isin(numbers + 1, np.cumsum(episodes.lengths)))


class Collector:
    """An episode's start depends on the seed, the stage and its number alone.

    A simulator's state cannot be saved. So a checkpoint holds the actions of the episodes in progress, and resuming
    plays them again.
    """

    def __init__(self, online: Online, spec: Spec, seeds: Sequence[int], stage: int, state: dict[str, Any] | None):
        self._spec, self._seeds, self._stage = spec, seeds, stage
        self._envs = [online.make_env() for _ in seeds]
        self._steppers, self._space = list(map(stepper, self._envs)), self._envs[0].observation_space
        self._episodes: list[int] = list(state["episodes"]) if state else [0] * len(seeds)
        self._actions: list[list[Array]] = (
            [list(own.numpy()) for own in state["actions"]] if state else [[] for _ in seeds]
        )
        self._current = np.stack([self._reset(position) for position in range(len(seeds))])
        for position, actions in enumerate(self._actions):
            for action in actions:
                self._current[position] = as_row(self._space, self._steppers[position][0](action)[0])

    @property
    def keys(self) -> Array:
        """Of the episodes in progress, [seeds, 1]."""
        return np.array([[self._key(position)] for position in range(len(self._seeds))])

    def collect(self, act: Callable[[Array, int], Array], count: int, lanes: Lanes | None) -> list[Steps]:
        """`act` gets observations [seeds, 1, ...] and the step's number among these."""
        current, space, flat = self._current, self._space, isinstance(self._space, gym.spaces.Box)
        seen, following = np.empty((2, count, *current.shape), current.dtype)
        rewards, terminated, is_last = np.empty((count, len(current))), *np.zeros((2, count, len(current)), bool)
        taken = []
        for time in range(count):
            seen[time] = current
            actions = act(encode(space, current)[:, None], time)[:, 0]
            if not np.isfinite(actions).all():  # its seed has diverged, and the simulator must be spared
                actions = np.nan_to_num(actions)
            taken.append(actions)
            ended = []
            for position, (step, limit) in enumerate(self._steppers):
                history = self._actions[position]
                history.append(actions[position])
                observation, rewards[time, position], is_terminal, truncated, _ = step(history[-1].copy())
                current[position] = observation if flat else as_row(space, observation)
                if is_terminal or truncated or len(history) >= limit:
                    terminated[time, position], is_last[time, position] = is_terminal, True
                    ended.append(position)
            following[time] = current
            for position in ended:
                self._episodes[position] += 1
                self._actions[position] = []
                current[position] = self._reset(position)
            if lanes:
                lanes.observe(rewards[time, :, None], actions[:, None])
                lanes.restart(is_last[time, :, None], self.keys if ended else lanes.keys)
        chosen = action_rows(self._spec, np.concatenate(taken))
        columns = [encode(space, seen), chosen, encode(space, following), chosen, rewards, terminated]
        rows = np.concatenate([column.reshape(*rewards.shape, -1) for column in columns], 2, dtype=np.float64)
        return list(map(Steps, rows.swapaxes(0, 1), is_last.T, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": list(self._episodes), "actions": [torch.tensor(np.array(own)) for own in self._actions]}

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _key(self, position: int) -> int:
        return derive_seed(self._seeds[position], "online", self._stage, self._episodes[position])

    def _reset(self, position: int) -> Array:
        return as_row(self._space, self._envs[position].reset(seed=self._key(position))[0])
