import attrs
import numpy as np

import corlbench as cb
from corlbench_builtin.forecasters import Autoregressive
from corlbench_builtin.strategies.change import Change, find_change, forecast_rewards


@attrs.frozen(kw_only=True)
class Forecast(cb.Strategy):
    """Ours for drift: train on all the data whose dynamics still hold, with the rewards forecast for the next stage.

    Prognosticator's signed weights fall on predictions. On losses, they would pay a network for misfitting rows.
    """

    version = 2

    forecaster: cb.Forecaster = Autoregressive()

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        wanted = self.wanted(pool).astype(np.float64)
        return pool.weigh_by_task(lambda own: own.per_row(wanted[pool.tasks == own.current_task]))

    def priorities(self, pool: cb.Pool) -> cb.Array:
        # By lot: a memory of the best episodes would be lucky, and make equal data look worse.
        return np.where(self.wanted(pool), pool.lottery(), -np.inf)

    def rewards(self, pool: cb.Pool) -> cb.Array | None:
        if not (change := self.change(pool)).rewards_moved:
            return None
        rewards = pool.batch(np.arange(pool.lengths.sum())).reward.numpy()
        own = pool.per_row(pool.tasks == pool.current_task)
        rewards[own] = forecast_rewards(pool.of_task(pool.current_task), change.current, self.forecaster)
        return rewards

    def change(self, pool: cb.Pool) -> Change:
        return pool.once(_change_in_its_task)

    def wanted(self, pool: cb.Pool) -> cb.Array:
        """The episodes to train on and to remember. Those of other tasks were chosen in their own stages."""
        wanted = pool.tasks != pool.current_task
        wanted[~wanted] = self.wanted_of_its_task(pool)
        return wanted

    def wanted_of_its_task(self, pool: cb.Pool) -> cb.Array:
        return self.change(pool).current

    def stage_weights(self, stages: int) -> cb.Array | None:
        if isinstance(self.forecaster, Autoregressive):  # its weights depend on the data
            return None
        return self.forecaster.weights(np.arange(stages), stages).numpy()


def _change_in_its_task(pool: cb.Pool) -> Change:
    return find_change(pool.of_task(pool.current_task))
