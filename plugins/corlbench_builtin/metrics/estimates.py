"""What a log says of the final policy."""

import pandas as pd

import corlbench as cb


def estimate(records: pd.DataFrame) -> float:
    """The final return as estimated from the log, even where an environment gives the true one."""
    return cb.stage_returns(records, "estimate")[-1]


def fitted_q(records: pd.DataFrame) -> float:
    """The fitted Q estimate in results of release 0.1.0, and in others the same as `estimate`."""
    return cb.stage_returns(records, "fqe" if "fqe" in records else "estimate")[-1]


def gain_over_log(records: pd.DataFrame) -> float:
    """The final estimate minus the mean return of the policy that wrote the log."""
    return cb.stage_returns(records, "gain_over_log")[-1]


def coverage(records: pd.DataFrame) -> float:
    """The share of what the final policy does that the log can speak for."""
    return cb.stage_returns(records, "coverage")[-1]


def importance_sampling(records: pd.DataFrame) -> float:
    """An estimate of the final return, by weighted importance sampling."""
    return cb.stage_returns(records, "wis")[-1]


def effective_sample_size(records: pd.DataFrame) -> float:
    """How many held-out episodes `wis` in effect rests on."""
    return cb.stage_returns(records, "ess")[-1]
