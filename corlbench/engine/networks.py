"""Modules as pure functions of one flat weight vector each."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from corlbench.errors import unknown

State = dict[str, Tensor]
"""Tensors by "<part>/<slot>". The slots are weights, target, snapshot, Adam's and those of strategies."""


def flatten(module: nn.Module) -> Tensor:
    return nn.utils.parameters_to_vector(module.parameters()).detach()


class Network:
    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._shapes = {name: tensor.shape for name, tensor in module.named_parameters()}

    def __call__(self, weights: Tensor, *inputs: Tensor) -> Any:
        pieces = weights.split([shape.numel() for shape in self._shapes.values()])
        named = {name: p.view(shape) for p, (name, shape) in zip(pieces, self._shapes.items(), strict=True)}
        return torch.func.functional_call(self.module, named, inputs)


class Nets:
    """An algorithm's parts by name: `nets.critic(s, a)`, `nets.target.critic(s, a)`, `nets.snapshot.actor(s)`."""

    def __init__(self, networks: Mapping[str, Network], state: State, slot: str = "weights") -> None:
        self._networks, self._state, self._slot = networks, state, slot
        self._calls: dict[tuple[object, ...], tuple[object, Any]] = {}

    @property
    def target(self) -> "Nets":
        return Nets(self._networks, self._state, "target")

    @property
    def snapshot(self) -> "Nets":
        return Nets(self._networks, self._state, "snapshot")

    @property
    def has_snapshot(self) -> Tensor:
        """0 in the first stage and 1 afterwards: a factor for terms that use a snapshot."""
        return self._state["has_snapshot"]

    def __getattr__(self, part: str) -> Callable[..., Any]:
        if f"{part}/{self._slot}" not in self._state:
            if part not in self._networks:
                raise AttributeError(str(unknown("part", part, self._networks)))
            item = "Track" if self._slot == "target" else "Snapshot"
            raise AttributeError(f"the part {part!r} has no {self._slot}: add {item}({part!r}) to the schedule")
        return lambda *inputs: self.call(part, *inputs)

    def call(self, part: str, *inputs: Tensor) -> Any:
        """Run a part. A repeated call, as when a penalty needs what the loss computed, shares the first."""
        key = (part, torch.is_grad_enabled(), *map(id, inputs))
        if key not in self._calls:  # the inputs are kept, so that their ids are not reused
            self._calls[key] = inputs, self._networks[part](self._state[f"{part}/{self._slot}"], *inputs)
        return self._calls[key][1]
