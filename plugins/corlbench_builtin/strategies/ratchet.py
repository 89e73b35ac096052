import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.verdict import Verdict, judge


@attrs.frozen(kw_only=True)
class Ratchet(cb.Strategy):
    """Ours: take up better data alone, keep the policy through worse data, and pool what cannot be ranked."""

    averaging: float = attrs.field(default=0.5, validator=cb.between(0, 1))
    """A stage ends on a mean of its actors. 0 takes the last alone, 1 weighs all alike, and 0.5 weighs by time."""

    @property
    def roles(self) -> tuple[cb.Role, ...]:
        return ("actor",)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return pool.weigh_by_task(self._within_task)

    def _within_task(self, pool: cb.Pool) -> cb.Array:
        if pool.remembered.all():  # another task's
            return np.ones(pool.lengths.sum())
        weights = {
            Verdict.BETTER: ~pool.remembered,
            Verdict.WORSE: pool.remembered,
            Verdict.DRIFTED: 0.5 ** (pool.current_stage - pool.stages),
            Verdict.UNRANKED: np.ones(len(pool.stages)),
        }
        return pool.per_row(weights[judge(pool)])

    def priorities(self, pool: cb.Pool) -> cb.Array:
        # Drawn by lot: a memory of the best episodes would be lucky, and make equal data look worse.
        offsets = {
            Verdict.BETTER: np.where(pool.remembered, -np.inf, 0),
            Verdict.WORSE: np.where(pool.remembered, 0, -np.inf),
            Verdict.DRIFTED: pool.stages,
            Verdict.UNRANKED: np.zeros(len(pool.stages)),
        }
        return pool.lottery() + np.where(pool.tasks == pool.current_task, offsets[judge(pool)], 0)

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"held": part.weights.clone(), "mean": part.weights.clone(), "steps": part.weights.new_zeros(())}

    def begin_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        return {"held": part.weights} if part.tasks else {}  # another strategy may have brought the task's own

    def after_step(
        self, part: cb.PartView, state: cb.StrategyState, gradient: Tensor, change: Tensor
    ) -> cb.StrategyState:
        # The mean's span grows with the stage, so that one setting suits any budget.
        rate = 1 / (1 + self.averaging * state["steps"])
        return {"mean": state["mean"] + rate * (part.weights + change - state["mean"]), "steps": state["steps"] + 1}

    def settle(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> Tensor:
        return state["held" if judge(stage.pool) is Verdict.WORSE and not stage.rescaled else "mean"]

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        return {"held": part.weights, "steps": torch.zeros_like(state["steps"])}
