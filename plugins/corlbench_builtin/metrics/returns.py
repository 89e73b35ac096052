"""Metrics of the returns at the ends of stages, as DICORL's authors compute them."""

import pandas as pd

import corlbench as cb


def last(records: pd.DataFrame) -> float:
    """The return after the last stage."""
    return cb.stage_returns(records)[-1]


def mean(records: pd.DataFrame) -> float:
    """The mean over stages of the return after each."""
    return cb.stage_returns(records)[1:].mean()


def last_score(records: pd.DataFrame) -> float:
    """The score after the last stage, from 0 for random play to 100 for the reference policy."""
    return cb.stage_returns(records, "score")[-1]


def mean_score(records: pd.DataFrame) -> float:
    """The mean over stages of the score after each, from 0 for random play to 100 for the reference policy."""
    return cb.stage_returns(records, "score")[1:].mean()


def peak_minus_mean(records: pd.DataFrame) -> float:
    """The best stage's return minus the mean over stages. It also counts improvement as forgetting."""
    returns = cb.stage_returns(records)[1:]
    return returns.max() - returns.mean()


def peak_minus_last(records: pd.DataFrame) -> float:
    """The best stage's return minus the last one's."""
    returns = cb.stage_returns(records)[1:]
    return returns.max() - returns[-1]
