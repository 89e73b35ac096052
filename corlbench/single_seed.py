"""The adapter for existing code that trains one seed at a time."""

import abc
import contextlib
import random
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import torch

from corlbench.engine.scaling import Scaler, complete
from corlbench.episodes import Array, Episodes
from corlbench.errors import InputError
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

    @abc.abstractmethod
    def agent(self, setup: Setup) -> Agent: ...

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if setup.spec.on_policy:
            raise InputError("it learns from fixed datasets, and this stream has each policy collect its own episodes")
        Scaler(setup.spec, setup.scaling)

    def learner(self, setup: Setup) -> Learner:
        return _Agents(self, setup)


class _Agents(Learner):
    def __init__(self, method: SingleSeed, setup: Setup) -> None:
        self._setup, self._scaling, self._agents = setup, setup.scaling, []
        self._done = (0, 0)
        """The stage, and how many agents have learned it."""
        for seed in setup.seeds:
            with _seeded(seed, "weights"):
                self._agents.append(method.agent(setup))

    @property
    def _scaler(self) -> Scaler:
        return Scaler(self._setup.spec, self._scaling)

    def learn(self, stage: Stage) -> Iterator[int]:
        raw, updates = stage.episodes, self._setup.budget.updates_per_stage
        assert isinstance(raw, Episodes)
        if self._done[0] == 0:
            self._scaling = complete(self._scaling, raw)
        scaler = self._scaler
        scaled = attrs.evolve(
            raw,
            observations=scaler.observations(raw.observations),
            actions=scaler.actions(raw.actions),
            rewards=raw.rewards * np.float32(scaler.reward_scale),
            trailing_rewards=None,
        )
        for position in range(self._done[1] if self._done[0] == stage.index else 0, len(self._agents)):
            with _seeded(self._setup.seeds[position], "learning", stage.index):
                self._agents[position].learn(scaled, updates)
            self._done = (stage.index, position + 1)
        yield updates

    def act(self, observations: Array) -> Array:
        scaler = self._scaler
        pairs = zip(self._agents, scaler.observations(observations), strict=True)
        return scaler.environment_actions(np.stack([agent.act(own) for agent, own in pairs]))

    def state_dict(self) -> dict[str, Any]:
        agents = [agent.state_dict() for agent in self._agents]
        return {"agents": agents, "done": self._done, "scaling": attrs.asdict(self._scaling)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._done, self._scaling = state["done"], Scaling(**state["scaling"])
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
