"""The worlds as Gymnasium environments. `reset(seed=…)` starts a run at episode 0, and each later episode drifts on."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

import corlbench as cb
from corlbench_builtin.worlds import WORLDS
from corlbench_builtin.worlds.world import Lanes


class VectorWorld(gym.vector.VectorEnv[Any, Any, Any]):
    """All lanes step as arrays. As is Gymnasium's default, the step after an episode's end resets that lane."""

    def __init__(self, world: str, num_envs: int = 1, speed: float = 2.0) -> None:
        self.world, self.num_envs = WORLDS[world](speed), num_envs
        if hasattr(gym.vector, "AutoresetMode"):  # from Gymnasium 1.1
            self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = self.world.observation_space, self.world.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._lanes = Lanes(np.random.default_rng().integers(2**31, size=num_envs), np.full(num_envs, -1))
        self._uniform = np.zeros((num_envs, *self.world.randomness((0,), 0, "play").shape[2:]))
        self._time, self._ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[cb.Array, dict[str, Any]]:
        if seed is not None:
            seeds = seed + np.arange(self.num_envs) if isinstance(seed, int) else np.array(seed)
            self._lanes = Lanes(seeds, np.full(self.num_envs, -1))
        if options and "episode" in options:
            self._lanes.episodes[:] = options["episode"] - 1
        self._observations = self._begin(np.arange(self.num_envs))
        self._ended[:] = False
        return self._observations.copy(), {}

    def step(self, actions: Any) -> tuple[cb.Array, cb.Array, cb.Array, cb.Array, dict[str, Any]]:
        rewards, terminated = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        playing, restarting = np.flatnonzero(~self._ended), np.flatnonzero(self._ended)
        if len(playing):
            noise = self._uniform[playing, self._time[playing], 1 : 1 + self.world.noise_size]
            stepped = self.world.step(
                self._of(playing), self._observations[playing], np.asarray(actions)[playing], noise
            )
            self._observations[playing], rewards[playing], terminated[playing] = stepped
            self._time[playing] += 1
        if len(restarting):
            self._observations[restarting] = self._begin(restarting)
        truncated = ~terminated & (self._time >= self.world.horizon)
        self._ended = terminated | truncated
        return self._observations.copy(), rewards, terminated, truncated, {}

    def _of(self, chosen: cb.Array) -> Lanes:
        return Lanes(self._lanes.seeds[chosen], self._lanes.episodes[chosen])

    def _begin(self, chosen: cb.Array) -> cb.Array:
        self._lanes.episodes[chosen] += 1
        self._time[chosen] = 0
        for episode in np.unique(self._lanes.episodes[chosen]).tolist():
            lanes = chosen[self._lanes.episodes[chosen] == episode]
            seeds = tuple(self._lanes.seeds[lanes].tolist())
            self._uniform[lanes] = self.world.randomness(seeds, episode, "play")[:, 0]
        return self.world.start(self._of(chosen), self._uniform[chosen, 0, 0])


class SingleWorld(gym.Env[Any, Any]):
    def __init__(self, world: str, speed: float = 2.0) -> None:
        self._lane = VectorWorld(world, 1, speed)
        self.observation_space, self.action_space = self._lane.single_observation_space, self._lane.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._lane.reset(seed=seed, options=options)[0][0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, _ = self._lane.step([action])
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}


def register() -> None:
    for name in WORLDS.keys() - gym.registry.keys():
        gym.register(
            name, f"{__name__}:SingleWorld", vector_entry_point=f"{__name__}:VectorWorld", kwargs={"world": name}
        )
