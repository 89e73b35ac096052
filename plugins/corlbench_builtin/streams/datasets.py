"""A stream of fixed datasets from one task, as in DICORL."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench_builtin.streams import estimates
from corlbench_builtin.streams.stage_entries import MAX_STAGES, Dataset, StageEntry, describe_data, offline_spec

# D4RL's random and expert returns. They predate the v5 tasks, where they are only a convention.
D4RL_REFERENCES = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
}
DEFAULT_HOLDOUT = 0.2


@attrs.frozen(kw_only=True)
class Actions:
    """The action space, where no environment gives it."""

    choices: int | None = attrs.field(default=None, validator=cb.positive)
    low: float | tuple[float, ...] | None = None
    high: float | tuple[float, ...] | None = None

    def space(self, size: int) -> gym.Space[Any]:
        if self.choices is not None:
            if (self.low, self.high) != (None, None):
                raise cb.InputError("actions: give either 'choices', or 'low' and 'high'")
            return gym.spaces.Discrete(self.choices)
        low, high = (
            np.array(-np.inf if self.low is None else self.low),
            np.array(np.inf if self.high is None else self.high),
        )
        if not {low.size, high.size} <= {1, size} or (low > high).any():
            raise cb.InputError(f"actions: 'low' and 'high' must each be one number or {size}, with 'low' the lower")
        return cb.data.box_between(np.full(size, low, np.float64), np.full(size, high, np.float64))


@attrs.frozen(kw_only=True, eq=False)
class DatasetStream(cb.Stream):
    """Fixed datasets: generated, from Minari, or your own logs."""

    env: str | None = None
    stages: tuple[StageEntry, ...] = attrs.field(validator=attrs.validators.min_len(1))
    order: tuple[int, ...] | None = attrs.field(default=None, validator=cb.positive)
    """The shards to visit, numbered from 1 across all of `stages`. None visits each in turn."""
    reference: tuple[float, ...] | None = None
    """The returns that score 0 and 100. None takes D4RL's for its four robots, or else the datasets' own."""
    holdout: float | None = attrs.field(default=None, validator=cb.between(0, 1, exclusive=True))
    """The share of each stage's episodes that is kept from training, to estimate returns on."""
    actions: Actions | None = None
    _datasets: list[Dataset] = attrs.field(init=False, factory=list)

    def __attrs_post_init__(self) -> None:
        if self.reference is not None and not (len(self.reference) == 2 and self.reference[0] < self.reference[1]):
            raise cb.InputError("reference: must be two returns, the lower first")

    def __len__(self) -> int:
        return len(self._visits)

    def located(self, folder: Path) -> Self:
        return attrs.evolve(self, stages=tuple(entry.located(folder) for entry in self.stages))

    def with_readers(self, readers: Mapping[str, cb.Reader]) -> Self:
        opened = attrs.evolve(self)
        for number, entry in enumerate(self.stages, 1):
            with cb.at(f"stages: item {number}"):
                opened._datasets.append(Dataset(number, entry, entry.origin(self.env, readers)))
        return opened

    @functools.cached_property
    def spec(self) -> cb.Spec:
        with cb.at("env"):
            known = None if self.env is None else offline_spec(cb.make_env(self.env))
        unbounded = known and isinstance(known.action_space, gym.spaces.Box) and not known.action_space.is_bounded()
        if known is not None and not unbounded:
            if self.actions is not None:
                raise cb.InputError(f"actions: {self.env} has its own, {known.action_space}")
            return known
        logs = [self._log(dataset).take(dataset.pieces[piece]) for dataset, piece in self._visits]
        stated = None if self.actions is None else self.actions.space(logs[0].episodes.actions.shape[1])
        return cb.data.complete_spec(logs, known, stated)

    @property
    def columns(self) -> Sequence[str]:
        if self._holdout is None:
            return ("return", "data_return")
        if self._log(self._visits[0][0]).episodes.log_probs is None:
            return ("return", "data_return", "fqe")
        return ("return", "data_return", "fqe", "wis", "ess")

    @property
    def scored_by(self) -> str:
        return "environment" if self.env else "estimate (FQE)"

    @property
    def open_ended(self) -> bool:
        return self._visits[-1][0].entry.split is not None

    def check(self) -> bool:
        spec = self.spec
        at_hand = [dataset for dataset in self._all_datasets if dataset.at_hand]
        for dataset in at_hand:
            self._fitted(dataset, spec)
        return len(at_hand) == len(self._all_datasets)

    def prepare(self, progress: cb.Progress) -> Mapping[str, Any]:
        # Downloads come first, so that a misspelt id is refused before minutes of generating.
        for dataset in sorted(self._all_datasets, key=lambda dataset: dataset.entry.minari is None):
            dataset.prepare(progress)
            notes = list(dataset.log.notes)
            if share := cb.data.share_outside(self._fitted(dataset, self.spec).actions, self.spec):
                notes.append(f"{share:.2%} of its actions lie beyond the bounds, and are clipped.")
            for note in notes:
                logging.getLogger("corlbench").warning("%s: %s", dataset.entry.name, note)
        if self._holdout is not None and len(self._episodes(1)) < 2:
            raise cb.InputError("the first stage has one episode, and estimating returns needs another to hold out")
        spaces = cb.data.describe_spaces(self.spec)
        if self.env:  # its id stands for its observations
            del spaces[0]
        stages = [self._describe(index) for index in range(1, len(self) + 1)]
        return {"env": self.env, "holdout": self._holdout, "spaces": spaces, "stages": stages}

    def shortened(self, identity: Mapping[str, Any], stages: int) -> Mapping[str, Any]:
        return {**identity, "stages": identity["stages"][:stages]}

    def transitions(self) -> Sequence[int]:
        sizes = self._sizes()
        return [sizes[dataset][piece] for dataset, piece in self._visits]

    def reference_returns(self) -> tuple[float, float] | None:
        if self.reference is not None:
            return self.reference[0], self.reference[1]
        if conventional := D4RL_REFERENCES.get((self.env or "").rpartition("-v")[0]):
            return conventional
        public = [dataset for dataset in self._all_datasets if dataset.entry.generate is None]
        stated = {(own[0], own[1]) for own in (self._log(dataset).reference for dataset in public) if own}
        return stated.pop() if len(stated) == 1 else None  # one scale must serve the whole stream

    def stage(self, index: int, policy: cb.Policy) -> cb.Stage:
        return cb.Stage(index, self._episodes(index) if self._holdout is None else self._part(index, held=False))

    def evaluate(self, index: int, policy: cb.Policy, episodes: int) -> Mapping[str, cb.Array]:
        scored = {}
        if self._holdout is not None:
            # Later stages have no say, so that appending one leaves the earlier scores as they are.
            held = cb.Episodes.join([self._part(stage, held=True) for stage in range(1, max(index, 1) + 1)])
            scored = {"fqe": estimates.fitted_q(held, self.spec, policy)}
            if "wis" in self.columns:
                scored["wis"], scored["ess"] = estimates.importance_sampling(held, self.spec, policy)
        returns = scored["fqe"][:, None] if self.env is None else self._evaluator.returns(policy, episodes)
        return {"return": returns, "data_return": np.full_like(returns, self._quality(index)), **scored}

    @property
    def _holdout(self) -> float | None:
        return self.holdout or (None if self.env else DEFAULT_HOLDOUT)

    @functools.cached_property
    def _evaluator(self) -> cb.Evaluator:
        return cb.Evaluator(str(self.env))

    @functools.cached_property
    def _all_datasets(self) -> list[Dataset]:
        return self._datasets or self.with_readers({})._datasets

    @functools.cached_property
    def _visits(self) -> list[tuple[Dataset, int]]:
        shards = [(dataset, piece) for dataset, sizes in self._sizes().items() for piece in range(len(sizes))]
        if len(shards) > MAX_STAGES:
            raise cb.InputError(f"stages: that makes {len(shards):,} stages, and the limit is {MAX_STAGES:,}")
        if self.order is not None and not (self.order and max(self.order) <= len(shards)):
            raise cb.InputError(f"order: must list shard numbers from 1 to {len(shards)}")
        return shards if self.order is None else [shards[number - 1] for number in self.order]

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

    def _fitted(self, dataset: Dataset, spec: cb.Spec) -> cb.Episodes:
        if dataset not in self._fitted_datasets:
            log = self._log(dataset)
            with dataset.at_file():
                self._require_same_task(dataset)
                whose = "the environment's" if self.env else "the stream's"
                self._fitted_datasets[dataset] = cb.data.fitted(log, spec, whose, dataset.entry.clip_actions)
        return self._fitted_datasets[dataset]

    def _require_same_task(self, dataset: Dataset) -> None:
        if self.env is None or dataset.entry.other_env or dataset.entry.generate or not dataset.log.environment:
            return
        env = cb.make_env(self.env)
        try:
            cb.data.require_same_task(dataset.log, env)
        except cb.InputError as error:
            raise cb.InputError(f"{error}. If that is meant, set other_env = true for its stage") from None

    def _episodes(self, index: int) -> cb.Episodes:
        dataset, piece = self._visits[index - 1]
        return self._fitted(dataset, self.spec).take(dataset.pieces[piece])

    def _part(self, index: int, held: bool) -> cb.Episodes:
        """A stage's held-out episodes, or the rest. Data that comes twice holds out the same ones."""
        episodes = self._episodes(index)
        count = min(max(1, round((self._holdout or 0) * len(episodes))), len(episodes) - 1)
        drawn = cb.random_generator("holdout", len(episodes)).permutation(len(episodes))
        return episodes.take(np.sort(drawn[:count] if held else drawn[count:]))

    def _quality(self, index: int) -> float:
        """A stage's mean return. Shards count as equal in quality, so theirs is the whole dataset's."""
        if index == 0:
            return np.nan
        dataset = self._visits[index - 1][0]
        return self._episodes(index).returns.mean() if dataset.entry.split else dataset.mean_return

    def _describe(self, index: int) -> dict[str, Any]:
        described = describe_data(self._episodes(index)) | {"quality": self._quality(index)}
        dataset, piece = self._visits[index - 1]
        if isinstance(dataset.origin, cb.data.GeneratedData):
            described["recipe"] = dataset.origin.portable_recipe | {"shard": [piece + 1, dataset.entry.shards]}
        return described
