"""Metrics of the returns at the ends of stages, as DICORL's authors compute them."""

import pandas as pd

import corlbench as cb


def last(records: pd.DataFrame) -> float:
    """The final return, R_N."""
    return cb.stage_returns(records)[-1]


def mean(records: pd.DataFrame) -> float:
    """The mean of R_1 … R_N."""
    return cb.stage_returns(records)[1:].mean()


def last_score(records: pd.DataFrame) -> float:
    """The final return as a normalised score."""
    return cb.stage_returns(records, "score")[-1]


def mean_score(records: pd.DataFrame) -> float:
    """The mean of R_1 … R_N as a normalised score."""
    return cb.stage_returns(records, "score")[1:].mean()


def peak_minus_mean(records: pd.DataFrame) -> float:
    """The peak of R_1 … R_N minus their mean. It also counts improvement as forgetting."""
    returns = cb.stage_returns(records)[1:]
    return returns.max() - returns.mean()


def peak_minus_last(records: pd.DataFrame) -> float:
    """The peak of R_1 … R_N minus R_N."""
    returns = cb.stage_returns(records)[1:]
    return returns.max() - returns[-1]
