"""Acting for a group of seeds. It is always on the CPU: a step's few rows would not repay the trip to a GPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.engine.backend.graphs import take_views, trace
from corlbench.engine.backend.lowering import in_numpy
from corlbench.engine.executor import assign, of_seed
from corlbench.engine.nets import Nets, State
from corlbench.engine.scaling import Scaler
from corlbench.engine.update import Program

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm


class EnginePlayer:
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self._algorithm, self._setup = algorithm, setup
        self._networks = Program(algorithm, setup).resting_networks("cpu")
        self._state: State = {}
        self._policies: dict[tuple[int, ...], Callable[[Array], Array]] = {}
        """By the shape of the observations. They are bound to the tensors in `_state`."""

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self._state = self._state or {key: torch.empty_like(value) for key, value in state["tensors"].items()}
        assign(self._state, state["tensors"])
        self._scaler = Scaler.from_state(self._setup.spec, state, self._algorithm.reward_centre)

    def act(self, observations: Array) -> Array:
        scaled = self._scaler.observations(observations)
        if scaled.shape not in self._policies:
            self._policies[scaled.shape] = self._prepare(torch.from_numpy(scaled))
        return self._scaler.environment_actions(self._policies[scaled.shape](scaled))

    def _prepare(self, example: Tensor) -> Callable[[Array], Array]:
        policy = self._plainly
        # If this fails, `_plainly` raises it again where the fault is in the code and not in stacking it.
        with contextlib.suppress(Exception):
            if self._setup.mode != "plain":
                state = list(self._state.values())
                graph, views = take_views(trace(lambda *tensors: self._stacked(*tensors), [*state, example]), state)
                if lowered := in_numpy(graph, views):
                    return lowered
                policy = functools.partial(graph.forward, *views)
        return lambda observations: policy(torch.from_numpy(observations)).numpy()

    def _one_seed(self, state: State, observations: Tensor) -> Tensor:
        return self._algorithm.act(Nets(self._networks, state), observations)

    def _plainly(self, observations: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.stack([self._one_seed(of_seed(self._state, i), own) for i, own in enumerate(observations)])

    def _stacked(self, *tensors: Tensor) -> Tensor:
        return torch.vmap(self._one_seed)(dict(zip(self._state, tensors[:-1], strict=True)), tensors[-1])
