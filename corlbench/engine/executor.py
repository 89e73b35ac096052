"""Running a program for a group of seeds: plainly, stacked, or stacked and compiled."""

import functools
import logging
import time

import torch
from torch import Tensor

from corlbench.core.learner import Mode, Setup
from corlbench.engine.backend.compiler import Call, capture_on_gpu, compile_graph
from corlbench.engine.backend.graphs import bind, count_in_floats, trace, unbatch_single_products, upload_constants
from corlbench.engine.backend.hardware import arithmetic_for
from corlbench.engine.nets import Nets, State
from corlbench.engine.randomness import seeded_globals
from corlbench.engine.update import Objective, Phase, Program
from corlbench.nn.modules import MLP, Linear
from corlbench.util.errors import summary

log = logging.getLogger("corlbench")


def _by_autograd(objective: Objective, weights: State) -> State:
    leaves = {key: value.detach().requires_grad_() for key, value in weights.items()}
    with torch.enable_grad():
        gradients = torch.autograd.grad(objective(leaves), list(leaves.values()), materialize_grads=True)
    return dict(zip(leaves, gradients, strict=True))


def _by_transform(objective: Objective, weights: State) -> State:
    return torch.func.grad(objective)(weights)


def of_seed(tensors: State, position: int) -> State:
    return {key: value[position] for key, value in tensors.items()}


def assign(state: State, changes: State) -> None:
    """Write changes in place. One may be a view of another's old value, so copy those first."""
    for key, value in [(key, value.detach().clone()) for key, value in changes.items()]:
        state[key].copy_(value)


def _widened(tensor: Tensor, width: int) -> Tensor:
    """A tensor with spare places after the seeds', which `tensor` becomes a view of."""
    if width <= len(tensor):
        return tensor
    wide = torch.cat([tensor, tensor[:1].expand(width - len(tensor), *tensor.shape[1:])])
    tensor.data = wide[: len(tensor)]
    return wide


class Executor:
    """Owns the state, stacked along a first axis of seeds, and updates it in place.

    Compiled code and CUDA graphs are bound to the tensors in `state` and `inputs`: write into them, and
    never replace them.
    """

    def __init__(self, program: Program, setup: Setup, inputs: State) -> None:
        self.program, self.inputs = program, inputs
        self.updates = 0
        self.mode = setup.mode
        self.fell_back_to: Mode | None = None
        self._seeds, self.width = setup.seeds, len(setup.seeds)
        initial = [program.initial_state(seed) for seed in setup.seeds]
        self.state = {key: torch.stack([one[key] for one in initial]).to(setup.device) for key in initial[0]}
        width = setup.stack_width if setup.mode == "compiled" else 0
        self._bound = [_widened(tensor, width) for tensor in (*self.state.values(), *inputs.values())]
        for part in program.parts.values():
            for module in part.module.to(setup.device).modules():
                if isinstance(module, MLP | Linear):
                    module.arithmetic = arithmetic_for(setup.precision, setup.device)
        self._resting = program.resting_networks(setup.device)
        self.preparing_seconds = 0.0
        self._calls: dict[Phase, Call] = {}

    def update(self) -> None:
        """One update of every seed, on what is in `inputs`."""
        phase = self.program.phase(self.updates + 1)
        if phase not in self._calls:
            start = time.monotonic()
            self._calls[phase] = self._prepare(phase)
            self.preparing_seconds += time.monotonic() - start
        self._calls[phase]()
        self.updates += 1

    def nets(self, position: int) -> Nets:
        """One seed's networks, for use outside an update."""
        return Nets(self._resting, of_seed(self.state, position))

    def _prepare(self, phase: Phase) -> Call:
        if self.mode == "plain":
            return functools.partial(self._update_plainly, phase)

        def update_stack(*tensors: Tensor) -> tuple[()]:
            state = dict(zip(self.state, tensors, strict=False))
            inputs = dict(zip(self.inputs, tensors[len(state) :], strict=True))
            assign(state, torch.vmap(self.program.update)(state, inputs, phase=phase, differentiate=_by_transform))
            return ()

        tensors = self._bound
        try:
            graph = unbatch_single_products(trace(update_stack, tensors))
        except Exception as error:
            return functools.partial(self._fall_back, phase, error)
        graph = upload_constants(count_in_floats(graph))
        call, mode = compile_graph(graph, tensors) if self.mode == "compiled" else (bind(graph, tensors), self.mode)
        if mode != self.mode:
            self.fell_back_to = mode
        return capture_on_gpu(call, tensors) if tensors[0].is_cuda else call

    def _update_plainly(self, phase: Phase) -> None:
        for position, seed in enumerate(self._seeds):
            state = of_seed(self.state, position)
            with seeded_globals(seed, "update", self.updates):  # for dropout and the like
                assign(state, self.program.update(state, of_seed(self.inputs, position), phase, _by_autograd))

    def _fall_back(self, phase: Phase, cause: Exception) -> None:
        self._update_plainly(phase)  # if the code is simply wrong, this raises the more readable error
        self._calls[phase], self.fell_back_to = functools.partial(self._update_plainly, phase), "plain"
        log.warning(
            "%s is training one seed at a time, uncompiled. Stacking needs code without `if` on a tensor, "
            ".item(), boolean masks or its own random numbers; it failed with %s",
            type(self.program.algorithm).__name__,
            summary(cause),
        )
