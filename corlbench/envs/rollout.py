"""Playing episodes side by side, with one call of the policy per step."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.spaces import as_row, encode
from corlbench.core.stream import Policy
from corlbench.envs.physics import Physics, set_physics
from corlbench.util.errors import InputError, did_you_mean, summary
from corlbench.util.seeding import derive_seed

Env = gym.Env[Any, Any]


def make_env(name: str, physics: Physics | None = None) -> Env:
    # MuJoCo's own handler prints a deprecation for each HalfCheetah and leaves a log in the working folder.
    mujoco.set_mju_user_warning(logging.getLogger("mujoco").debug)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = gym.make(name, disable_env_checker=True)
    except gym.error.UnregisteredEnv:
        raise InputError(f"unknown environment {name!r}.{did_you_mean(name, gym.registry)}") from None
    except (gym.error.Error, ImportError, AttributeError, TypeError) as error:  # the last two from a table's keys
        raise InputError(f"cannot make the environment {name!r}: {summary(error)}") from None
    if env.spec is None or env.spec.max_episode_steps is None:
        raise InputError(
            f"{name} has no time limit, so an episode might never end. "
            f'Give it one, as in env = {{ id = "{name}", max_episode_steps = 100 }}'
        )
    set_physics(env, physics or {})
    return env


def stepper(env: Env) -> tuple[Callable[[Any], Any], float]:
    """The environment's `step` beneath Gymnasium's own two wrappers, and the time limit that one of them keeps."""
    limit = math.inf
    while type(env) in (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing) and isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limit = min(limit, env._max_episode_steps)
        env = env.env
    return env.step, limit


def play(
    envs: Sequence[Env],
    seeds: Sequence[int],
    act: Callable[[Array], Array],
    options: dict[str, Any] | None = None,
    successes: Array | None = None,
    observe: Callable[[Array], None] | None = None,
) -> list[Episodes]:
    """Play one episode in each environment. `act` always gets a row for each, finished or not.

    An action that is not finite ends its episode with a NaN reward, and never reaches the simulator. `successes`
    gets 1 for each episode that reports a success at any step, and 0 for one that reports only failure. `observe` gets
    each step's rewards.
    """
    space = envs[0].observation_space
    starts = (env.reset(seed=seed, options=options)[0] for env, seed in zip(envs, seeds, strict=True))
    current = np.stack([as_row(space, observation) for observation in starts])
    observations, actions = [current], []
    rewards: list[list[float]] = [[] for _ in envs]
    terminated, flat = [False] * len(envs), isinstance(space, gym.spaces.Box)
    running = {index: stepper(env) for index, env in enumerate(envs)}
    while running:
        chosen = np.array(act(current))
        if not np.isfinite(chosen).all():
            for index in [index for index in running if not np.isfinite(chosen[index]).all()]:
                rewards[index].append(np.nan)
                del running[index]
        current = current.copy()
        actions.append(chosen)
        for index, (step, limit) in list(running.items()):
            observation, reward, terminated[index], truncated, info = step(chosen[index])
            if successes is not None and (success := info.get("success", info.get("is_success"))) is not None:
                successes[index] = successes[index] == 1 or bool(success)
            current[index] = observation if flat else as_row(space, observation)
            rewards[index].append(float(reward))
            if terminated[index] or truncated or len(actions) >= limit:
                del running[index]
        observations.append(current)
        if observe is not None:
            observe(np.array([paid[-1] for paid in rewards]))
    seen, taken = np.stack(observations, 1), np.stack(actions, 1)
    return [
        Episodes.single(seen[i, : len(paid) + 1], taken[i, : len(paid)], np.array(paid), bool(terminated[i]))
        for i, paid in enumerate(rewards)
    ]


class Evaluator:
    """Scores policies in one environment. Start states depend on the seed and the episode alone."""

    SIDE_BY_SIDE = 16

    def __init__(self, env: str, side_by_side: int = SIDE_BY_SIDE) -> None:
        """`side_by_side` episodes of each seed are in play at once, which bounds the number of simulators."""
        self._name, self._width = env, side_by_side
        self._envs: list[Env] = []

    def returns(self, policy: Policy, episodes: int, physics: Physics | None = None) -> Array:
        """Undiscounted returns, [seeds, episodes]."""
        return self.outcomes(policy, episodes, physics)["return"]

    def outcomes(self, policy: Policy, episodes: int, physics: Physics | None = None) -> dict[str, Array]:
        """The columns "return" and "success". The latter is NaN unless `info` has `success` or `is_success`."""
        waves = [range(episodes)[start : start + self._width] for start in range(0, episodes, self._width)]
        returns, successes = np.concatenate([self._wave(policy, wave, physics or {}) for wave in waves], 2)
        return {"return": returns, "success": successes}

    def _wave(self, policy: Policy, episodes: range, physics: Physics) -> Array:
        shape = (len(policy.seeds), len(episodes))
        seeds = [derive_seed(seed, "evaluation", episode) for seed in policy.seeds for episode in episodes]
        self._envs += [make_env(self._name) for _ in range(len(seeds) - len(self._envs))]
        for env in self._envs:
            set_physics(env, physics)
        space = self._envs[0].observation_space

        def act(observations: Array) -> Array:
            actions = policy.act(encode(space, observations.reshape(*shape, *observations.shape[1:])))
            return actions.reshape(len(seeds), *actions.shape[2:])

        successes, episodic = np.full(len(seeds), np.nan), policy.episodic
        if episodic:
            episodic.begin(np.reshape(seeds, shape))
        observe = (lambda rewards: episodic.observe(rewards.reshape(shape))) if episodic else None
        played = play(self._envs[: len(seeds)], seeds, act, successes=successes, observe=observe)
        return np.array([[episode.rewards.sum() for episode in played], successes]).reshape(2, *shape)
