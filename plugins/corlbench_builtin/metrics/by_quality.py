"""DICORL's three abilities, told apart by how each stage's data compares with the best before it."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

import corlbench as cb

TOLERANCE = 0.05
"""Datasets are of equal quality if their mean returns differ by less than this share of the stream's scale."""


def plasticity(records: pd.DataFrame) -> float:
    """The mean rise in return over stages whose data is better than any before. Near 0 is active rejection."""
    return _mean_change(records, "better")


def stability(records: pd.DataFrame) -> float:
    """The mean return on worse data minus that after the latest best data. Far below 0 is active forgetting."""
    return _mean_change(records, "worse")


def gain(records: pd.DataFrame) -> float:
    """The mean rise in return from more data that is as good as the best before it."""
    return _mean_change(records, "equal")


def _mean_change(records: pd.DataFrame, kind: str) -> float:
    returns, quality = cb.stage_returns(records)[1:], cb.stage_returns(records, "data_return")[1:]
    margin = TOLERANCE * max(np.ptp(quality), np.abs(quality).max())
    changes = defaultdict(list)
    best = 0
    for stage in range(1, len(returns)):
        lead = quality[stage] - quality[:stage].max()
        if lead < -margin:
            changes["worse"].append(returns[stage] - returns[best])
        else:
            changes["better" if lead > margin else "equal"].append(returns[stage] - returns[stage - 1])
            best = stage
    return float(np.mean(changes[kind])) if changes[kind] else math.nan
