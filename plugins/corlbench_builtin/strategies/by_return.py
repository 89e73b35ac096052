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


@attrs.frozen(kw_only=True)
class UpperGroup(cb.Strategy):
    """If the returns fall clearly into two groups, train on and remember the upper one alone."""

    search_space = {"explained": {"low": 0.6, "high": 0.95}}

    explained: float = attrs.field(default=0.85, validator=cb.between(0, 1))
    """The share of the returns' variance that the split must explain. Of a bell curve's, it explains 0.64."""

    def priorities(self, pool: cb.Pool) -> cb.Array:
        priorities = pool.lottery()
        for task in np.unique(pool.tasks).tolist():
            priorities[np.flatnonzero(pool.tasks == task)[~self._chosen(pool.of_task(task))]] = -np.inf
        return priorities

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return pool.weigh_by_task(lambda own: own.per_row(self._chosen(own)).astype(np.float64))

    def _chosen(self, pool: cb.Pool) -> cb.Array:
        upper, explained = best_split(pool.returns, np.ones(len(pool.returns)))
        return upper | (explained <= self.explained)


def best_split(returns: cb.Array, weights: cb.Array) -> tuple[cb.Array, float]:
    """Otsu's: which returns lie above the cut that explains most of their variance, and the share that it explains."""
    values, which = np.unique(returns, return_inverse=True)
    if len(values) < 2:
        return np.ones(len(returns), bool), 0.0
    shares = np.bincount(which, weights) / weights.sum()
    centred = values - shares @ values
    below = np.cumsum(shares)[:-1]
    between = np.cumsum(shares * centred)[:-1] ** 2 / (below * (1 - below))
    return returns > values[between.argmax()], between.max() / (shares @ centred**2)
