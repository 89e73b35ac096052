import attrs
import numpy as np
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.average import Average
from corlbench_builtin.strategies.change import Change
from corlbench_builtin.strategies.forecast import Forecast
from corlbench_builtin.strategies.groups import best_group, exploration, luck

_UNEXPLAINED, _IN_DEPARTURES = (0.55, 0.7), (0.08, 0.16)
"""For each measure of `exploration`: up to where cloning has its full weight, and from where it has none."""
_LUCK = (0.5, 0.8)
"""From which share of luck in the rewards they are scaled up, and from which in full."""
_CATCHING_UP = 0.7
"""The share of a stage with new rewards whose actors are left out of the mean."""


@attrs.frozen(kw_only=True)
class Ratchet(Forecast, Average):
    """Ours: learn from the best behaviour so far, keep the policy through worse data, and follow a changing world."""

    version = 2
    search_space = {}

    groups: bool = True
    """Whether to narrow the data to its best behaviour."""
    cloning: float = attrs.field(default=300.0, validator=cb.between(0))
    """The weight of cloning in the actor's loss, where the data shows too few alternatives to trust advantages."""
    boldness: float = attrs.field(default=3.0, validator=cb.positive)
    """The factor on rewards that are mostly luck. Luck widens their scale, which would otherwise mute advantages."""
    drift: bool = True
    """Whether to do as `forecast` does."""

    def change(self, pool: cb.Pool) -> Change:
        unchanged = Change(np.ones(np.sum(pool.tasks == pool.current_task), bool), False)
        return super().change(pool) if self.drift else unchanged

    def wanted_of_its_task(self, pool: cb.Pool) -> cb.Array:
        return pool.once(self._best_episodes)

    def rewards(self, pool: cb.Pool) -> cb.Array | None:
        if self.change(pool).rewards_moved or self.boldness == 1 or not pool.has_q:
            return super().rewards(pool)
        share = luck(pool.of_task(pool.current_task), self.wanted_of_its_task(pool))
        if share <= _LUCK[0]:
            return None
        factors = np.where(pool.tasks == pool.current_task, np.interp(share, _LUCK, (1, self.boldness)), 1)
        return pool.per_row(factors.astype(np.float32)) * pool.batch(np.arange(pool.lengths.sum())).reward.numpy()

    def init(self, part: cb.PartView) -> cb.StrategyState:
        return super().init(part) | {"held": part.weights.clone(), "cloning": part.weights.new_zeros(())}

    def begin_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        # Online, a learner would only clone itself.
        weight = self._cloning_weight(stage.pool) if part.follows_q and not stage.online else 0.0
        changes = {"cloning": state["cloning"].new_full((), weight)}
        return changes | ({"held": part.weights} if part.tasks else {})  # another strategy may have brought its own

    def penalty(self, part: cb.PartView, state: cb.StrategyState) -> Tensor:
        if not part.follows_q:
            return 0 * part.weights[0]
        output, action = part(part.step.batch), part.step.batch.action
        errors = (output - action).square().sum(-1) if isinstance(output, Tensor) else -output.log_prob(action)
        return state["cloning"] * errors.mean()

    def gradient(self, part: cb.PartView, state: cb.StrategyState, gradient: Tensor) -> Tensor:
        # Adam remembers the gradients' size, and would all but stop in a stage that follows one of heavy cloning.
        return gradient / (1 + state["cloning"])

    def revise(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        is_catching_up = stage.progress < _CATCHING_UP and not stage.online and self.change(stage.pool).rewards_moved
        return {} if is_catching_up else super().revise(part, state, stage)

    def settle(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> Tensor:
        has_news = (self.wanted(stage.pool) & ~stage.pool.remembered).any()
        return super().settle(part, state, stage) if has_news or stage.rescaled else state["held"]

    def end_stage(self, part: cb.PartView, state: cb.StrategyState, stage: cb.StageView) -> cb.StrategyState:
        return super().end_stage(part, state, stage) | {"held": part.weights}

    def _best_episodes(self, pool: cb.Pool) -> cb.Array:
        change = self.change(pool)
        if change.rewards_moved or not self.groups:  # once rewards move, logged returns say nothing of the future
            return change.current
        return best_group(pool.of_task(pool.current_task), change.current)

    def _cloning_weight(self, pool: cb.Pool) -> float:
        if not self.cloning or self.change(pool).rewards_moved:
            return 0.0
        unexplained, in_departures = exploration(pool.of_task(pool.current_task), self.wanted_of_its_task(pool))
        share = min(np.interp(unexplained, _UNEXPLAINED, (1, 0)), np.interp(in_departures, _IN_DEPARTURES, (1, 0)))
        return self.cloning * float(share) ** 4  # the full weight swamps the advantages, so it must fall fast
