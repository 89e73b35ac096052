"""Simple baselines that remember and train on the episodes with the highest returns."""

import attrs
import numpy as np

import corlbench as cb


@attrs.frozen(kw_only=True)
class ReturnWeighted(cb.Strategy):
    """Remember the highest returns, and draw each row with a weight that grows exponentially with its episode's."""

    search_space = {"temperature": cb.log_range(0.02, 0.5)}

    temperature: float = attrs.field(default=0.1, validator=cb.positive)
    """As a share of the range of returns."""

    def priorities(self, pool: cb.Pool) -> cb.Array:
        return pool.returns

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return pool.weigh_by_task(self._within_task)

    def _within_task(self, pool: cb.Pool) -> cb.Array:
        shortfall = (pool.returns.max() - pool.returns) / (np.ptp(pool.returns) or 1)
        return pool.per_row(np.exp(-shortfall / self.temperature))


@attrs.frozen(kw_only=True)
class TopEpisodes(cb.Strategy):
    """Remember the highest returns, and train on the best episodes alone. With bc, this clones them."""

    search_space = {"share": cb.log_range(0.05, 0.8)}

    share: float = attrs.field(default=0.1, validator=cb.between(0, 1, exclusive=True))
    """Of the rows in the memory and the stage. Whole episodes are taken, with any that tie."""

    def priorities(self, pool: cb.Pool) -> cb.Array:
        return pool.returns

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return pool.weigh_by_task(self._within_task)

    def _within_task(self, pool: cb.Pool) -> cb.Array:
        returns = pool.per_row(pool.returns)
        return (returns >= np.quantile(returns, 1 - self.share, method="higher")).astype(np.float64)
