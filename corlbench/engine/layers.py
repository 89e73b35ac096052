"""A network seen as layers of hidden units, for what keeps it plastic and what measures that."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import attrs
import torch
from torch import Tensor, nn

from corlbench.engine.nets import Network
from corlbench.nn.modules import MLP

DORMANT = 0.025
"""A unit is dormant if its mean size is at most this share of its layer's."""


@attrs.frozen
class Layer:
    """A hidden layer's weights, with an ensemble's members first. Index any with a mask [members, units]."""

    incoming: Tensor
    """[members, units, inputs]"""
    bias: Tensor
    """[members, units]"""
    outgoing: Tensor
    """[members, units, outputs]"""
    next_bias: Tensor
    """[members, outputs]"""


@attrs.frozen
class _Hidden:
    maker: str
    reader: str
    """The linear layers on either side, by the start of their weights' names."""
    first_to_see: nn.Module
    """Its input is the units' activations."""


def hidden_layers(network: Network, vector: Tensor) -> list[Layer]:
    pieces = network.named(vector)

    def of(name: str) -> tuple[Tensor, Tensor]:
        weight = pieces[f"{name}weight"]
        weight = weight.view(-1, *weight.shape[-2:])
        bias = pieces.get(f"{name}bias", weight.new_zeros(weight.shape[:2]))
        return weight, bias.view(weight.shape[:2])

    both_sides = [(of(hidden.maker), of(hidden.reader)) for hidden in _hidden(network.module)]
    return [Layer(*maker, weight.mT, bias) for maker, (weight, bias) in both_sides]


def activations(network: Network, weights: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    watched, seen = [hidden.first_to_see for hidden in _hidden(network.module)], dict[nn.Module, Tensor]()

    def note(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        values = arguments[0]
        seen[module] = values.reshape(1, -1, values.shape[-1]) if isinstance(module, nn.Linear) else values.mT

    hooks = [module.register_forward_pre_hook(note) for module in watched]
    try:
        with torch.no_grad():
            network(weights, *inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return [seen[module] for module in watched]


def dormant_share(layers: Sequence[Tensor]) -> float:
    """The mean over layers, given their activations."""
    sizes = [values.abs().mean(1) for values in layers]
    return torch.stack([(size <= DORMANT * size.mean(1, keepdim=True)).float().mean() for size in sizes]).mean().item()


def effective_rank(features: Tensor) -> float:
    """The exponential of the entropy of the singular values' shares, as a mean over members."""
    singular = torch.linalg.svdvals(features.cpu())
    totals = singular.sum(1, keepdim=True)
    return torch.where(totals[:, 0] > 0, torch.special.entr(singular / totals).sum(1).exp(), 0).mean().item()


def _hidden(root: nn.Module) -> Iterator[_Hidden]:
    """In an MLP, and between two linear layers of a Sequential. Frozen layers are left out."""
    names = {module: f"{name}." if name else "" for name, module in root.named_modules()}
    for module in names:
        for maker, reader, first_to_see in _neighbours(module):
            if all(weights.requires_grad for layer in (maker, reader) for weights in layer.parameters()):
                yield _Hidden(names[maker], names[reader], first_to_see)


def _neighbours(module: nn.Module) -> Iterator[tuple[nn.Module, nn.Module, nn.Module]]:
    if isinstance(module, MLP):
        for number, (maker, reader) in enumerate(pairwise([*module.layers, module.head])):
            yield maker, reader, module.norms[number] if module.norms else reader
    elif isinstance(module, nn.Sequential):
        linear = [layer for layer in module if isinstance(layer, nn.Linear)]
        yield from (
            (first, second, second) for first, second in pairwise(linear) if first.out_features == second.in_features
        )
