"""The small networks that estimators fit to a log."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

import corlbench as cb

_BATCH, _LEARNING_RATE, _CHECKS = 256, 4e-3, 20
_MOST_VALIDATED = 5000
Loss = Callable[[Tensor, Tensor], Tensor]
"""From outputs [members, rows, ·] and the numbers of those rows to a mean loss."""


class Ensemble:
    """Independent networks, from [members, rows, inputs] or [rows, inputs] to [members, rows, outputs]."""

    def __init__(self, layers: Sequence[Tensor]) -> None:
        """Each layer is [members, 1 + inputs, outputs], with its biases first."""
        self.layers = list(layers)

    @classmethod
    def fresh(cls, sizes: Sequence[int], members: int = 1) -> Self:
        generator = torch.Generator().manual_seed(0)
        layers = []
        for inputs, outputs in itertools.pairwise(sizes):
            layers.append(torch.randn(members, 1 + inputs, outputs, generator=generator) / math.sqrt(inputs + 1))
        layers[-1] *= 0.1
        return cls(layers)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, cb.Array], name: str) -> Self:
        count = sum(key.startswith(f"{name}/") for key in arrays)
        return cls([torch.from_numpy(arrays[f"{name}/{number}"]) for number in range(count)])

    def arrays(self, name: str) -> dict[str, cb.Array]:
        return {f"{name}/{number}": layer.numpy() for number, layer in enumerate(self.layers)}

    @property
    def members(self) -> int:
        return len(self.layers[0])

    def __call__(self, inputs: Tensor) -> Tensor:
        values = inputs.expand(self.members, *inputs.shape[-2:])
        for number, layer in enumerate(self.layers):
            biases, weights = layer.split([1, layer.shape[1] - 1], 1)
            values = torch.baddbmm(biases, functional.silu(values) if number else values, weights)
        return values

    def fit(
        self,
        inputs: Tensor,
        loss: Loss,
        most_updates: int,
        report: Callable[[float], None],
        repeats: Tensor | None = None,
    ) -> Self:
        """Train with a falling learning rate, and keep the weights that did best on rows that were set aside.

        `repeats` says how often each row counts.
        """
        generator = torch.Generator().manual_seed(0)
        shuffled = torch.randperm(len(inputs), generator=generator)
        set_aside = min(_MOST_VALIDATED, len(inputs) // 10)
        trained, validated = shuffled[set_aside:], shuffled[: set_aside or None]
        batch, period = min(_BATCH, len(trained)), max(2, min(most_updates, len(trained) // 4) // _CHECKS)
        if repeats is not None:
            trained = trained.repeat_interleave(repeats[trained])
        best, lowest = self.layers, math.inf
        self.layers = [layer.clone().requires_grad_() for layer in self.layers]
        optimiser = torch.optim.Adam(self.layers, fused=True)
        for update in range(period * _CHECKS):
            done = update / (period * _CHECKS)
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 0.1 + 30 * done) * (1 - done)
            rows = trained[torch.randint(len(trained), (self.members, batch), generator=generator)]
            optimiser.zero_grad()
            loss(self(inputs[rows]), rows).backward()
            optimiser.step()
            if (update + 1) % period == 0:
                report(done)
                with torch.no_grad():
                    error = loss(self(inputs[validated]), validated.expand(self.members, -1)).item()
                if error < lowest:
                    best, lowest = [layer.detach().clone() for layer in self.layers], error
        self.layers = best
        return self


def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Means and log standard deviations, from outputs that hold one after the other."""
    means, raw = outputs.chunk(2, -1)
    return means, 8 * (raw / 2 + 1).sigmoid() - 6.5


def gaussian_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """The negative log-likelihood, less a constant, for each row."""
    means, log_spreads = gaussian(outputs)
    return (((targets - means) * (-log_spreads).exp()).square() / 2 + log_spreads).sum(-1)
