"""Confidence intervals over seeds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from corlbench.core.episodes import Array


def mean_interval(values: Sequence[float] | Array) -> tuple[float, float, float]:
    """The mean and its 95% Student t interval. One value has no interval.

    A percentile bootstrap is far too narrow at three to ten seeds.
    """
    count = len(values)
    mean = float(np.mean(values)) if count else math.nan
    if count < 2:
        return mean, math.nan, math.nan
    half = float(margin(np.std(values, ddof=1), count))
    return mean, mean - half, mean + half


def margin(std: Array | np.floating, count: Array | int) -> Array:
    """Half of the interval."""
    return stdtrit(count - 1, 0.975) * std / np.sqrt(count)
