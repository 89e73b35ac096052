"""Acting for a group of seeds. It is always on the CPU: a step's few rows would not repay the trip to a GPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.engine.backend.graphs import take_views, trace
from corlbench.engine.backend.lowering import in_numpy
from corlbench.engine.executor import assign, of_seed
from corlbench.engine.nets import Nets, State
from corlbench.engine.task_scaling import scaler_class
from corlbench.engine.update import Program

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm


def weights_of_task(state: State, task: int) -> State:
    """Of the parts that have weights for each task."""
    tables = {key.removesuffix("/by_task"): value for key, value in state.items() if key.endswith("/by_task")}
    return {f"{part}/weights": table[..., task, :] for part, table in tables.items()}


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
        spec, self._loaded_task = self._setup.spec, -1
        self._scaler = scaler_class(spec).from_state(spec, state, self._algorithm.reward_centre)

    def act(self, observations: Array) -> Array:
        scaled = self._scaler.observations(observations)
        if scaled.shape not in self._policies:
            self._policies[scaled.shape] = self._prepare(torch.from_numpy(scaled))
        policy = self._policies[scaled.shape]
        actions = self._act_by_task(policy, scaled) if self._setup.spec.tasks else policy(scaled)
        return self._scaler.environment_actions(actions)

    def _act_by_task(self, policy: Callable[[Array], Array], scaled: Array) -> Array:
        tasks, actions = self._setup.spec.task_of(scaled), np.zeros(())
        for task in np.unique(tasks).tolist():
            if task != self._loaded_task:
                assign(self._state, weights_of_task(self._state, task))
                self._loaded_task = task
            actions = np.where((tasks == task)[..., None], policy(scaled), actions)
        return actions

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
