"""Continual World's metrics. p[i, j] is how well task j is done after stage i, of N."""

import math

import pandas as pd

from corlbench_builtin.metrics.curves import area_by_stage

_UNITS = {"success": 1, "score": 100, "return": 1}


def performance(records: pd.DataFrame) -> float:
    """The mean over tasks of p[N, j]: the success rate, or else the score from 0 to 1, or else the return."""
    return _matrix(records).iloc[-1].mean()


def forgetting(records: pd.DataFrame) -> float:
    """The mean over stages of p on the stage's task just after it, less p on that task at the end."""
    matrix, trained = _matrix(records), records[records["stage"] > 0].groupby("stage")["stage_task"].first()
    return pd.Series([matrix[task][stage] - matrix[task].iloc[-1] for stage, task in trained.items()]).mean()


def transfer(records: pd.DataFrame) -> float:
    """The mean over stages of (AUC − AUC_scratch) / (1 − AUC_scratch), on each stage's own task."""
    own = records[records["task"] == records["stage_task"]]
    if (column := _measure(own)) == "return":
        raise ValueError("it needs environments that report success, or a `reference` for each task")
    area, reference = (area_by_stage(own, prefix + column) / _UNITS[column] for prefix in ("", "reference_"))
    room = reference < 1  # where `scratch` is perfect at once, nothing can transfer
    return ((area - reference)[room] / (1 - reference[room])).mean() if room.any() else math.nan


def _measure(records: pd.DataFrame) -> str:
    return next(column for column in _UNITS if column in records and records[column].notna().all())


def _matrix(records: pd.DataFrame) -> pd.DataFrame:
    column = _measure(records)
    return records[records["stage_end"]].pivot_table(column, "stage", "task") / _UNITS[column]
