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
    last = _matrix(records).iloc[-1]
    return (_when_learned(records) - last[_stage_tasks(records)].to_numpy()).mean()


def learning(records: pd.DataFrame) -> float:
    """The mean over stages of p on the stage's task just after it."""
    return _when_learned(records).mean()


def fading(records: pd.DataFrame) -> float:
    """That mean over the first third of the stages, less that over the last third."""
    learned = _when_learned(records)
    third = max(1, len(learned) // 3)
    return learned.iloc[:third].mean() - learned.iloc[-third:].mean()


def transfer(records: pd.DataFrame) -> float:
    """The mean over stages of (AUC − AUC_scratch) / (1 − AUC_scratch), on each stage's own task."""
    own = records[records["task"] == records["stage_task"]]
    if (column := _measure(own)) == "return":
        raise ValueError("it needs environments that report success, or a `reference` for each task")
    area, reference = (area_by_stage(own, prefix + column) / _UNITS[column] for prefix in ("", "reference_"))
    room = reference < 1  # where `scratch` is perfect at once, nothing can transfer
    return ((area - reference)[room] / (1 - reference[room])).mean() if room.any() else math.nan


def _stage_tasks(records: pd.DataFrame) -> pd.Series[str]:
    return records[records["stage"] > 0].groupby("stage")["stage_task"].first()


def _when_learned(records: pd.DataFrame) -> pd.Series[float]:
    matrix = _matrix(records)
    tasks = _stage_tasks(records)
    return pd.Series([matrix[task][stage] for stage, task in zip(tasks.index, tasks, strict=True)])


def _measure(records: pd.DataFrame) -> str:
    return next(column for column in _UNITS if column in records and records[column].notna().all())


def _matrix(records: pd.DataFrame) -> pd.DataFrame:
    column = _measure(records)
    return records[records["stage_end"]].pivot_table(column, "stage", "task") / _UNITS[column]
