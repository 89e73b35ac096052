"""Metrics of drifting streams. The record after stage k is scored on MDP k + 1, which the learner has not seen."""

import math

import numpy as np
import pandas as pd

import corlbench as cb


def regret(records: pd.DataFrame) -> float:
    """The mean gap per episode to the best expected return."""
    return np.nanmean(_played(records, "oracle") - _played(records, "return"))


def normalised_regret(records: pd.DataFrame) -> float:
    """The mean gap per episode to the best expected return, as a share of that return."""
    return regret(records) / abs(np.nanmean(_played(records, "oracle")))


def forecast_error(records: pd.DataFrame) -> float:
    """The mean absolute gap between a learner's forecast and its mean return over the period forecast."""
    if "forecast" not in records:
        return math.nan
    gaps = np.abs(_by_period(records, "forecast") - _by_period(records, "return"))
    return math.nan if np.isnan(gaps).all() else np.nanmean(gaps)


def unsafe_rate(records: pd.DataFrame) -> float:
    """The share of periods between updates in which the deployed policy is worse than the safe one."""
    if "safety_margin" not in records:
        return math.nan
    return (_by_period(records, "safety_margin") < 0).mean()


def matrix_mean(records: pd.DataFrame) -> float:
    """DICORL's Eq. 8 read literally: the final policy's mean return over all the MDPs seen."""
    return _matrix(records)[-1].mean()


def matrix_forgetting(records: pd.DataFrame) -> float:
    """DICORL's Eq. 8 read literally: the mean of R[j, j] − R[N, j] over j < N."""
    matrix = _matrix(records)
    return (np.diag(matrix) - matrix[-1])[:-1].mean() if len(matrix) > 1 else math.nan


def _played(records: pd.DataFrame, column: str) -> cb.Array:
    """The last record lies beyond the stream's end."""
    stages = records["stage"].to_numpy()
    return records[column].to_numpy(np.float64)[stages < stages.max()]


def _by_period(records: pd.DataFrame, column: str) -> cb.Array:
    """Means that leave out missing values. A board has thousands of cells, for which pandas' grouping is slow."""
    periods, values = _played(records, "period"), _played(records, column)
    dated = ~np.isnan(periods)
    which, values = np.unique(periods[dated], return_inverse=True)[1], values[dated]
    with np.errstate(invalid="ignore"):
        return np.bincount(which, np.nan_to_num(values)) / np.bincount(which, ~np.isnan(values))


def _matrix(records: pd.DataFrame) -> cb.Array:
    stages = range(1, records["stage"].max() + 1)
    return np.stack([cb.stage_returns(records, f"return_on_{stage}")[1:] for stage in stages], axis=1)
