"""Strategies that hold a part's outputs, not its weights, close to those of a frozen copy."""

import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.by_role import ByRole
from corlbench_builtin.strategies.replay import Rank, ranking


@attrs.frozen(kw_only=True)
class LwF(ByRole):
    """Learning without forgetting: match the previous stage's outputs on the new data."""

    search_space = {"strength": cb.log_range(1e-2, 1e3)}

    strength: float = attrs.field(default=1.0, validator=cb.between(0))

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"frozen": part.weights.clone(), "active": part.weights.new_zeros(())}

    def penalty(self, part: cb.PartView, state: cb.StrategyState) -> Tensor:
        return self.strength * state["active"] * _divergence(part, part.step.batch, state["frozen"])

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        return {"frozen": part.weights, "active": torch.ones_like(state["active"])}


@attrs.frozen(kw_only=True)
class ReplayCloning(LwF):
    """Replay in its cloning form: match the previous stage's outputs on the remembered data."""

    rank: Rank = "auto"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("memory_batch", "q") if self.rank == "q" else ("memory_batch",)

    def priorities(self, pool: cb.Pool) -> cb.Array:
        return ranking(self.rank, pool)

    def penalty(self, part: cb.PartView, state: cb.StrategyState) -> Tensor:
        memory = part.step.memory
        return self.strength * memory.filled * _divergence(part, memory.batch, state["frozen"])


def _divergence(part: cb.PartView, batch: cb.Batch, frozen: Tensor) -> Tensor:
    """KL(frozen ‖ current) for distributions and the squared error otherwise, summed over outputs, per row."""
    new, old = part(batch), part(batch, frozen)
    distance = new.divergence_from(old) if isinstance(new, cb.Distribution) else (new - old).square()
    return distance.sum() / len(batch.reward)
