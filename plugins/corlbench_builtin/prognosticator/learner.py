"""What the drift methods share: a policy, a history, and RMSprop steps after every few episodes."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.prognosticator.history import History
from corlbench_builtin.prognosticator.likelihood import Likelihood, Slopes
from corlbench_builtin.prognosticator.policy import StackedPolicy

_STACK_FLOATS = 8_000_000
"""Stacking saves overhead until a step's arrays outgrow the cache."""


@attrs.frozen(kw_only=True)
class PolicyGradient(cb.Method):
    uses_gpu = False
    search_space = {"learning_rate": cb.log_range(1e-4, 5e-2), "entropy": cb.log_range(1e-3, 0.5)}

    learning_rate: float = attrs.field(default=0.005, validator=cb.positive)
    update_every: int = attrs.field(default=5, validator=cb.positive)
    """δ: the episodes between updates, and the span that a forecast covers."""
    steps: int = attrs.field(default=50, validator=cb.positive)
    """The gradient steps of an update."""
    entropy: float = attrs.field(default=0.05, validator=cb.between(0))
    discount: float = attrs.field(default=0.99, validator=cb.between(0, 1))
    width: int = attrs.field(default=0, validator=cb.between(0))
    """Of the tanh layer. 0 gives a linear policy."""
    hidden_learning_rate: float | None = attrs.field(default=None, validator=cb.positive)
    std: float = attrs.field(default=1.0, validator=cb.positive)
    """Of continuous actions, in the environment's units."""

    def check(self, setup: cb.Setup) -> None:
        if any(strategy.does_anything for strategy in setup.strategies):
            raise cb.InputError("its objective is itself a rule for weighing the past, so no strategy can act on it")
        if any(setup.spec.online_steps):
            raise cb.InputError('it works on a series of whole episodes, one a stage. Use a stream of kind = "drift"')
        observations, actions = setup.spec.observation_space, setup.spec.action_space
        if not setup.spec.on_policy:
            raise cb.InputError(
                "it needs the behaviour probability of every action, and this stream's datasets have none. "
                'Use a stream of kind = "drift"'
            )
        if not isinstance(observations, gym.spaces.Box | gym.spaces.Discrete):
            raise cb.InputError(f"it needs Box or Discrete observations, and the stream has {observations}")
        if not (
            isinstance(actions, gym.spaces.Discrete) or (isinstance(actions, gym.spaces.Box) and actions.is_bounded())
        ):
            raise cb.InputError(f"it needs Discrete actions or a bounded Box, and the stream has {actions}")

    def cost(self, setup: cb.Setup) -> cb.Cost:
        spec = setup.spec
        rows = self.episodes_used(setup.stages) * (spec.horizon or 1)
        tabular = isinstance(spec.observation_space, gym.spaces.Discrete)
        floats = 10 if tabular else 10 + spec.observation_size + self.width + 3 * spec.action_size
        seconds = setup.stages * self.steps / self.update_every * (1e-5 + rows * floats * 4e-10)
        stored = setup.stages * (spec.horizon or 1) * (spec.observation_size + spec.action_size + 4)
        return cb.Cost(
            stack=max(1, _STACK_FLOATS // (rows * floats)), bytes=16 * (rows * floats + stored), seconds=seconds
        )

    def episodes_used(self, played: int) -> int:
        return played


class StackedLearner(cb.Learner):
    """It computes on the CPU: a step is dozens of operations on a few thousand numbers each."""

    def __init__(self, method: PolicyGradient, setup: cb.Setup, logits: tuple[float, ...] | None = None) -> None:
        self._settings, self._seeds, self._spec = method, setup.seeds, setup.spec
        self.history, self.policy = History(), StackedPolicy(setup.spec, method.width, method.std)
        weights = torch.stack([self.policy.initial(seed, logits) for seed in setup.seeds])
        self.state = {"weights": weights, "mean_square": torch.zeros_like(weights)}
        self._rates = torch.full((self.policy.count,), method.learning_rate)
        self._rates[: self.policy.hidden_count] = method.hidden_learning_rate or method.learning_rate

    @abc.abstractmethod
    def update(self) -> None: ...

    @property
    def deployed(self) -> Tensor:
        return self.state["weights"]

    def learn(self, stage: cb.Stage) -> None:
        assert isinstance(stage.episodes, cb.Rollouts)
        period = self.history.count // self._settings.update_every
        self.history.add(stage.episodes)
        if self.history.count // self._settings.update_every > period:
            self.update()

    def ascend(self, likelihood: Likelihood, slopes: Slopes) -> None:
        """RMSprop with PyTorch's defaults, on the objective plus the entropy bonus."""
        weights, mean_square = self.state["weights"], self.state["mean_square"]
        for _ in range(self._settings.steps):
            gradient = likelihood.gradient(weights, slopes, self._settings.entropy)
            mean_square.lerp_(gradient.square(), 0.01)
            weights.addcdiv_(gradient * self._rates, mean_square.sqrt().add_(1e-8))

    def explore(self, observations: cb.Array, uniform: cb.Array) -> tuple[cb.Array, cb.Array]:
        return self.policy.sample(self.deployed, observations, uniform)

    def act(self, observations: cb.Array) -> cb.Array:
        """The median action."""
        size = int(np.prod(self._spec.action_space.shape or ()))
        return self.explore(observations, np.full((*observations.shape[:2], size), 0.5))[0]

    def fixed(self, weights: Tensor) -> cb.Explore:
        return functools.partial(self.policy.sample, weights)

    def diverged(self) -> Sequence[int]:
        totals = (self.state["weights"].numpy() + self.state["mean_square"].numpy()).sum(1)
        return [self._seeds[position] for position in np.flatnonzero(~np.isfinite(totals))]

    def measurements(self, probe: cb.Stage | None) -> Mapping[str, cb.Array]:
        return {"period": np.full(len(self._seeds), self.history.count // self._settings.update_every)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "state": {key: value.clone() for key, value in self.state.items()},
            "history": self.history.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = {key: value.clone() for key, value in state["state"].items()}
        self.history.load_state_dict(state["history"])
