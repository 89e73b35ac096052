"""An offline stream whose physics drift: stage k is logged in MDP k, and the policy is scored on MDP k + 1."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

import corlbench as cb
from corlbench_builtin.streams.stage_entries import (
    describe_data,
    env_id,
    locate_behaviour,
    offline_spec,
    require_references,
)
from corlbench_builtin.worlds.schedules import Drift, physics_at


@attrs.frozen(kw_only=True)
class DriftingDatasets(cb.Stream):
    """A dataset from each of a series of MDPs. The first is the nominal one, and time is the stage's number less 1."""

    env: str | cb.EnvSettings
    drift: tuple[Drift, ...] = attrs.field(validator=attrs.validators.min_len(1))
    datasets: int = attrs.field(validator=cb.between(1, 1000))
    generate: str = "random"
    size: int = attrs.field(default=10_000, validator=cb.positive)
    """The transitions of each dataset."""
    seed: int = attrs.field(default=0, validator=cb.between(0))
    matrix: bool = False
    """Whether to score on every MDP seen so far too, as the columns return_on_1, return_on_2 and so on."""
    reference: tuple[float, ...] | None = None
    """The returns that score 0 and 100."""
    _generated: dict[int, cb.data.GeneratedData] = attrs.field(init=False, factory=dict, eq=False)

    def __attrs_post_init__(self) -> None:
        require_references(self.reference)

    def __len__(self) -> int:
        return self.datasets

    @functools.cached_property
    def spec(self) -> cb.Spec:
        name = self._env_id
        with cb.at("env"):
            env = cb.make_env(name)
        with cb.at("drift"):
            cb.set_physics(env, self._physics(1))
        return attrs.evolve(offline_spec(env), shows_future=True)

    @property
    def columns(self) -> Sequence[str]:
        return ["return", *(f"return_on_{stage}" for stage in self._stages if self.matrix)]

    @property
    def environments(self) -> Sequence[str]:
        return [self._env_id]

    def reference_returns(self) -> tuple[float, float] | None:
        return None if self.reference is None else (self.reference[0], self.reference[1])

    def located(self, folder: Path) -> Self:
        return attrs.evolve(self, generate=locate_behaviour(self.generate, folder))

    def check(self) -> bool:
        return all(self._data(stage).at_hand for stage in self._stages)

    def prepare(self, progress: cb.Progress) -> Mapping[str, Any]:
        for stage in self._stages:
            self._data(stage).prepare(progress)
        return {
            "env": self._env_id,
            "matrix": self.matrix,
            "physics": [self._physics(stage) for stage in range(1, len(self) + 2)],
            "stages": [
                describe_data(data.load()) | {"recipe": data.portable_recipe} for data in map(self._data, self._stages)
            ],
        }

    def transitions(self) -> Sequence[int]:
        return [self.size] * len(self)

    def stage(self, index: int, policy: cb.Policy) -> cb.Stage:
        return cb.Stage(index, self._episodes(index), future=functools.partial(self._episodes, index + 1))

    def evaluate(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        ahead = self._evaluator.returns(policy, episodes, self._physics(index + 1))
        scored = dict.fromkeys(self.columns, np.full_like(ahead, np.nan)) | {"return": ahead}
        if self.matrix:
            for stage in range(1, index + 1):
                scored[f"return_on_{stage}"] = self._evaluator.returns(policy, episodes, self._physics(stage))
        return scored

    @property
    def _stages(self) -> range:
        return range(1, len(self) + 1)

    @functools.cached_property
    def _env_id(self) -> str:
        with cb.at("env"):
            return str(env_id(self.env))

    def _episodes(self, stage: int) -> cb.Episodes:
        self._data(stage).prepare(lambda *_: None)  # only `foresight` needs those after the last stage
        return cb.data.fitted(self._data(stage).log(), self.spec, "the environment's")

    @functools.cached_property
    def _evaluator(self) -> cb.Evaluator:
        return cb.Evaluator(self._env_id)

    def _physics(self, stage: int) -> dict[str, float]:
        return physics_at(self.drift, stage - 1, self.seed)

    def _data(self, stage: int) -> cb.data.GeneratedData:
        if stage not in self._generated:
            seed = int(cb.random_generator(self.seed, "dataset", stage).integers(2**31))
            self._generated[stage] = cb.data.GeneratedData(
                self._env_id, self.generate, self.size, seed, self._physics(stage)
            )
        return self._generated[stage]
