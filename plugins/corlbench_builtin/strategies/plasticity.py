"""Strategies that keep a network able to learn."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.by_role import ByRole

_ROWS = 256


def renewed(part: cb.PartView, weights: Tensor, fresh: Tensor, chosen: Sequence[Tensor]) -> Tensor:
    """Give the chosen units [members, units] of each layer fresh inputs, and no say until they have learned."""
    layers = part.layers(weights)
    for layer, new, units in zip(layers, part.layers(fresh), chosen, strict=True):
        layer.incoming[units], layer.bias[units] = new.incoming[units], new.bias[units]
    for layer, units in zip(layers, chosen, strict=True):
        layer.outgoing[units] = 0
    return weights


@attrs.frozen(kw_only=True)
class ReDo(ByRole):
    """Recycle dormant neurons: now and then, start afresh the units that have almost stopped firing."""

    search_space = {"threshold": cb.log_range(0.01, 0.3)}

    threshold: float = attrs.field(default=0.1, validator=cb.between(0, 1))
    """Of a unit's mean size, as a share of its layer's."""
    every: int = attrs.field(default=1000, validator=cb.positive)

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"last": part.weights.new_zeros((), dtype=torch.int64)}

    def revise(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        if stage.updates < state["last"] + self.every:
            return {}
        sizes = [values.abs().mean(1) for values in part.activations(stage.sample(_ROWS))]
        dormant = [size <= self.threshold * size.mean(1, keepdim=True) for size in sizes]
        weights = renewed(part, part.weights.clone(), stage.fresh_weights(), dormant)
        return {"weights": weights, "last": torch.full_like(state["last"], stage.updates)}


@attrs.frozen(kw_only=True)
class ContinualBackprop(ByRole):
    """Keep replacing the least useful of the mature units, at a steady rate."""

    search_space = {"rate": cb.log_range(1e-6, 1e-3)}

    rate: float = attrs.field(default=1e-4, validator=cb.between(0, 1))
    """The share of the mature units that is replaced for each update."""
    maturity: int = attrs.field(default=1000, validator=cb.between(0))
    decay: float = attrs.field(default=0.99, validator=cb.between(0, 1, exclusive=True))
    every: int = attrs.field(default=50, validator=cb.positive)
    """Updates between measurements. Each stands for all since the last."""

    def init(self, part: cb.PartView) -> cb.StrategyState:
        state = {"last": part.weights.new_zeros((), dtype=torch.int64)}
        for number, layer in enumerate(part.layers(part.weights)):
            state |= {f"{name}{number}": torch.zeros_like(layer.bias) for name in ("utility", "age")}
            state[f"due{number}"] = torch.zeros_like(layer.bias[:, :1])
        return state

    def revise(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        if (updates := stage.updates - int(state["last"])) < self.every:
            return {}
        changes, weights, chosen = {"last": state["last"] + updates}, part.weights.clone(), []
        layers = zip(part.layers(weights), part.activations(stage.sample(_ROWS)), strict=True)
        for number, (layer, values) in enumerate(layers):
            contribution = values.abs().mean(1) * layer.outgoing.abs().mean(2)
            utility = torch.lerp(contribution, state[f"utility{number}"], self.decay**updates)
            age = state[f"age{number}"] + updates
            is_mature = age > self.maturity
            due = state[f"due{number}"] + self.rate * updates * is_mature.sum(1, keepdim=True)
            ranks = torch.where(is_mature, utility / (1 - self.decay**age), torch.inf).argsort(1).argsort(1)
            chosen.append(units := is_mature & (ranks < due.floor()))
            # The next layer keeps the mean of what it got from them.
            layer.next_bias.add_(((values.mean(1) * units)[..., None] * layer.outgoing).sum(1))
            changes |= {f"utility{number}": utility * ~units, f"age{number}": age * ~units, f"due{number}": due.frac()}
        if any(units.any() for units in chosen):
            changes["weights"] = renewed(part, weights, stage.fresh_weights(), chosen)
        return changes


@attrs.frozen(kw_only=True)
class L2Init(ByRole):
    """Pull every weight towards where it began, so that those which are not needed are ready to learn."""

    search_space = {"strength": cb.log_range(1e-5, 1e-1)}

    strength: float = attrs.field(default=1e-3, validator=cb.between(0))

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"initial": part.weights.clone()}

    def penalty(self, part: cb.PartView, state: cb.StrategyState) -> Tensor:
        return self.strength * (part.weights - state["initial"]).square().sum()
