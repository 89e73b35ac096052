"""Regularisers of the form λ·Σ_k Ω_k(θ_k − θ*_k)², which differ only in the importance Ω."""

from typing import Any

import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.by_role import ByRole


@attrs.frozen(kw_only=True)
class Anchored(ByRole):
    search_space = {"strength": cb.log_range(1e-3, 1e4)}

    strength: float = attrs.field(default=1.0, validator=cb.between(0))

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"anchor": part.weights.clone(), "importance": torch.zeros_like(part.weights)}

    def penalty(self, part: cb.PartView, state: cb.StrategyState) -> Tensor:
        return self.strength * (state["importance"] * (part.weights - state["anchor"]).square()).sum()


@attrs.frozen(kw_only=True)
class L2(Anchored):
    """Pull every weight equally towards where the previous stage left it."""

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        return {"anchor": part.weights, "importance": torch.ones_like(part.weights)}


@attrs.frozen(kw_only=True)
class EWC(Anchored):
    """Elastic weight consolidation: importance is the diagonal Fisher information."""

    decay: float = attrs.field(default=1.0, validator=cb.between(0, 1))
    samples: int = attrs.field(default=2048, validator=cb.positive)

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        measured = self.importance(part, stage.sample(self.samples))
        return {"anchor": part.weights, "importance": self.decay * state["importance"] + measured}

    def importance(self, part: cb.PartView, batch: cb.Batch) -> Tensor:
        return part.fisher(batch)


@attrs.frozen(kw_only=True)
class MAS(EWC):
    """Memory-aware synapses: importance is how strongly a weight moves the squared size of the output."""

    def importance(self, part: cb.PartView, batch: cb.Batch) -> Tensor:
        return part.mean_per_sample(batch, _squared_size, torch.abs)


def _squared_size(output: Any) -> Tensor:
    return (output.parameters if isinstance(output, cb.Distribution) else output).square().sum()
