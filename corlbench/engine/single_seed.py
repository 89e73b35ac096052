"""The adapter for existing code that trains one seed at a time."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np

from corlbench.core.episodes import Array, Episodes
from corlbench.core.learner import Learner, Method, Setup
from corlbench.core.stream import Stage
from corlbench.engine.randomness import seeded_globals
from corlbench.engine.scaling import action_rows, check_spaces
from corlbench.engine.task_scaling import scaler_class
from corlbench.util.errors import InputError


class Agent(abc.ABC):
    """One seed. It works in the engine's units: observations flat and scaled, actions in ±1 or one-hot.

    The scales widen when a stage lies beyond them, so data kept from an earlier stage may be in other units.
    """

    @abc.abstractmethod
    def learn(self, episodes: Episodes, updates: int) -> None:
        """Train on a stage's data for that many updates."""

    @abc.abstractmethod
    def act(self, observations: Array) -> Array:
        """Actions [n, size] for observations [n, size]."""

    def begin(self, episodes: int) -> None:  # noqa: B027 - optional
        """For an agent that remembers: the rows of `act` are about to be that many new episodes."""

    def observe(self, actions: Array, rewards: Array) -> None:  # noqa: B027 - optional
        """For the same: what each row did in the last step, and what it earned."""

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
        if setup.spec.on_policy:
            raise InputError("its training loop takes fixed datasets, and here each policy collects its own episodes")
        check_spaces(setup, self.discrete_actions)

    def learner(self, setup: Setup) -> Learner:
        return _Agents(self, setup)


class _Agents(Learner):
    def __init__(self, method: SingleSeed, setup: Setup) -> None:
        self._setup, self._agents = setup, []
        self._reward_centre = method.reward_centre
        self._scaler = scaler_class(setup.spec)(setup.spec, setup.scaling, self._reward_centre)
        self._learned = 0
        """The latest stage learned. A learner saved at its end is given it again."""
        for seed in setup.seeds:
            with seeded_globals(seed, "weights"):
                self._agents.append(method.agent(setup))
        self.episodic, self.remembers = self, type(self._agents[0]).begin is not Agent.begin
        self._keys, self._step = [0] * len(setup.seeds), 0

    def learn(self, stage: Stage) -> Iterator[int]:
        raw, updates = stage.episodes, self._setup.budget.updates_per_stage
        assert isinstance(raw, Episodes)
        if self._learned != stage.index:
            self._scaler = self._scaler.covering(raw)
            scaler = self._scaler.of(stage.task)
            scaled = attrs.evolve(
                raw,
                observations=scaler.observations(raw.observations),
                actions=scaler.bounded_action(action_rows(self._setup.spec, raw.actions)),
                rewards=scaler.reward(raw.rewards),
                trailing_rewards=None,
            )
            for seed, agent in zip(self._setup.seeds, self._agents, strict=True):
                with seeded_globals(seed, "learning", stage.index):
                    agent.learn(scaled, updates)
            self._learned = stage.index
        yield updates

    def act(self, observations: Array) -> Array:
        actions = []
        for agent, key, own in zip(self._agents, self._keys, self._scaler.observations(observations), strict=True):
            with seeded_globals(key, "acting", self._step):
                actions.append(agent.act(own))
        self._last = observations, self._scaler.environment_actions(np.stack(actions))
        return self._last[1]

    def begin(self, keys: Array) -> None:
        self._keys, self._step = keys[:, 0].tolist(), 0
        for agent in self._agents:
            agent.begin(keys.shape[1])

    def observe(self, rewards: Array, actions: Array | None = None) -> None:
        (observations, own), scaler, self._step = self._last, self._scaler, self._step + 1
        every = zip(
            self._agents, own if actions is None else actions, scaler.rewards(rewards, observations), strict=True
        )
        for agent, taken, earned in every:
            agent.observe(scaler.bounded_action(action_rows(self._setup.spec, taken)), earned)

    def state_dict(self) -> dict[str, Any]:
        agents = [agent.state_dict() for agent in self._agents]
        return {"agents": agents, "learned": self._learned, **self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._learned = state["learned"]
        self._scaler = scaler_class(self._setup.spec).from_state(self._setup.spec, state, self._reward_centre)
        for agent, own in zip(self._agents, state["agents"], strict=True):
            agent.load_state_dict(own)
