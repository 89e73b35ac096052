"""Modules as pure functions of one flat weight vector each."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from corlbench.util.errors import InputError, unknown

State = dict[str, Tensor]
"""Tensors by "<part>/<slot>". The slots are weights, target, snapshot, by_task, constants, Adam's and strategies'."""


def flatten(module: nn.Module) -> Tensor:
    """The weights that are trained."""
    trained = [tensor.detach().flatten() for tensor in module.parameters() if tensor.requires_grad]
    return torch.cat(trained) if trained else torch.zeros(0)


def constants_of(module: nn.Module) -> dict[str, Tensor]:
    """Its other tensors: frozen weights, buffers, and plain attributes."""
    attributes = {}
    for prefix, layer in module.named_modules():
        for name, value in vars(layer).items():
            if isinstance(value, Tensor):
                attributes[f"{prefix}.{name}" if prefix else name] = value
    every = dict(module.named_parameters()) | dict(module.named_buffers()) | attributes
    return {name: tensor.detach() for name, tensor in every.items() if not tensor.requires_grad}


def constant_key(part: str, name: str) -> str:
    return f"{part}/constant:{name}"


class Network:
    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._shapes = {name: tensor.shape for name, tensor in module.named_parameters() if tensor.requires_grad}
        self._constants = constants_of(module)
        self._inputs: Callable[..., tuple[Tensor, ...]] = lambda *inputs: inputs

    def of(self, part: str, state: State) -> Self:
        """This network with one seed's constants, since they may be random."""
        if not self._constants:
            return self
        own = copy.copy(self)
        own._constants = {name: state.get(constant_key(part, name), value) for name, value in self._constants.items()}
        return own

    def taking(self, inputs: Callable[..., tuple[Tensor, ...]]) -> Self:
        """This network behind a function that makes its inputs."""
        own = copy.copy(self)
        own._inputs = inputs
        return own

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of `weights`, by the module's names for them."""
        pieces = weights.split([shape.numel() for shape in self._shapes.values()]) if self._shapes else ()
        return {name: p.view(shape) for p, (name, shape) in zip(pieces, self._shapes.items(), strict=True)}

    def __call__(self, weights: Tensor, *inputs: Tensor) -> Any:
        return torch.func.functional_call(self.module, self.named(weights) | self._constants, self._inputs(*inputs))


class WatchedNetwork(Network):
    """Refuses a module that writes to its buffers. Nothing would keep such changes."""

    def __call__(self, weights: Tensor, *inputs: Tensor) -> Any:
        buffers = {name: tensor.clone() for name, tensor in self.module.named_buffers()}
        tensors = self.named(weights) | buffers
        output = torch.func.functional_call(self.module, tensors, inputs)
        for name, before in self.module.named_buffers():
            after = tensors[name]
            if after.shape != before.shape or not torch.isclose(after, before, 0, 0, equal_nan=True).all():
                raise InputError(
                    f"{type(self.module).__name__} changes its buffer {name!r} as it runs, and buffers must be "
                    "constant. Make it a trained weight, or freeze it"
                )
        return output


class Nets:
    """An algorithm's parts by name: `nets.critic(s, a)`, `nets.target.critic(s, a)`, `nets.snapshot.actor(s)`."""

    def __init__(self, networks: Mapping[str, Network], state: State, slot: str = "weights") -> None:
        self._networks, self._state, self._slot = networks, state, slot
        self._calls: dict[tuple[object, ...], tuple[object, Any]] = {}

    @property
    def target(self) -> Nets:
        return Nets(self._networks, self._state, "target")

    @property
    def snapshot(self) -> Nets:
        return Nets(self._networks, self._state, "snapshot")

    @property
    def has_snapshot(self) -> Tensor:
        """0 in the first stage and 1 afterwards: a factor for terms that use a snapshot."""
        return self._state["has_snapshot"]

    @property
    def aims(self) -> Tensor:
        """For each task, the return that `Acting.aim` asks for, in the engine's units."""
        return self._state["aims"]

    def __getattr__(self, part: str) -> Callable[..., Any]:
        if f"{part}/{self._slot}" not in self._state:
            if part not in self._networks:
                raise AttributeError(str(unknown("part", part, self._networks)))
            item = "Track" if self._slot == "target" else "Snapshot"
            raise AttributeError(f"the part {part!r} has no {self._slot}: add {item}({part!r}) to the schedule")
        return lambda *inputs: self.call(part, *inputs)

    def network(self, part: str) -> Network:
        return self._networks[part].of(part, self._state)

    def call(self, part: str, *inputs: Tensor) -> Any:
        """Run a part. A repeated call, as when a penalty needs what the loss computed, shares the first."""
        key = (part, torch.is_grad_enabled(), *map(id, inputs))
        if key not in self._calls:  # the inputs are kept, so that their ids are not reused
            self._calls[key] = inputs, self.network(part)(self._state[f"{part}/{self._slot}"], *inputs)
        return self._calls[key][1]
