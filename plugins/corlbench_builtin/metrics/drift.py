"""Metrics of drifting streams. The record after stage k is scored on MDP k + 1, which the learner has not seen."""

import math

import numpy as np
import pandas as pd

import corlbench as cb


def regret(records: pd.DataFrame) -> float:
    """The mean gap per episode to the best expected return."""
    played = _played(records)
    return (played["oracle"] - played["return"]).mean()


def normalised_regret(records: pd.DataFrame) -> float:
    """The regret as a share of the oracle's mean return."""
    return regret(records) / abs(_played(records)["oracle"].mean())


def forecast_error(records: pd.DataFrame) -> float:
    """The mean absolute gap between a learner's forecast and its mean return over the period forecast."""
    if "forecast" not in records:
        return math.nan
    periods = _played(records).groupby("period")[["forecast", "return"]].mean()
    return (periods["forecast"] - periods["return"]).abs().mean()


def unsafe_rate(records: pd.DataFrame) -> float:
    """The share of periods between updates in which the deployed policy is worse than the safe one."""
    if "safety_margin" not in records:
        return math.nan
    return (_played(records).groupby("period")["safety_margin"].mean() < 0).mean()


def matrix_mean(records: pd.DataFrame) -> float:
    """DICORL's Eq. 8 read literally: the final policy's mean return over all the MDPs seen."""
    return _matrix(records)[-1].mean()


def matrix_forgetting(records: pd.DataFrame) -> float:
    """DICORL's Eq. 8 read literally: the mean of R[j, j] − R[N, j] over j < N."""
    matrix = _matrix(records)
    return (np.diag(matrix) - matrix[-1])[:-1].mean() if len(matrix) > 1 else math.nan


def _played(records: pd.DataFrame) -> pd.DataFrame:
    """The last record lies beyond the stream's end."""
    return records[records["stage"] < records["stage"].max()]


def _matrix(records: pd.DataFrame) -> cb.Array:
    stages = range(1, records["stage"].max() + 1)
    return np.stack([cb.stage_returns(records, f"return_on_{stage}")[1:] for stage in stages], axis=1)
