import math

import attrs
import torch
from torch import Tensor

import corlbench as cb

_FREE, _NOT_YET = 0, torch.iinfo(torch.int16).max


@attrs.frozen(kw_only=True)
class PackNet(cb.Strategy):
    """Each stage trains the weights that are still free, keeps its share of the largest, and frees the rest."""

    roles: tuple[cb.Role, ...] = attrs.field(default=("actor",), validator=attrs.validators.min_len(1))
    retraining: float = attrs.field(default=0.25, validator=cb.between(0, 1, exclusive=True))
    """The share of a stage's updates that come after the pruning."""

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {
            "packed": torch.zeros_like(part.weights),
            "owner": torch.full_like(part.weights, _FREE, dtype=torch.int16),  # a stage's number
            "training": part.weights.new_zeros((), dtype=torch.int16),  # the owner whose weights may move
            "latest": part.weights.new_full((part.tasks,), _NOT_YET, dtype=torch.int16),  # each task's stage
        }

    def step(self, part: cb.PartView, state: cb.StrategyState, change: Tensor) -> Tensor:
        return torch.where(state["owner"] == state["training"], change, 0)

    def revise(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        if stage.progress == 0 and stage.index > 1:
            return {"weights": state["packed"], "training": torch.full_like(state["training"], _FREE)}
        if stage.progress < 1 - self.retraining or state["training"] == stage.index:
            return {}
        owner = state["owner"].clone()
        for (name, weights), owners in zip(part.named(part.weights).items(), part.named(owner).values(), strict=True):
            # The first stage takes all biases and norms.
            is_matrix = "bias" not in name and weights.ndim > 1 and weights.shape[-1] > 1
            share = 1 / max(1, stage.stages - stage.index + 1) if is_matrix else 1
            sizes = torch.where(owners == _FREE, weights.abs(), -1).flatten()
            owners.view(-1)[sizes.topk(math.ceil(share * int((owners == _FREE).sum()))).indices] = stage.index
        training = torch.full_like(state["training"], stage.index)
        return {"weights": part.weights * (owner != _FREE), "owner": owner, "training": training}

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        latest = state["latest"].clone()
        latest[stage.task] = stage.index
        return {"packed": part.weights, "latest": latest}

    def weights_for(self, part: cb.PartView, state: cb.StrategyState, task: int) -> Tensor:
        return torch.where(state["owner"] <= state["latest"][task], state["packed"], 0)
