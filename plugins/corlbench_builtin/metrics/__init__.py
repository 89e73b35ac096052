"""Metrics. R_n is the return after stage n of N, and R_0 the untrained policy's."""

import functools

import corlbench as cb
from corlbench_builtin.metrics import by_quality, curves, returns


@cb.hookimpl
def corlbench_metrics() -> dict[str, cb.Metric]:
    performance = functools.partial(cb.Metric, higher_is_better=True)
    forgetting = functools.partial(cb.Metric, higher_is_better=False, ranks=False)
    change = functools.partial(cb.Metric, higher_is_better=True, ranks=False)
    return {
        "lst": performance(returns.last),
        "per": performance(returns.mean),
        "nlst": performance(returns.last_score, normalised=True),
        "nper": performance(returns.mean_score, normalised=True),
        "bwt": forgetting(returns.peak_minus_mean),
        "drop": forgetting(returns.peak_minus_last),
        "auc": performance(curves.area),
        "fwt": change(curves.forward_transfer, normalised=True, reference="scratch"),
        "plasticity": change(by_quality.plasticity),
        "stability": change(by_quality.stability),
        "gain": change(by_quality.gain),
    }
