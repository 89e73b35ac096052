"""The final policy's return as estimated on held-out episodes."""

import pandas as pd

import corlbench as cb


def fitted_q(records: pd.DataFrame) -> float:
    """An estimate of the final return, by fitted Q evaluation."""
    return cb.stage_returns(records, "fqe")[-1]


def importance_sampling(records: pd.DataFrame) -> float:
    """An estimate of the final return, by weighted importance sampling."""
    return cb.stage_returns(records, "wis")[-1]


def effective_sample_size(records: pd.DataFrame) -> float:
    """How many held-out episodes `wis` in effect rests on."""
    return cb.stage_returns(records, "ess")[-1]
