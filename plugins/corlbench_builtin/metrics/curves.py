"""Metrics of the whole learning curve, evaluations within stages included."""

import pandas as pd

import corlbench as cb


def area(records: pd.DataFrame) -> float:
    """The area under the learning curve, as a mean return."""
    return area_by_stage(records, "return").mean()


def forward_transfer(records: pd.DataFrame) -> float:
    """How much of the area between a fresh learner's curve and a score of 100 it gains in a stage, on average."""
    own, reference = (area_by_stage(records, column) / 100 for column in ("score", "reference_score"))
    return ((own - reference) / (1 - reference)).mean()


def area_by_stage(records: pd.DataFrame, column: str) -> cb.Array:
    """Each evaluation stands for the updates since the one before it."""
    curve = records[records["stage"] > 0].groupby(["stage", "step"], as_index=False)[[column]].mean()
    span = curve.groupby("stage")["step"].diff().fillna(curve["step"]).clip(lower=1)
    return ((curve[column] * span).groupby(curve["stage"]).sum() / span.groupby(curve["stage"]).sum()).to_numpy()
