import attrs
import numpy as np
from torch import Tensor

import corlbench as cb


@attrs.frozen
class Naive(cb.Strategy):
    """Carry on training on each new dataset alone."""


@attrs.frozen
class Joint(cb.Strategy):
    """Reference: train on all the data so far, ignoring the memory budget."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("all_data",)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return np.ones(pool.lengths.sum())


@attrs.frozen
class Foresight(cb.Strategy):
    """Reference under drift: train on the next stage's own data, from the world that will score the policy."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("future",)


@attrs.frozen
class Separate(cb.Strategy):
    """Reference: a model for each task, which carries on where it stopped when its task returns."""

    @property
    def roles(self) -> tuple[cb.Role, ...]:
        return ("actor", "critic", "value", "aux")

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return {"models": part.weights.repeat(part.tasks, 1)}

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        models = state["models"].clone()
        models[stage.task] = part.weights
        return {"models": models}

    def weights_for(self, part: cb.PartView, state: cb.StrategyState, task: int) -> Tensor:
        return state["models"][task]

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        """Beside a strategy with a memory, a model still sees only its own task."""
        return pool.per_row(pool.tasks == pool.current_task).astype(np.float64)
