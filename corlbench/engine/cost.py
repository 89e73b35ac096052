"""Forecasting an algorithm's arithmetic and memory by running its losses on a few rows."""

import functools
import math
from typing import TYPE_CHECKING

import attrs
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from corlbench.core.learner import Cost, Setup
from corlbench.engine.backend.hardware import memory_bytes
from corlbench.engine.batch import row_size
from corlbench.engine.nets import Nets, WatchedNetwork, flatten
from corlbench.engine.online_plan import Plan
from corlbench.engine.schedule import Fit, Snapshot
from corlbench.engine.strategy import defining, needs_of
from corlbench.engine.update import Program

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

_COPIES_OF_WEIGHTS = 12
"""The module, the state (weights, target, two Adam moments), a checkpoint's copy of it, and gradients."""
_COPIES_PER_STRATEGY = 4
_COPIES_OF_ACTIVATIONS = 2
_COPIES_OF_A_BUFFER = 8
"""In float32: the table, raw rows in float64 with room to spare, and a checkpoint's copy."""
_ROWS = 2


def estimate(algorithm: Algorithm, setup: Setup) -> Cost:
    with torch.device("meta"):
        modules = [part.module for part in algorithm.parts(setup.spec).values()]
    weights = sum(tensor.numel() for module in modules for tensor in module.parameters() if not is_lazy(tensor))
    floats = weights * (_COPIES_OF_WEIGHTS + _COPIES_PER_STRATEGY * sum(s.defines("init") for s in setup.strategies))
    if defining("weights_for", setup.strategies):
        floats += weights * _COPIES_PER_STRATEGY * len(setup.spec.tasks)
    if 4 * floats > memory_bytes("cpu"):  # too large even to try
        return Cost(0.0, weights, 4 * floats)
    builders = tuple(s for s in setup.strategies if s.defines("adapt") or s.defines("parts"))
    program = Program(algorithm, attrs.evolve(setup, strategies=builders))
    added = sum(flatten(part.module).numel() for part in program.parts.values()) - weights if builders else 0
    weights, floats = weights + added, floats + added * _COPIES_OF_WEIGHTS
    flops, activations = _per_row(program)
    periods = [item.every for item in program.schedule if not isinstance(item, Snapshot)]
    phases = {program.phase(update) for update in range(1, min(math.lcm(*periods), 1000) + 1)}
    steps = sum(isinstance(program.schedule[position], Fit) for phase in phases for position in phase)
    floats += algorithm.batch_size * activations * _COPIES_OF_ACTIVATIONS
    cost = Cost(flops * algorithm.batch_size, weights, 4 * floats, len(program.parts), steps)
    if not setup.spec.online:
        return cost
    plan = Plan.of(algorithm, setup)
    rows = plan.steps if "all_data" in needs_of(setup.strategies) else plan.capacity + plan.round_steps
    buffer = 4 * _COPIES_OF_A_BUFFER * rows * row_size(setup.spec)
    return attrs.evolve(cost, bytes=cost.bytes + buffer, updates=plan.updates(algorithm, setup))


def _per_row(program: Program) -> tuple[float, int]:
    """The operations of an average update, and the activations of its largest step."""
    calls: list[tuple[int, int, bool]] = []

    def count(fan_in: int, _layer: object, _inputs: object, output: Tensor) -> None:
        calls.append((output.numel() // _ROWS, fan_in, output.requires_grad))

    state = program.initial_state(0)
    for part in program.parts.values():
        for layer in part.module.modules():
            weight = getattr(layer, "weight", None)
            if isinstance(weight, Tensor) and weight.ndim >= 2:
                layer.register_forward_hook(functools.partial(count, weight.shape[-1]))
    random = functools.partial(torch.rand, _ROWS, generator=torch.Generator().manual_seed(0))
    noise = {name: random(*kind.shape) for name, kind in program.noise.items()}
    notes = {name: random() for name in program.algorithm.notes}
    batch = attrs.evolve(program.batch(random(row_size(program.spec)), None, noise), notes=notes)
    networks = {name: WatchedNetwork(part.module) for name, part in program.parts.items()}
    flops, activations = 0.0, 0
    for fit in (item for item in program.schedule if isinstance(item, Fit)):
        calls.clear()
        trained = {f"{part}/weights": state[f"{part}/weights"].clone().requires_grad_() for part in fit.parts}
        fit.loss(Nets(networks, state | trained), batch)
        flops += sum(2 * size * fan_in * (3 if backward else 1) for size, fan_in, backward in calls) / fit.every
        activations = max(activations, sum(size for size, _, _ in calls))
    return flops, activations
