"""Acting for a group of seeds. It is always on the CPU: a step's few rows would not repay the trip to a GPU."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.core.stream import Episodic
from corlbench.engine.acting import Lanes, act_in_episode, lanes_for
from corlbench.engine.backend.graphs import take_views, trace
from corlbench.engine.backend.lowering import in_numpy
from corlbench.engine.executor import assign, of_seed
from corlbench.engine.nets import Nets, State
from corlbench.engine.scaling import action_rows
from corlbench.engine.task_scaling import scaler_class
from corlbench.engine.update import Program
from corlbench.nn.distributions import Categorical

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

OfOneSeed = Callable[..., Tensor]
"""From `Nets`, scaled observations and any further inputs."""
_ACTION_NOISE, _RANDOM_SHARE = 0.1, 0.05
"""How a policy without a distribution explores: with continuous actions, and with discrete ones."""


def weights_of_task(state: State, task: int) -> State:
    """Of the parts that have weights for each task."""
    tables = {key.removesuffix("/by_task"): value for key, value in state.items() if key.endswith("/by_task")}
    return {f"{part}/weights": table[..., task, :] for part, table in tables.items()}


def _with_random_share(one_hot: Any) -> Any:
    return (1 - _RANDOM_SHARE) * one_hot + _RANDOM_SHARE / one_hot.shape[-1]


class EnginePlayer:
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self._algorithm, self._setup = algorithm, setup
        self._networks = Program(algorithm, setup).resting_networks("cpu")
        self._lanes = lanes_for(algorithm, setup.spec)
        self.episodic: Episodic | None = self._lanes
        self._state: State = {}
        self._policies: dict[tuple[object, ...], Callable[..., Array]] = {}
        """By what they do and the shape of the observations. They are bound to the tensors in `_state`."""

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self._state = self._state or {key: torch.empty_like(value) for key, value in state["tensors"].items()}
        assign(self._state, state["tensors"])
        spec, self._loaded_task = self._setup.spec, -1
        self._scaler = scaler_class(spec).from_state(spec, state, self._algorithm.reward_centre)

    def act(self, observations: Array) -> Array:
        if self._lanes:
            return self._scaler.environment_actions(self._in_episode(observations, self._lanes))
        return self._scaler.environment_actions(self._run(self._algorithm.act, observations))

    def explore(self, observations: Array, noise: Array, lanes: Lanes | None = None) -> Array:
        """`noise` is standard normal for each entry of an action, or one uniform number for a discrete one."""
        spec, lanes = self._setup.spec, lanes or self._lanes
        if lanes:
            own = self._in_episode(observations, lanes)
            scaled = _with_random_share(own) if spec.discrete else (own + _ACTION_NOISE * noise).clip(-1, 1)
        else:
            scaled = (
                self._run(self._probabilities, observations)
                if spec.discrete
                else self._run(self._sampled, observations, noise)
            )
        if spec.discrete:
            cumulative = scaled.cumsum(-1, dtype=np.float64)
            scaled = np.diff(cumulative > noise * cumulative[..., -1:], prepend=False)
        if lanes:
            lanes.coming[..., 1 : 1 + spec.action_size] = scaled
        return self._scaler.environment_actions(scaled)

    def _in_episode(self, observations: Array, lanes: Lanes) -> Array:
        spec, shape = self._setup.spec, observations.shape[:2]
        lanes.require(shape)
        kept, rewards = lanes.kept, self._scaler.rewards(lanes.rewards, observations)
        if lanes.actions is not None:
            taken = action_rows(spec, lanes.actions.reshape(-1, *lanes.actions.shape[2:])).reshape(*shape, -1)
            kept = kept.copy()
            kept[..., 1 : 1 + spec.action_size] = self._scaler.bounded_action(taken) * (kept[..., :1] > 0)
        lanes.coming = self._run(self._kept_after_acting, observations, lanes.noise(), kept, rewards).astype(np.float32)
        return lanes.coming[..., 1 : 1 + spec.action_size]

    def _kept_after_acting(self, nets: Nets, *inputs: Tensor) -> Tensor:
        return act_in_episode(self._algorithm, self._setup.spec, nets, *inputs)[1]

    def _sampled(self, nets: Nets, observations: Tensor, noise: Tensor) -> Tensor:
        output = self._algorithm.explore(nets, observations)
        return output + _ACTION_NOISE * noise if isinstance(output, Tensor) else output.sample(noise)[0]

    def _probabilities(self, nets: Nets, observations: Tensor) -> Tensor:
        output = self._algorithm.explore(nets, observations)
        return _with_random_share(Categorical(output).mode) if isinstance(output, Tensor) else output.parameters

    def _run(self, function: OfOneSeed, observations: Array, *more: Array) -> Array:
        scaled = self._scaler.observations(observations)
        if (key := (function, scaled.shape)) not in self._policies:
            self._policies[key] = self._prepare(function, list(map(torch.from_numpy, (scaled, *more))))
        policy = self._policies[key]
        if not self._setup.spec.tasks:
            return policy(scaled, *more)
        tasks, outputs = self._setup.spec.task_of(scaled), np.zeros(())
        for task in np.unique(tasks).tolist():
            if task != self._loaded_task:
                assign(self._state, weights_of_task(self._state, task))
                self._loaded_task = task
            outputs = np.where((tasks == task)[..., None], policy(scaled, *more), outputs)
        return outputs

    def _prepare(self, function: OfOneSeed, examples: list[Tensor]) -> Callable[..., Array]:
        def one_seed(state: State, *inputs: Tensor) -> Tensor:
            return function(Nets(self._networks, state), *inputs)

        def plainly(*inputs: Tensor) -> Tensor:
            with torch.no_grad():
                by_seed = enumerate(zip(*inputs, strict=True))
                return torch.stack([one_seed(of_seed(self._state, position), *own) for position, own in by_seed])

        def stacked(*tensors: Tensor) -> Tensor:
            return torch.vmap(one_seed)(dict(zip(self._state, tensors, strict=False)), *tensors[len(self._state) :])

        policy: Callable[..., Tensor] = plainly
        # If this fails, `plainly` raises it again where the fault is in the code and not in stacking it.
        with contextlib.suppress(Exception):
            if self._setup.mode != "plain":
                state = list(self._state.values())
                graph, views = take_views(trace(stacked, [*state, *examples]), state)
                if lowered := in_numpy(graph, views):
                    return lowered
                policy = functools.partial(graph.forward, *views)
        return lambda *inputs: policy(*map(torch.from_numpy, inputs)).numpy()
