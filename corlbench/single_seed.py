"""The adapter for existing code that trains one seed at a time."""

import abc
import contextlib
import random
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np
import torch

from corlbench.engine.scaling import Scaler, check_offline, complete
from corlbench.episodes import Array, Episodes
from corlbench.protocols import Learner, Method, Scaling, Setup, Stage
from corlbench.seeding import derive_seed


class Agent(abc.ABC):
    """One seed. It works in the engine's units: observations flat and scaled, actions in ±1 or one-hot."""

    @abc.abstractmethod
    def learn(self, episodes: Episodes, updates: int) -> None:
        """Train on a stage's data for that many updates."""

    @abc.abstractmethod
    def act(self, observations: Array) -> Array:
        """Actions [n, size] for observations [n, size]."""

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that is needed to carry on, as tensors and plain Python values."""

    @abc.abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class SingleSeed(Method):
    """A method made of agents. The global generators of Python, NumPy and torch are seeded before each call."""

    discrete_actions: ClassVar[bool] = True

    @abc.abstractmethod
    def agent(self, setup: Setup) -> Agent: ...

    def check(self, setup: Setup) -> None:
        super().check(setup)
        check_offline(setup, self.discrete_actions)

    def learner(self, setup: Setup) -> Learner:
        return _Agents(self, setup)


class _Agents(Learner):
    def __init__(self, method: SingleSeed, setup: Setup) -> None:
        self._setup, self._agents = setup, []
        self._set_scaling(setup.scaling)
        self._learned = 0
        """The latest stage learned. A learner saved at its end is given it again."""
        for seed in setup.seeds:
            with _seeded(seed, "weights"):
                self._agents.append(method.agent(setup))

    def _set_scaling(self, scaling: Scaling) -> None:
        self._scaling, self._scaler = scaling, Scaler(self._setup.spec, scaling)

    def learn(self, stage: Stage) -> Iterator[int]:
        raw, updates = stage.episodes, self._setup.budget.updates_per_stage
        assert isinstance(raw, Episodes)
        if self._learned == 0:
            self._set_scaling(complete(self._scaling, raw))
        scaler = self._scaler
        scaled = attrs.evolve(
            raw,
            observations=scaler.observations(raw.observations),
            actions=scaler.actions(raw.actions),
            rewards=raw.rewards * np.float32(scaler.reward_scale),
            trailing_rewards=None,
        )
        if self._learned != stage.index:
            for seed, agent in zip(self._setup.seeds, self._agents, strict=True):
                with _seeded(seed, "learning", stage.index):
                    agent.learn(scaled, updates)
            self._learned = stage.index
        yield updates

    def act(self, observations: Array) -> Array:
        scaler = self._scaler
        pairs = zip(self._agents, scaler.observations(observations), strict=True)
        return scaler.environment_actions(np.stack([agent.act(own) for agent, own in pairs]))

    def state_dict(self) -> dict[str, Any]:
        agents = [agent.state_dict() for agent in self._agents]
        return {"agents": agents, "learned": self._learned, "scaling": attrs.asdict(self._scaling)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learned = state["learned"]
        self._set_scaling(Scaling(**state["scaling"]))
        for agent, own in zip(self._agents, state["agents"], strict=True):
            agent.load_state_dict(own)


@contextlib.contextmanager
def _seeded(*key: int | str) -> Iterator[None]:
    """The caller's generators are put back afterwards."""
    python, numpy, seed = random.getstate(), np.random.get_state(), derive_seed(*key)
    with torch.random.fork_rng():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
