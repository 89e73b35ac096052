"""Continual World's metrics."""

import math

import pandas as pd

from corlbench_builtin.metrics.curves import area_by_stage

_UNITS = {"success": 1, "score": 100, "return": 1}


def performance(records: pd.DataFrame) -> float:
    """The mean over tasks at the end: of the success rate, or else the score from 0 to 1, or else the return."""
    return _matrix(records).iloc[-1].mean()


def forgetting(records: pd.DataFrame) -> float:
    """How much worse a stage's task is done at the end than just after that stage, on average."""
    last = _matrix(records).iloc[-1]
    return (_when_learned(records) - last[_stage_tasks(records)].to_numpy()).mean()


def learning(records: pd.DataFrame) -> float:
    """How well a stage's task is done just after that stage, on average."""
    return _when_learned(records).mean()


def fading(records: pd.DataFrame) -> float:
    """How much worse new tasks are learned in the last third of the stages than in the first."""
    learned = _when_learned(records)
    third = max(1, len(learned) // 3)
    return learned.iloc[:third].mean() - learned.iloc[-third:].mean()


def transfer(records: pd.DataFrame) -> float:
    """How much of the area above a fresh learner's curve on each stage's own task it gains, on average."""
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
