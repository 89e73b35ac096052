import attrs
import numpy as np

import corlbench as cb
from corlbench_builtin.forecasters import Linear


@attrs.frozen(kw_only=True)
class Forecast(cb.Strategy):
    """Our adaptation of Prognosticator to offline learning: draw from each stage by its forecast weight."""

    forecaster: cb.Forecaster = Linear()

    @property
    def needs(self) -> tuple[str, ...]:
        return ("memory",)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        stages, which = np.unique(pool.stages, return_inverse=True)
        shares = nearest_distribution(self.forecaster.weights(stages - 1, pool.current_stage).numpy())
        return pool.per_row((shares / np.bincount(which, pool.lengths))[which])

    def stage_weights(self, stages: int) -> cb.Array:
        return nearest_distribution(self.forecaster.weights(np.arange(stages), stages).numpy())


def nearest_distribution(weights: cb.Array) -> cb.Array:
    """The Euclidean projection onto non-negative weights that sum to 1.

    Under a negative weight, a network could lower a squared loss without end by misfitting those rows.
    """
    descending = np.sort(weights)[::-1]
    thresholds = (np.cumsum(descending) - 1) / np.arange(1, len(weights) + 1)
    return np.maximum(weights - thresholds[descending > thresholds][-1], 0)
