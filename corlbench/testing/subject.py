"""Training an algorithm or a strategy that is to be checked, on a stream that takes a moment."""

import contextlib
import copy
import functools
import logging
import logging.handlers
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Learner, Mode
from corlbench.core.stream import Online, Policy
from corlbench.plugin.registry import Registry
from corlbench.results.store import Store
from corlbench.runner.plan.jobs import Job, Plan
from corlbench.scenario.loading import load
from corlbench.util.errors import InputError

MEMORY, _UPDATES = 50, 60
_DRIFT = [{"parameter": "m", "to": 2, "period": 2}]
_DRIFTING_DATASETS = {"kind": "drifting-datasets", "env": "Pendulum-v1", "datasets": 2, "size": 200, "drift": _DRIFT}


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
    again: Array
    """The same in new episodes, straight afterwards."""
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
            "budget": {"updates_per_stage": _UPDATES, "memory_transitions": MEMORY},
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
            {"stream": _DRIFTING_DATASETS},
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
                stage = job.stream.stage(index, Policy(seeds, learner.act, learner.explore, None, learner.episodic))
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
            actions, again = (_played(learner, observations) for _ in range(2))
            if job.setup.spec.on_policy:  # a greedy action says little about a policy
                size = 1 if job.setup.spec.discrete else job.setup.spec.action_size
                actions = again = np.asarray(
                    learner.explore(observations, np.full((*observations.shape[:2], size), 0.5))[1]
                )
        return Outcome(actions, again, learner.state_dict(), [record.getMessage() for record in warned])


def _played(learner: Learner, observations: Array) -> Array:
    """The actions in the first steps of an episode for each observation."""
    shape, actions = observations.shape[:2], []
    if learner.episodic:
        learner.episodic.begin(np.broadcast_to(np.arange(shape[1]), shape))
    for step in range(3):
        actions.append(np.array(learner.act(np.roll(observations, step, 1)), np.float64))
        if learner.episodic:
            learner.episodic.observe(np.ones(shape))
    return np.stack(actions, 1)


@contextlib.contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    logger, catcher = logging.getLogger("corlbench"), logging.handlers.BufferingHandler(1000)
    handlers, logger.handlers = logger.handlers, [catcher]
    try:
        yield catcher.buffer
    finally:
        logger.handlers = handlers
