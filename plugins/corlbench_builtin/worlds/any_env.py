"""Any Gymnasium environment as a drifting world."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.worlds.schedules import Drift, physics_at
from corlbench_builtin.worlds.world import Lanes, World


class DriftingEnv(World):
    has_oracle = False

    def __init__(self, speed: float, name: str, drifts: Sequence[Drift]) -> None:
        super().__init__(speed)
        self._name, self._drifts = name, drifts
        with cb.at("env"):
            env = cb.make_env(name)
        with cb.at("drift"):
            cb.set_physics(env, physics_at(drifts, 0, 0))
        assert env.spec is not None and env.spec.max_episode_steps is not None
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.horizon = env.spec.max_episode_steps
        self._envs = [env]

    def start(self, lanes: Lanes, uniform: cb.Array) -> cb.Array:
        self._envs += [cb.make_env(self._name) for _ in range(len(uniform) - len(self._envs))]
        self._ended, self._terminated = np.zeros((2, len(uniform)), bool)
        for env, seed, episode in zip(self._envs, lanes.seeds.tolist(), lanes.episodes, strict=False):
            cb.set_physics(env, physics_at(self._drifts, self.speed * episode, seed))
        return np.stack([env.reset(seed=int(u * 2**53))[0] for env, u in zip(self._envs, uniform, strict=False)])

    def step(
        self, lanes: Lanes, observations: cb.Array, actions: cb.Array, noise: cb.Array
    ) -> tuple[cb.Array, cb.Array, cb.Array]:
        following, rewards = observations.copy(), np.zeros(len(actions))
        if isinstance(self.action_space, gym.spaces.Box):
            actions = actions.clip(self.action_space.low, self.action_space.high)
        for lane in np.flatnonzero(~self._ended):
            if np.isfinite(actions[lane]).all():
                following[lane], rewards[lane], terminated, truncated, _ = self._envs[lane].step(actions[lane])
                self._ended[lane], self._terminated[lane] = terminated or truncated, terminated
            else:
                rewards[lane], self._ended[lane] = np.nan, True
        return following, rewards, self._ended.copy()

    def is_terminal(self, ended: cb.Array) -> cb.Array:
        return self._terminated
