"""A stream in which each seed's policy plays one episode a stage, in an MDP that drifts."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.worlds import WORLDS
from corlbench_builtin.worlds.any_env import DriftingEnv
from corlbench_builtin.worlds.schedules import Drift
from corlbench_builtin.worlds.world import Lanes, World

SHORT_NAMES = {
    "recommender": "corlbench/Recommender-v0",
    "seasonal-recommender": "corlbench/SeasonalRecommender-v0",
    "reacher": "corlbench/Reacher-v0",
    "diabetes": "corlbench/Diabetes-v0",
}
MAX_EPISODES = 100_000
_STAGES, _SURVEY_SEED, _SURVEY_STEPS, _SURVEY_EPISODES = 10, 2**31, 2000, 200


@attrs.frozen(kw_only=True)
class DriftStream(cb.Stream):
    """One on-policy episode a stage, in an environment that drifts."""

    env: str
    speed: float = attrs.field(default=2.0, validator=cb.between(0, 1000))
    episodes: int = attrs.field(default=1000, validator=cb.between(1, MAX_EPISODES))
    drift: tuple[Drift, ...] = ()
    """For a Gymnasium environment that has no drift of its own. Time is speed × episode."""
    safety_episodes: int = attrs.field(default=0, validator=cb.between(0, 10_000))
    """Paired episodes by which a safe method's policy is compared with its safe one, after each stage."""
    stage_episodes: int | None = attrs.field(default=None, validator=cb.positive)
    """The episodes that a strategy takes for one stage. None is a tenth of all."""

    def __len__(self) -> int:
        return self.episodes

    @functools.cached_property
    def world(self) -> World:
        name = SHORT_NAMES.get(self.env, self.env)
        if name in WORLDS:
            if self.drift:
                raise cb.InputError(f"drift: {self.env} drifts by itself; set its `speed` instead")
            return WORLDS[name](self.speed)
        if not self.drift:
            error = cb.unknown("drifting environment", self.env, [*SHORT_NAMES, *WORLDS])
            raise cb.InputError(f"env: {error} Any other Gymnasium id needs the key `drift`.")
        return DriftingEnv(self.speed, name, self.drift)

    @property
    def spec(self) -> cb.Spec:
        world, period = self.world, self.stage_episodes or -(-self.episodes // _STAGES)
        return cb.Spec(world.observation_space, world.action_space, True, world.horizon, stage_episodes=period)

    @property
    def columns(self) -> Sequence[str]:
        columns = ["return"]
        if self.world.has_oracle:
            columns.append("oracle")
        if self.safety_episodes:
            columns.append("safety_margin")
        return columns

    @property
    def environments(self) -> Sequence[str]:
        return [self.env] if isinstance(self.world, DriftingEnv) else []

    def prepare(self, progress: cb.Progress) -> Mapping[str, Any]:
        return {**super().prepare(progress), "world_version": self.world.version}

    def stage(self, index: int, policy: cb.Policy) -> cb.Stage:
        assert policy.explore is not None
        uniform = self.world.randomness(policy.seeds, index - 1, "play")
        played = self.world.play(policy.explore, policy.seeds, index - 1, uniform, policy.episodic)
        return cb.Stage(index, played, survey=self._survey)

    def _survey(self) -> cb.Episodes:
        world, seeds, space = self.world, (_SURVEY_SEED,), self.world.action_space

        def at_random(_: cb.Array, uniform: cb.Array) -> tuple[cb.Array, cb.Array]:
            if isinstance(space, gym.spaces.Discrete):
                return space.start + (space.n * uniform[..., 0]).astype(np.int64), uniform[..., 0]
            assert isinstance(space, gym.spaces.Box)
            return space.low + (space.high - space.low) * uniform.reshape(*uniform.shape[:2], *space.shape), uniform[
                ..., 0
            ]

        count = min(_SURVEY_EPISODES, -(-_SURVEY_STEPS // world.horizon))
        played = world.play(at_random, seeds, 0, world.randomness(seeds, 0, "survey", count))
        return played.episodes_of(0, world.observation_space)

    def evaluate(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        """Play the coming episode's MDP, with exploration, as the policy is about to."""
        assert policy.explore is not None
        world, seeds = self.world, policy.seeds

        def returns(explore: cb.Explore, uniform: cb.Array) -> cb.Array:
            return world.play(explore, seeds, index, uniform, policy.episodic).rewards.sum(2)

        scored = {"return": returns(policy.explore, world.randomness(seeds, index, "score", episodes))}
        if world.has_oracle:
            scored["oracle"] = world.oracle(Lanes(np.array(seeds), np.full(len(seeds), index)))
        if self.safety_episodes and policy.safe is not None:
            # Both policies meet the same noise, and the first action's draws are evenly spaced.
            uniform = world.randomness(seeds, index, "safety", self.safety_episodes).copy()
            uniform[:, :, 0, -1] = (np.arange(self.safety_episodes) + 0.5) / self.safety_episodes
            scored["safety_margin"] = (returns(policy.explore, uniform) - returns(policy.safe, uniform)).mean(1)
        # A run has a record for every episode of every seed, and float32 halves what a published one takes.
        return {name: values.astype(np.float32) for name, values in scored.items()}
