"""A stream of fixed datasets from one environment, as in DICORL."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb

# D4RL's random and expert returns. They predate the v5 tasks, where they are only a convention.
D4RL_REFERENCES = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
}
MAX_STAGES = 10_000


@attrs.frozen(kw_only=True)
class Source:
    """One entry of `stages`: a dataset, cut into `shards` stages."""

    generate: str | None = None
    minari: str | None = None
    transitions: int | None = attrs.field(default=None, validator=cb.positive)
    seed: int = attrs.field(default=0, validator=cb.between(0))
    shards: int = attrs.field(default=1, validator=cb.between(1, MAX_STAGES))

    def __attrs_post_init__(self) -> None:
        if (self.generate is None) == (self.minari is None):
            raise cb.InputError("give exactly one of the keys 'generate' and 'minari'")
        if self.generate is not None and self.transitions is None:
            raise cb.InputError("the key 'transitions' is missing: say how much data to generate")
        if self.minari is not None and self.seed:
            raise cb.InputError("'seed' applies only to generated data")

    def data(self, env: str) -> cb.GeneratedData | cb.MinariData:
        if self.generate is not None and self.transitions is not None:
            return cb.GeneratedData(env, self.generate, self.transitions, self.seed)
        return cb.MinariData(str(self.minari))

    def episodes(self, env: str) -> cb.Episodes:
        episodes = self.data(env).load()
        if self.transitions is not None:  # the first whole episodes that reach it
            if self.transitions > episodes.transitions:
                raise cb.InputError(f"it asks for {self.transitions:,} transitions of {episodes.transitions:,}")
            episodes = episodes[: int(np.searchsorted(np.cumsum(episodes.lengths), self.transitions)) + 1]
        if len(episodes) < self.shards:
            raise cb.InputError(f"{self.shards} shards need as many episodes, and the data has {len(episodes)}")
        return episodes


@attrs.frozen(kw_only=True)
class DatasetStream(cb.Stream):
    """Fixed datasets from one environment, generated or read from Minari."""

    env: str
    stages: tuple[Source, ...] = attrs.field(validator=attrs.validators.min_len(1))
    order: tuple[int, ...] | None = attrs.field(default=None, validator=cb.positive)
    """The shards to visit, numbered from 1 across all of `stages`. None visits each in turn."""
    reference: tuple[float, ...] | None = None
    """The returns that score 0 and 100. None takes D4RL's, for its four robots."""

    def __attrs_post_init__(self) -> None:
        shards = sum(source.shards for source in self.stages)
        if self.order is not None and not (self.order and max(self.order) <= shards):
            raise cb.InputError(f"order: must list shard numbers from 1 to {shards}")
        if self.reference is not None and not (len(self.reference) == 2 and self.reference[0] < self.reference[1]):
            raise cb.InputError("reference: must be two returns, the lower first")

    def __len__(self) -> int:
        return len(self._visits)

    @functools.cached_property
    def spec(self) -> cb.Spec:
        with cb.at("env"):
            env = cb.make_env(self.env)
        return offline_spec(env)

    @property
    def columns(self) -> Sequence[str]:
        return ("return", "data_return")

    def located(self, folder: Path) -> Self:
        stages = (attrs.evolve(s, generate=s.generate and locate_behaviour(s.generate, folder)) for s in self.stages)
        return attrs.evolve(self, stages=tuple(stages))

    def check(self) -> bool:
        spec, at_hand = self.spec, True
        for place, source in self._placed_sources():
            with cb.at(place):
                at_hand &= source.data(self.env).check(spec)
        return at_hand

    def prepare(self, progress: cb.Progress) -> Mapping[str, Any]:
        # Downloads come first, so that a misspelt id is refused before minutes of generating.
        for place, source in sorted(self._placed_sources(), key=lambda placed: placed[1].minari is None):
            with cb.at(place):
                source.data(self.env).prepare(progress)
                source.data(self.env).check(self.spec)
                source.episodes(self.env)
        return {"env": self.env, "stages": [describe_data(self._episodes(index + 1)) for index in range(len(self))]}

    def transitions(self) -> Sequence[int]:
        sizes = {s: s.transitions or s.data(self.env).transitions() or 0 for s in set(self.stages)}
        return [sizes[source] // source.shards for source, _ in self._visits]

    def reference_returns(self) -> tuple[float, float] | None:
        if self.reference is not None:
            return self.reference[0], self.reference[1]
        return D4RL_REFERENCES.get(self.env.rpartition("-v")[0])

    def stage(self, index: int, policy: cb.Policy) -> cb.Stage:
        return cb.Stage(index, self._episodes(index))

    def evaluate(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        returns = self._evaluator.returns(policy, episodes)
        quality = _mean_return(self._visits[index - 1][0], self.env) if index else np.nan
        return {"return": returns, "data_return": np.full_like(returns, quality)}

    @functools.cached_property
    def _evaluator(self) -> cb.Evaluator:
        return cb.Evaluator(self.env)

    @functools.cached_property
    def _visits(self) -> list[tuple[Source, int]]:
        shards = [(source, shard) for source in self.stages for shard in range(source.shards)]
        return shards if self.order is None else [shards[number - 1] for number in self.order]

    def _episodes(self, index: int) -> cb.Episodes:
        source, shard = self._visits[index - 1]
        return source.episodes(self.env).shard(shard, source.shards)

    def _placed_sources(self) -> Iterator[tuple[str, Source]]:
        return ((f"stages: item {number}", source) for number, source in enumerate(self.stages, 1))


def offline_spec(env: gym.Env[Any, Any]) -> cb.Spec:
    assert env.spec is not None
    return cb.Spec(env.observation_space, env.action_space, horizon=env.spec.max_episode_steps)


def locate_behaviour(behaviour: str, folder: Path) -> str:
    return str(folder / Path(behaviour).expanduser()) if behaviour.endswith(".safetensors") else behaviour


def describe_data(data: cb.Episodes) -> dict[str, Any]:
    sizes = {"episodes": len(data), "transitions": data.transitions}
    return {"hash": data.content_hash(), **sizes, "mean_return": data.returns.mean()}


def _mean_return(source: Source, env: str) -> float:
    """Of the whole dataset, so that its shards count as equal in quality."""
    return source.episodes(env).returns.mean()
