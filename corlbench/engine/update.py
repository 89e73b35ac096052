"""One update for one seed, as a pure function from state and inputs to the tensors that change."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import attrs
import torch
from torch import Tensor

from corlbench.core.learner import Setup
from corlbench.engine.batch import Batch, row_size
from corlbench.engine.dropout import SeededDropout
from corlbench.engine.nets import Nets, Network, State, constant_key, constants_of, flatten
from corlbench.engine.parts import check_parts
from corlbench.engine.randomness import seeded_globals
from corlbench.engine.sampling import draw_noise
from corlbench.engine.schedule import Fit, Noise, Part, Reach, Snapshot, Track
from corlbench.engine.strategy import Strategy, StrategyState, defining
from corlbench.engine.views import MemoryBatch, PartView, Step
from corlbench.engine.windows import alone, windowed
from corlbench.util.errors import InputError, unknown

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

Objective = Callable[[State], Tensor]
Differentiate = Callable[[Objective, State], State]
Phase = tuple[int, ...]
"""The positions in the schedule that are due at one update."""

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def optimiser_at_rest(part: str, weights: Tensor) -> State:
    return {
        f"{part}/momentum": torch.zeros_like(weights),
        f"{part}/variance": torch.zeros_like(weights),
        f"{part}/steps": weights.new_zeros((), dtype=torch.int64),
    }


def adam(state: State, part: str, gradient: Tensor, learning_rate: float, weight_decay: float = 0.0) -> State:
    steps = state[f"{part}/steps"] + 1
    momentum = BETA1 * state[f"{part}/momentum"] + (1 - BETA1) * gradient
    variance = BETA2 * state[f"{part}/variance"] + (1 - BETA2) * gradient.square()
    # The corrections for this step are kept as one small tensor: written as scalars, the compiler
    # would recompute the powers for every weight.
    step_size, variance_scale = torch.stack(
        [learning_rate / (1 - BETA1 ** steps.double()), 1 / (1 - BETA2 ** steps.double())]
    ).to(gradient.dtype)
    change = step_size * momentum / ((variance * variance_scale).sqrt() + EPSILON)
    if weight_decay:
        change = change + learning_rate * weight_decay * state[f"{part}/weights"]
    return {
        f"{part}/weights": state[f"{part}/weights"] - change,
        f"{part}/momentum": momentum,
        f"{part}/variance": variance,
        f"{part}/steps": steps,
    }


class Program:
    """An algorithm and its strategies, put together."""

    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self.algorithm, self.spec, self.strategies = algorithm, setup.spec, setup.strategies
        self.noise = dict(algorithm.noise(self.spec))
        for strategy in defining("noise", self.strategies):
            self.noise |= strategy.noise(self.spec)
        self.strategies_parts: set[str] = set()
        self.parts = self.fresh_parts(0)
        check_parts(self.parts)
        self.networks = {name: Network(part.module) for name, part in self.parts.items()}
        self.reach, self.acts = algorithm.window, algorithm.acting(self.spec)
        self.dropout = SeededDropout(part.module for part in self.parts.values())
        if self.dropout.is_used:
            self.noise["dropout"] = Noise((), "uniform")
        self.schedule = tuple(_on_prepared_batches(algorithm, item) for item in algorithm.schedule())
        for strategy in defining("schedule", self.strategies):
            self.schedule += tuple(strategy.schedule())
        for item in self.schedule:
            names = item.parts if isinstance(item, Fit) else (item.part,)
            for name in names:
                if name not in self.parts:
                    raise unknown("part in the schedule", name, self.parts)

    def fresh_parts(self, *key: int | str) -> Mapping[str, Part]:
        with seeded_globals(*key):
            parts = dict(self.algorithm.parts(self.spec))
            for strategy in defining("adapt", self.strategies):
                parts |= {name: strategy.adapt(p, self.spec) for name, p in parts.items() if p.role in strategy.roles}
            for strategy in defining("parts", self.strategies):
                for name, part in strategy.parts(self.spec).items():
                    if parts.setdefault(name, part) is not part:
                        raise InputError(f"the strategy has a part named {name!r}, and that name is taken")
                    self.strategies_parts.add(name)
            return parts

    @property
    def horizon(self) -> float:
        """What a reward of 1 at every step is worth, or 0 where the algorithm does not say."""
        discount = getattr(self.algorithm, "discount", 1)
        return 1 / (1 - discount) if discount < 1 else 0.0

    @property
    def has_q(self) -> bool:
        return any(part.role == "critic" for part in self.parts.values())

    def acts_with(self, part: str) -> bool:
        return part == "actor" if self.algorithm.acts_by_actor_alone else part not in self.strategies_parts

    def resting_networks(self, device: str) -> dict[str, Network]:
        """For all use outside an update: in evaluation mode, and in fp32, as in an exported policy."""
        return {name: Network(part.module.to(device).eval()) for name, part in self.fresh_parts(0).items()}

    def initial_state(self, seed: int) -> State:
        state = {"has_snapshot": torch.zeros(())}
        if self.acts:
            tasks = max(1, len(self.spec.tasks))
            # The highest return and the greatest length so far, in the data's own units.
            state |= {"aims": torch.zeros(tasks), "records": torch.full((tasks, 2), -torch.inf, dtype=torch.float64)}
        for name, part in self.fresh_parts(seed, "weights").items():
            weights = flatten(part.module)
            state |= {f"{name}/weights": weights} | optimiser_at_rest(name, weights)
            state |= {constant_key(name, key): value for key, value in constants_of(part.module).items()}
        for item in self.schedule:
            if not isinstance(item, Fit):
                slot = "target" if isinstance(item, Track) else "snapshot"
                state[f"{item.part}/{slot}"] = state[f"{item.part}/weights"]
        for name in self.parts:
            for prefix, strategy in self.acting(name, "init"):
                state |= _prefixed(prefix, strategy.init(self.view(name, state)))
            if self.acts_with(name) and any(self.acting(name, "weights_for")):
                state[f"{name}/by_task"] = state[f"{name}/weights"].expand(len(self.spec.tasks), -1)
        return state

    def phase(self, update: int) -> Phase:
        """What is due at an update, counted from 1 over the whole stream."""
        return tuple(
            position
            for position, item in enumerate(self.schedule)
            if not isinstance(item, Snapshot) and update % item.every == 0
        )

    def acting(self, part: str, method: str) -> Iterator[tuple[str, Strategy]]:
        """The strategies that define `method` for a part, each with the prefix of its state."""
        for position, strategy in enumerate(self.strategies):
            if strategy.defines(method) and self.parts[part].role in strategy.roles:
                yield f"{part}/strategy{position}/", strategy

    def view(self, part: str, state: State, step: Step | None = None, nets: Nets | None = None) -> PartView:
        nets = nets or Nets(self.networks, state)
        own, weights = self.parts[part], state[f"{part}/weights"]
        follows_q = part == "actor" and self.algorithm.acts_by_actor_alone and self.has_q
        tasks = len(self.spec.tasks)
        return PartView(part, own.role, weights, nets.network(part), nets, step, tasks, own.inputs_of, follows_q)

    def batch(self, rows: Tensor, places: Tensor | None, noise: State) -> Batch:
        """From table rows. With `places` they are windows; without, nothing is known of their episodes."""
        if self.reach is None or places is None:
            return alone(rows, self.spec, self.reach, noise)
        return windowed(rows, places, self.spec, self.reach, noise)

    def lone_batch(self, rows: Tensor) -> Batch:
        """For measuring on, with the same noise each time."""
        return self.batch(rows, None, self.noise_for(len(rows), rows.device.type, 0))

    def called_by_role(self, name: str, network: Network) -> Network:
        """A network that declares its inputs, as one that takes its role's. All else that it reads is held fixed."""
        if (declared := self.parts[name].inputs) is None:
            return network

        def inputs(observation: Tensor, action: Tensor | None = None) -> tuple[Tensor, ...]:
            given = [observation] if action is None else [observation, action]
            rows = torch.cat(given, 1)
            rows = torch.nn.functional.pad(rows, (0, row_size(self.spec) - rows.shape[1]))
            noise = self.noise_for(len(rows), rows.device.type, 0)
            return declared(alone(rows, self.spec, self.reach and Reach(), noise))

        return network.taking(inputs)

    def noise_for(self, rows: int, device: str, *key: int | str) -> State:
        """For a batch outside an update."""
        return with_prefix("noise/", draw_noise(self.noise, (rows,), *key, device=device))

    def update(self, state: State, inputs: State, phase: Phase, differentiate: Differentiate) -> State:
        changes: State = {}
        for item in (self.schedule[position] for position in phase):
            now = state | changes
            if isinstance(item, Fit):
                changes |= _FitStep(self, item, now, inputs, differentiate).changes()
            elif isinstance(item, Track):
                target = now[f"{item.part}/target"]
                changes[f"{item.part}/target"] = target + item.rate * (now[f"{item.part}/weights"] - target)
        return changes


def _on_prepared_batches(algorithm: Algorithm, item: Fit | Track | Snapshot) -> Fit | Track | Snapshot:
    if not isinstance(item, Fit):
        return item
    return attrs.evolve(item, loss=lambda nets, batch: item.loss(nets, algorithm.prepare(batch)))


def with_prefix(prefix: str, state: State) -> StrategyState:
    """The entries under `prefix`, by the rest of their names."""
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def strategy_changes(prefix: str, state: State, changes: StrategyState) -> State:
    """A strategy's changes as entries of the whole state, checked against what `init` declared."""
    declared = with_prefix(prefix, state)
    for name, value in changes.items():
        if name not in declared or value.shape != declared[name].shape:
            raise ValueError(f"a strategy returned {name!r} {tuple(value.shape)}, which its `init` did not")
    return _prefixed(prefix, changes)


def _prefixed(prefix: str, tensors: StrategyState) -> State:
    return {prefix + name: value for name, value in tensors.items()}


class _FitStep:
    def __init__(self, program: Program, fit: Fit, state: State, inputs: State, differentiate: Differentiate):
        self._program, self._fit, self._state, self._inputs = program, fit, state, inputs
        weights = {f"{part}/weights": state[f"{part}/weights"] for part in fit.parts}
        self._gradient_of: Callable[[Objective], State] = lambda f: differentiate(f, weights)
        noise = with_prefix("noise/", inputs)
        memory = None
        if "memory_rows" in inputs:
            remembered = program.batch(inputs["memory_rows"], inputs.get("memory_places"), noise)
            memory = MemoryBatch(remembered, inputs["has_memory"], lambda p: self._memory_gradients[f"{p}/weights"])
        batch = program.batch(inputs["rows"], inputs.get("places"), noise)
        self._step = Step(attrs.evolve(batch, notes=with_prefix("notes/", inputs)), memory)
        if program.dropout.is_used:
            program.dropout.seed(noise["dropout"][0], program.schedule.index(fit))

    def changes(self) -> State:
        program, state = self._program, self._state
        if defining("after_step", program.strategies):  # which must see the loss's gradient alone
            unpenalised = gradients = self._gradient_of(functools.partial(self._objective, penalties=False))
            if any(any(program.acting(part, "penalty")) for part in self._fit.parts):
                extra = self._gradient_of(functools.partial(self._objective, loss=False))
                gradients = {key: gradients[key] + extra[key] for key in gradients}
        else:
            unpenalised = gradients = self._gradient_of(self._objective)
        if self._fit.max_norm is not None:
            norm = torch.stack([gradient.square().sum() for gradient in gradients.values()]).sum().sqrt()
            shortening = (self._fit.max_norm / (norm + 1e-6)).clamp(max=1)
            gradients = {key: shortening * gradient for key, gradient in gradients.items()}

        changes: State = {}
        for part in self._fit.parts:
            key, view = f"{part}/weights", program.view(part, state, self._step)
            gradient = gradients[key]
            for prefix, strategy in program.acting(part, "gradient"):
                gradient = strategy.gradient(view, with_prefix(prefix, state), gradient)
            learning_rate = program.parts[part].learning_rate or program.algorithm.learning_rate
            changes |= adam(state, part, gradient, learning_rate, program.parts[part].weight_decay)
            for prefix, strategy in program.acting(part, "step"):
                changes[key] = state[key] + strategy.step(view, with_prefix(prefix, state), changes[key] - state[key])
            for prefix, strategy in program.acting(part, "after_step"):
                own, moved = with_prefix(prefix, state), changes[key] - state[key]
                changes |= strategy_changes(prefix, state, strategy.after_step(view, own, unpenalised[key], moved))
        return changes

    def _objective(self, weights: State, loss: bool = True, penalties: bool = True) -> Tensor:
        state = self._state | weights
        nets = Nets(self._program.networks, state)
        terms = [self._mean_loss(nets, self._step.batch, self._inputs.get("loss_weights"))] if loss else []
        if penalties:
            terms += self._penalties(nets, state)
        return functools.reduce(torch.add, terms)

    def _penalties(self, nets: Nets, state: State) -> Iterator[Tensor]:
        for part in self._fit.parts:
            view = self._program.view(part, state, self._step, nets)
            for prefix, strategy in self._program.acting(part, "penalty"):
                yield strategy.penalty(view, with_prefix(prefix, state))

    def _mean_loss(self, nets: Nets, batch: Batch, weights: Tensor | None) -> Tensor:
        losses = self._fit.loss(nets, batch)
        if losses.shape != batch.reward.shape:
            raise ValueError(
                f"the loss of {' and '.join(self._fit.parts)} has the shape {tuple(losses.shape)}, "
                f"but must give one value per row: {tuple(batch.reward.shape)}"
            )
        return (losses if weights is None else losses * weights).mean()

    @functools.cached_property
    def _memory_gradients(self) -> State:
        memory, networks = self._step.memory, self._program.networks
        return self._gradient_of(
            lambda weights: self._mean_loss(Nets(networks, self._state | weights), memory.batch, memory.filled)
        )
