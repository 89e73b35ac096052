"""Regularisers that credit each weight with the fall in the loss along its path."""

import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.anchored import Anchored


@attrs.frozen(kw_only=True)
class SI(Anchored):
    """Synaptic intelligence: importance is the loss a weight removed, per squared distance it moved."""

    damping: float = attrs.field(default=0.1, validator=cb.positive)

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return super().init(part) | {name: torch.zeros_like(part.weights) for name in ("path", "moved")}

    def after_step(
        self, part: cb.PartView, state: cb.StrategyState, gradient: Tensor, change: Tensor
    ) -> cb.StrategyState:
        # Movement is summed here, not measured from the anchor, so that a restart does not count as learning.
        return {"path": state["path"] - gradient * change, "moved": state["moved"] + change}

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        gained = state["path"].clamp(min=0) / (state["moved"].square() + self.damping)
        return self.init(part) | {"importance": state["importance"] + gained}


@attrs.frozen(kw_only=True)
class RWalk(Anchored):
    """Riemannian walk: a running Fisher estimate, plus the loss removed per unit of Fisher distance."""

    fisher_rate: float = attrs.field(default=0.9, validator=cb.between(0, 1))
    interval: int = attrs.field(default=10, validator=cb.positive)
    damping: float = attrs.field(default=1e-8, validator=cb.positive)

    def init(self, part: cb.PartView) -> cb.StrategyState:
        vectors = ("fisher", "path", "moved", "score", "earlier_score")
        zeros = {name: torch.zeros_like(part.weights) for name in vectors}
        return super().init(part) | zeros | {"steps": part.weights.new_zeros(())}

    def after_step(
        self, part: cb.PartView, state: cb.StrategyState, gradient: Tensor, change: Tensor
    ) -> cb.StrategyState:
        fisher = self.fisher_rate * gradient.square() + (1 - self.fisher_rate) * state["fisher"]
        running = {"path": state["path"] - gradient * change, "moved": state["moved"] + change}
        running["steps"] = state["steps"] + 1
        due = running["steps"] >= self.interval
        gained = running["path"] / (0.5 * fisher * running["moved"].square() + self.damping)
        restarted = {name: torch.where(due, 0, value) for name, value in running.items()}
        return restarted | {"fisher": fisher, "score": state["score"] + torch.where(due, gained, 0)}

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        score = state["score"] if stage.index == 1 else (state["score"] + state["earlier_score"]) / 2
        importance = _over_largest(state["fisher"]) + _over_largest(score.clamp(min=0))
        return self.init(part) | {"importance": importance, "fisher": state["fisher"], "earlier_score": score}


def _over_largest(values: Tensor) -> Tensor:
    return values / values.max().clamp(min=torch.finfo(values.dtype).tiny)
