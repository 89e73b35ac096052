import attrs
import torch
from torch import Tensor

import corlbench as cb


@attrs.frozen(kw_only=True, slots=False)  # so that `ratchet` can have it as a second base
class Average(cb.Strategy):
    """End each stage on a mean of its actors' weights, since the last is a noisy draw."""

    search_space = {"averaging": [0.0, 0.1, 0.5]}

    averaging: float = attrs.field(default=0.5, validator=cb.between(0, 1))
    """Of actors 50 updates apart, 0 takes the last alone, 1 weighs all alike, and 0.5 weighs each by its time."""

    @property
    def roles(self) -> tuple[cb.Role, ...]:
        return ("actor",)

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"mean": part.weights.clone(), "steps": part.weights.new_zeros(())}

    def revise(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        if not stage.progress:
            return {}
        # The mean's span grows with the stage, so that one setting suits any budget.
        rate = 1 / (1 + self.averaging * state["steps"])
        return {"mean": torch.lerp(state["mean"], part.weights, rate), "steps": state["steps"] + 1}

    def settle(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> Tensor:
        return torch.where(state["steps"] > 0, state["mean"], part.weights)

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        return {"steps": torch.zeros_like(state["steps"])}
