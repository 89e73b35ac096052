"""Checks of algorithms and strategies, on a stream that takes a moment to train on."""

import contextlib
import copy
import functools
import logging
import logging.handlers
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Learner, Mode, Scaling
from corlbench.core.stream import Online, Policy
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.strategy import Strategy, needs_of
from corlbench.plugin.registry import Registry
from corlbench.results.store import Store
from corlbench.runner.plan.jobs import Job, Plan
from corlbench.scenario.loading import load
from corlbench.testing.blame import place_in_plugin
from corlbench.util.errors import InputError, did_you_mean, summary

_MEMORY, _UPDATES = 50, 60
_ROUNDING = 2e-3


class Nonconformance(AssertionError):
    """A plugin breaks the contract."""


def _tasks() -> dict[str, Any]:
    stages = [{"task": task, "generate": "random", "transitions": 200, "seed": n} for n, task in enumerate("aba")]
    return {
        "stream": {"env": "Pendulum-v1", "stages": stages},
        "scaling": {"observation_mean": 0, "observation_std": 1},
    }


def _online() -> dict[str, Any]:
    return {"stream": {"env": "Pendulum-v1", "stages": [{"online": 70}] * 3}}


def _offline(discrete: bool) -> dict[str, Any]:
    stages = []
    for random in map(np.random.default_rng, range(3)):
        actions = random.integers(3, size=200) if discrete else random.uniform(-1, 1, (200, 2))
        data = Episodes(
            random.normal(size=(210, 3)), actions, random.normal(size=200), np.full(10, 20), np.arange(10) < 5
        )
        stages.append({"data": data})
    return {"stream": {"stages": stages}, "scaling": {"observation_mean": 0, "observation_std": 1}}


@attrs.frozen(eq=False)
class Outcome:
    actions: Array
    """[seeds, ...] on fixed observations, once the stream has ended."""
    state: dict[str, Any]
    warnings: list[str]


@attrs.frozen(eq=False, slots=False)
class Subject:
    """One algorithm, or one strategy with IQL, at its default settings but with small networks."""

    registry: Registry
    kind: str
    name: str

    @functools.cached_property
    def job(self) -> Job:
        names = (
            {"algorithms": ["iql"], "strategies": [self.name]}
            if self.kind == "strategy"
            else {"algorithms": [self.name]}
        )
        shared = {
            "budget": {"updates_per_stage": _UPDATES, "memory_transitions": _MEMORY},
            "training": {"hidden": [16], "batch_size": 16},
            "engine": {"precision": "fp32"},
            "metrics": ["lst"],
        }
        refusals = []
        for stream in (
            _offline(False),
            _offline(True),
            _tasks(),
            _online(),
            {"stream": {"kind": "drift", "env": "recommender", "episodes": 40}},
        ):
            try:
                plan = Plan(load(names | shared | stream, self.registry), "cpu")
            except InputError as refusal:
                refusals.append(refusal)
            else:
                plan.prepare(lambda *_: None)
                return plan.job(plan.scenario.combinations[0], (0, 1), self.name)
        raise refusals[0]

    @functools.cached_property
    def reference(self) -> Outcome:
        return self.train()

    def train(
        self, seeds: tuple[int, ...] = (0, 1), mode: Mode = "plain", resumed: bool = False, naive: bool = False
    ) -> Outcome:
        job = self.job

        def fresh() -> Learner:
            """As a new process would make it: from the settings, without what a run left on the objects."""
            method, strategies = copy.deepcopy((job.method, () if naive else job.setup.strategies))
            return method.learner(attrs.evolve(job.setup, seeds=seeds, mode=mode, strategies=strategies))

        def restored(learner: Learner) -> Learner:
            with tempfile.TemporaryDirectory() as folder:
                Store(Path(folder)).save_checkpoint("key", seeds, {"learner": learner.state_dict()})
                saved = Store(Path(folder)).checkpoint("key", seeds) or {}
            (learner := fresh()).load_state_dict(saved["learner"])
            return learner

        with _warnings() as warned:
            learner = fresh()
            for index in range(1, len(job.stream) + 1):
                stage = job.stream.stage(index, Policy(seeds, learner.act, learner.explore))
                if resumed and next(iter(learner.learn(stage) or ()), None) is None:  # it has learned the whole stage
                    learner = restored(learner)
                    continue
                learner = restored(learner) if resumed else learner
                list(learner.learn(stage) or ())
            if learner.diverged():
                raise Nonconformance(
                    "its numbers are not finite after a few updates. Look for a division by 0, or the log or root of 0"
                )
            data: Any = stage.survey() if isinstance(stage.episodes, Online) and stage.survey else stage.episodes
            seen = data.observations[0] if job.setup.spec.on_policy else data.observations[None]
            observations = np.stack([seen[0]] * len(seeds))
            actions = np.asarray(learner.act(observations), np.float64)
            if job.setup.spec.on_policy:  # a greedy action says little about a policy
                size = 1 if job.setup.spec.discrete else job.setup.spec.action_size
                actions = np.asarray(learner.explore(observations, np.full((*observations.shape[:2], size), 0.5))[1])
        return Outcome(actions, learner.state_dict(), [record.getMessage() for record in warned])


@contextlib.contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    logger, catcher = logging.getLogger("corlbench"), logging.handlers.BufferingHandler(1000)
    handlers, logger.handlers = logger.handlers, [catcher]
    try:
        yield catcher.buffer
    finally:
        logger.handlers = handlers


def _agree(first: Array, second: Array, tolerance: float) -> bool:
    return bool(np.allclose(first, second, rtol=0, atol=tolerance))


def stacks(subject: Subject) -> None:
    plain, stacked = subject.reference, subject.train(mode="stacked")
    if stacked.warnings:
        raise Nonconformance(
            f"it cannot be stacked, which is several times slower. Use torch.where for a choice. {stacked.warnings[0]}"
        )
    if not _agree(plain.actions, stacked.actions, _ROUNDING):
        raise Nonconformance(
            "stacked seeds learn something else than plain ones. Code that runs in each update is traced once, so "
            "keep what changes in `state`, not in Python values, and take random numbers from `batch.noise`"
        )


def resumes(subject: Subject) -> None:
    if not _agree(subject.reference.actions, subject.train(resumed=True).actions, 1e-7):
        raise Nonconformance(
            "a resumed run differs from an unbroken one. Keep all that it carries along in `state` (or `state_dict`), "
            "not on the object, and draw from `cb.random_generator(seed, …)`, not from a global generator"
        )


def keeps_seeds_apart(subject: Subject) -> None:
    together, alone = subject.reference.actions, subject.train(seeds=(1,)).actions
    if not _agree(together[1], alone[0], _ROUNDING if subject.job.setup.spec.on_policy else 1e-6):
        raise Nonconformance(
            "a seed learns something else alone than beside another. Share nothing between seeds, such as an "
            "attribute or a global generator; draw from `cb.random_generator(seed, …)`"
        )


def stays_on_the_device(subject: Subject) -> None:
    """Torch's meta device stands in for a GPU. Its tensors hold no numbers, so the check ends where one is read."""
    job = subject.job
    if not isinstance(job.method, Algorithm):
        return
    unscaled = Scaling(observation_mean=0, observation_std=1, reward_scale=1)
    budget = attrs.evolve(job.setup.budget, updates_per_stage=2)
    setup = attrs.evolve(job.setup, device="meta", mode="plain", scaling=unscaled, budget=budget)
    try:
        learner = job.method.learner(setup)
        for index in (1, 2):
            list(learner.learn(job.stream.stage(index, Policy(setup.seeds, learner.act))) or ())
    except (RuntimeError, TypeError) as error:
        if "device" in str(error):
            raise Nonconformance(
                f"it would fail on a GPU{place_in_plugin(error)}. Make tensors on the device of those at hand, as with "
                f"`device=batch.reward.device`, and call `.cpu()` before `.numpy()`. Without a GPU: {summary(error)}"
            ) from error


def keeps_to_the_memory_budget(subject: Subject) -> None:
    job = subject.job
    if job.setup.spec.online:  # where it has no data in common with the check
        return
    if "all_data" in needs_of(job.setup.strategies):
        raise Nonconformance(
            'it needs "all_data", which ignores the budget and suits a reference row alone. Use "memory"'
        )
    held = np.concatenate([np.empty(0, np.float32), *_numbers(subject.train(seeds=(0,)).state)])
    earlier = [job.stream.stage(index, Policy((), np.asarray)).episodes for index in (1, 2)]
    rows = np.concatenate([e.observations[e.observation_of_step] for e in earlier if isinstance(e, Episodes)])
    # A trajectory that is cut short also holds the observation after its last step.
    if (kept := np.isin(rows.astype(np.float32), held).all(1).sum()) > _MEMORY + 1:
        raise Nonconformance(
            f"it holds {kept} transitions of past stages, with a budget of {_MEMORY}. Keep no data in its state: "
            'choose what the memory keeps with `priorities`, and read it with `sampling_weights` or "memory_batch"'
        )


def _numbers(content: object) -> Iterator[Array]:
    if isinstance(content, torch.Tensor | np.ndarray | float):
        yield np.ravel(torch.as_tensor(content).detach().float())
    elif isinstance(content, Mapping):
        yield from _numbers(list(content.values()))
    elif isinstance(content, list | tuple):
        for item in content:
            yield from _numbers(item)


def has_an_effect(subject: Subject) -> None:
    (strategy,) = subject.job.setup.strategies
    hooks = [name for name in vars(Strategy) if not name.startswith("_")]
    strays = [
        name for name, value in vars(type(strategy)).items() if callable(value) and name not in hooks and name[0] != "_"
    ]
    hints = "".join(f" The engine never calls `{name}`.{did_you_mean(name, hooks)}" for name in strays)
    assert isinstance(subject.job.method, Algorithm)
    if (strategy.does_anything or strays) and _agree(
        subject.reference.actions, subject.train(naive=True).actions, 1e-7
    ):
        raise Nonconformance(
            f"it learns exactly what `naive` does. Is its strength 0, or its state never updated?{hints}"
        )


CLAIMS: dict[str, Callable[[Subject], None]] = {
    "stacked seeds match plain ones": stacks,
    "a resumed run matches an unbroken one": resumes,
    "seeds are independent": keeps_seeds_apart,
    "its tensors stay on one device": stays_on_the_device,
    "it keeps to the memory budget": keeps_to_the_memory_budget,
}
STRATEGY_CLAIMS: dict[str, Callable[[Subject], None]] = {"it changes what is learned": has_an_effect}
