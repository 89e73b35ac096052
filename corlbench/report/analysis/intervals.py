"""Confidence intervals over seeds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from corlbench.core.episodes import Array

_MANY = 1e6


def mean_interval(values: Sequence[float] | Array, shared_error: float = 0.0) -> tuple[float, float, float]:
    """The mean and its 95% Student t interval. A percentile bootstrap is far too narrow at three to ten seeds.

    `shared_error` is a standard error that all the values have in common, as estimates from one log do. Without it,
    one value has no interval.
    """
    count = len(values)
    mean = float(np.mean(values)) if count else math.nan
    error, freedom = standard_error(values, shared_error)
    half = float(stdtrit(freedom, 0.975)) * error
    return mean, mean - half, mean + half


def standard_error(values: Sequence[float] | Array, shared_error: float = 0.0) -> tuple[float, float]:
    """Of the mean, with its degrees of freedom by Welch and Satterthwaite's rule."""
    count = len(values)
    if count < 2:
        return shared_error or math.nan, _MANY
    of_seeds = float(np.var(values, ddof=1)) / count
    if not shared_error:
        return math.sqrt(of_seeds), count - 1
    variance = of_seeds + shared_error**2
    return math.sqrt(variance), (count - 1) / max((of_seeds / variance) ** 2, 1 / _MANY)


def margin(std: Array | np.floating, count: Array | int) -> Array:
    """Half of the interval."""
    return stdtrit(count - 1, 0.975) * std / np.sqrt(count)
