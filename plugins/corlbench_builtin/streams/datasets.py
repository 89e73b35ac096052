"""A stream of fixed datasets from one task, as in DICORL. Stages that name tasks make it a TaskStream."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.estimates.evidence import Evidence, held_out
from corlbench_builtin.estimates.scoring import Scoring
from corlbench_builtin.streams.stage_entries import (
    Dataset,
    StageEntry,
    describe_data,
    env_id,
    in_environment,
    in_order,
    offline_spec,
    online_env,
    require_references,
)
from corlbench_builtin.streams.tasks import Matrix, TaskStream, tasks_of

# D4RL's random and expert returns. They predate the v5 tasks, where they are only a convention.
D4RL_REFERENCES = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
}
DEFAULT_HOLDOUT = 0.2


@attrs.frozen(kw_only=True, eq=False)
class DatasetStream(cb.Stream):
    """Fixed datasets: generated, from Minari, or your own logs."""

    env: str | cb.EnvSettings | None = None
    stages: tuple[StageEntry, ...] = attrs.field(validator=attrs.validators.min_len(1))
    order: tuple[int, ...] | None = attrs.field(default=None, validator=cb.positive)
    """The shards to visit, numbered from 1 across all of `stages`. None visits each in turn."""
    reference: tuple[float, ...] | None = None
    """The returns that score 0 and 100. None takes D4RL's for its four robots, or else the datasets' own."""
    holdout: float | None = attrs.field(default=None, validator=cb.between(0, 1, exclusive=True))
    """The share of each stage's episodes that is kept from training, to estimate returns on."""
    actions: cb.data.StatedActions | None = None
    task_ids: bool = True
    """Whether the learner is told each stage's task."""
    matrix: Matrix = "full"
    _datasets: list[Dataset] = attrs.field(init=False, factory=list)

    def __attrs_post_init__(self) -> None:
        require_references(self.reference)
        if self.holdout is not None and any(entry.online for entry in self.stages):
            raise cb.InputError("`holdout` cannot be used with `online` stages, where each seed has its own data")

    def __len__(self) -> int:
        return len(self._visits)

    def located(self, folder: Path) -> Self:
        return attrs.evolve(self, stages=tuple(entry.located(folder) for entry in self.stages))

    def with_readers(self, readers: Mapping[str, cb.Reader]) -> cb.Stream:
        if not any(entry.task or entry.env for entry in self.stages):
            if not self.task_ids or self.matrix != "full" or any(entry.reference for entry in self.stages):
                raise cb.InputError("`task_ids`, `matrix` and a stage's `reference` need stages with a `task`")
            return self._opened(readers)
        if self.holdout is not None or self.actions is not None:
            raise cb.InputError("`holdout` and `actions` cannot be used with tasks, which environments score")
        tasks, owners = tasks_of(self.stages, self._env_id, self.reference)
        sources = [
            (owner, DatasetStream(env=tasks[owner].env, stages=(entry,))._opened(readers, number))
            for number, (entry, owner) in enumerate(zip(self.stages, owners, strict=True), 1)
        ]
        return TaskStream(tasks, sources, self.order, self.task_ids, self.matrix)

    def _opened(self, readers: Mapping[str, cb.Reader], first_number: int = 1) -> Self:
        opened, env = attrs.evolve(self), self._env_id
        for number, entry in enumerate(self.stages, first_number):
            with cb.at(f"stages: item {number}"):
                opened._datasets.append(Dataset(number, entry, entry.origin(env, readers)))
        return opened

    @property
    def spec(self) -> cb.Spec:
        return attrs.evolve(self._spaces[0], online_steps=self._online_steps)

    @property
    def encoding(self) -> Mapping[str, Any]:
        return attrs.asdict(self._spaces[1])

    @property
    def environments(self) -> Sequence[str]:
        return [] if self._env_id is None else [self._env_id]

    @property
    def columns(self) -> Sequence[str]:
        columns = ["return"] if self._online_steps else ["return", "data_return"]
        if self.reviews:
            columns += ["estimate", "gain_over_log", "coverage"]
            if all(self._log(dataset).episodes.log_probs is not None for dataset in self._all_datasets):
                columns += ["wis", "ess"]
        return columns

    @property
    def reviews(self) -> bool:
        return self._holdout is not None

    @property
    def own_metrics(self) -> Sequence[str]:
        return () if self.env else ("gain_over_log", "coverage")

    @property
    def scored_by(self) -> str:
        return "environment" if self.env else f"estimate ({self._scoring.estimator.name})"

    @property
    def open_ended(self) -> bool:
        return self._visits[-1][0].entry.split is not None

    def check(self) -> bool:
        at_hand = [dataset for dataset in self._all_datasets if dataset.at_hand]
        for dataset in at_hand:
            self._fitted(dataset)
        return len(at_hand) == len(self._all_datasets)

    def prepare(self, progress: cb.Progress) -> Mapping[str, Any]:
        # Downloads come first, so that a misspelt id is refused before minutes of generating.
        for dataset in sorted(self._all_datasets, key=lambda dataset: dataset.entry.minari is None):
            dataset.prepare(progress)
            notes = list(dataset.log.notes)
            if share := cb.data.share_outside(self._fitted(dataset).actions, self.spec):
                notes.append(f"{share:.2%} of its actions lie beyond the bounds, and are clipped.")
            for note in notes:
                logging.getLogger("corlbench").warning("%s: %s", dataset.entry.name, note)
        if self._holdout is not None and all(len(episodes) < 2 for episodes in self._distinct_stages()):
            raise cb.InputError(
                "each stage has one episode, and estimating returns needs another to hold out. "
                "To cut an endless series into episodes, give its stage the key episodes = N"
            )
        spaces = cb.data.describe_spaces(self.spec)
        if self.env:  # its id stands for its observations
            del spaces[0]
        stages = [self._describe(index) for index in range(1, len(self) + 1)]
        identity = {"env": self._env_id, "holdout": self._holdout, "spaces": spaces, "stages": stages}
        if self._online_steps:  # it alters the earlier stages too
            identity["online"] = True
        if self.reviews:
            identity["estimates"] = Scoring.version
        return identity

    def assess(self, progress: cb.Progress) -> cb.Assessment | None:
        return self._scoring.estimator.assess(progress) if self.reviews else None

    def shortened(self, identity: Mapping[str, Any], stages: int) -> Mapping[str, Any]:
        return {**identity, "stages": identity["stages"][:stages]}

    def transitions(self) -> Sequence[int]:
        sizes = self._sizes()
        return [sizes[dataset][piece] for dataset, piece in self._visits]

    def reference_returns(self) -> tuple[float, float] | None:
        if self.reference is not None:
            return self.reference[0], self.reference[1]
        if conventional := D4RL_REFERENCES.get((self._env_id or "").rpartition("-v")[0]):
            return conventional
        public = [dataset for dataset in self._all_datasets if not (dataset.entry.generate or dataset.entry.online)]
        stated = {(own[0], own[1]) for own in (self._log(dataset).reference for dataset in public) if own}
        return stated.pop() if len(stated) == 1 else None  # one scale must serve the whole stream

    def stage(self, index: int, policy: cb.Policy) -> cb.Stage:
        episodes = self._episodes(index)
        if steps := self._visits[index - 1][0].entry.online:
            make_env = functools.partial(online_env, str(self._env_id), *self._spaces)
            return cb.Stage(index, cb.Online(steps, make_env), survey=lambda: episodes)
        if self._holdout is not None:
            episodes = episodes.take(np.flatnonzero(~held_out(episodes, self._holdout)))
        return cb.Stage(index, episodes)

    def evaluate(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        quality = {"data_return": np.full(len(policy.seeds), self._quality(index))}
        if self.env is None:
            return quality
        return {"return": self._evaluator.returns(in_environment(policy, self._spaces[1]), episodes), **quality}

    def review(self, policy: cb.Policy) -> Mapping[str, cb.Array]:
        columns = self._scoring.columns(policy)
        if self.env is None:
            columns |= {"return": columns["estimate"], "return_error": columns["estimate_error"]}
        return columns

    @functools.cached_property
    def _online_steps(self) -> tuple[int, ...]:
        if not any(entry.online for entry in self.stages):  # then no data need be looked at
            return ()
        steps = tuple(dataset.entry.online or 0 for dataset, _ in self._visits)
        return steps if any(steps) else ()

    @functools.cached_property
    def _env_id(self) -> str | None:
        with cb.at("env"):
            return env_id(self.env)

    @functools.cached_property
    def _spaces(self) -> tuple[cb.Spec, cb.data.Encoding]:
        if self._env_id is None:
            return cb.data.spaces_of(self._stage_logs(), stated=self.actions)
        with cb.at("env"):
            known = offline_spec(cb.make_env(self._env_id))
        if isinstance(known.action_space, gym.spaces.Box) and not known.action_space.is_bounded():
            return cb.data.spaces_of(self._stage_logs(), known, self.actions)
        if self.actions is not None:
            raise cb.InputError(f"actions: {self._env_id} has its own, {known.action_space}")
        first = self._visits[0][0]  # whose columns give the policy's inputs their names
        return cb.data.spaces_of([first.log] if isinstance(first.origin, cb.LogData) else [], known)

    def _stage_logs(self) -> list[cb.data.Log]:
        logs = {dataset: self._log(dataset) for dataset in self._all_datasets}
        return [logs[dataset].take(dataset.pieces[piece]) for dataset, piece in self._visits]

    @functools.cached_property
    def _scoring(self) -> Scoring:
        return Scoring(Evidence.of(self.spec, self._distinct_stages(), self._holdout or 0))

    def _distinct_stages(self) -> list[cb.Episodes]:
        """Data that comes twice is evidence once."""
        stages = map(self._episodes, range(1, len(self) + 1))
        return list({episodes.content_hash(): episodes for episodes in stages}.values())

    @property
    def _holdout(self) -> float | None:
        return self.holdout or (None if self.env else DEFAULT_HOLDOUT)

    @functools.cached_property
    def _evaluator(self) -> cb.Evaluator:
        return cb.Evaluator(str(self._env_id))

    @functools.cached_property
    def _all_datasets(self) -> list[Dataset]:
        return self._datasets or self._opened({})._datasets

    @functools.cached_property
    def _visits(self) -> list[tuple[Dataset, int]]:
        shards = [(dataset, piece) for dataset, sizes in self._sizes().items() for piece in range(len(sizes))]
        return in_order(shards, self.order)

    def _sizes(self) -> dict[Dataset, list[int]]:
        return {dataset: dataset.sizes() for dataset in self._all_datasets}

    def _log(self, dataset: Dataset) -> cb.data.Log:
        log, first = dataset.log, self._visits[0][0]
        if not (isinstance(dataset.origin, cb.LogData) and isinstance(first.origin, cb.LogData)):
            return log
        first_log = first.log
        with dataset.at_file():
            return cb.data.aligned(log, first_log)

    @functools.cached_property
    def _fitted_datasets(self) -> dict[Dataset, cb.Episodes]:
        return {}

    def _fitted(self, dataset: Dataset) -> cb.Episodes:
        if dataset not in self._fitted_datasets:
            log, (spec, encoding) = self._log(dataset), self._spaces
            with dataset.at_file():
                self._require_same_task(dataset)
                whose = "the environment's" if self.env else "the stream's"
                self._fitted_datasets[dataset] = cb.data.fitted(log, spec, whose, encoding, dataset.entry.clip_actions)
        return self._fitted_datasets[dataset]

    def _require_same_task(self, dataset: Dataset) -> None:
        if (
            self.env is None
            or dataset.entry.other_env
            or isinstance(dataset.origin, cb.data.GeneratedData)
            or not dataset.log.environment
        ):
            return
        env = cb.make_env(str(self._env_id))
        try:
            cb.data.require_same_task(dataset.log, env)
        except cb.InputError as error:
            raise cb.InputError(f"{error}. If that is meant, set other_env = true for its stage") from None

    def _episodes(self, index: int) -> cb.Episodes:
        dataset, piece = self._visits[index - 1]
        return self._fitted(dataset).take(dataset.pieces[piece])

    def _quality(self, index: int) -> float:
        """A stage's mean return. Shards count as equal in quality, so theirs is the whole dataset's."""
        if index == 0 or self._visits[index - 1][0].entry.online:
            return np.nan
        dataset = self._visits[index - 1][0]
        return self._episodes(index).returns.mean() if dataset.entry.split else dataset.mean_return

    def _describe(self, index: int) -> dict[str, Any]:
        dataset, piece = self._visits[index - 1]
        if steps := dataset.entry.online:
            return {"online": steps}
        described = describe_data(self._episodes(index)) | {"quality": self._quality(index)}
        if isinstance(dataset.origin, cb.data.GeneratedData):
            described["recipe"] = dataset.origin.portable_recipe | {"shard": [piece + 1, dataset.entry.shards]}
        return described
