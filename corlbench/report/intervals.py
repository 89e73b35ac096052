"""Confidence intervals over seeds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean and its 95% Student t interval. One value has no interval.

    A percentile bootstrap is far too narrow at three to ten seeds.
    """
    count = len(values)
    mean = float(np.mean(values)) if count else math.nan
    if count < 2:
        return mean, math.nan, math.nan
    margin = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count))
    return mean, mean - margin, mean + margin
