"""Metrics. R_n is the return after stage n of N, and R_0 the untrained policy's."""

import functools

import corlbench as cb
from corlbench_builtin.metrics import by_quality, curves, drift, estimates, returns


@cb.hookimpl
def corlbench_metrics() -> dict[str, cb.Metric]:
    performance = functools.partial(cb.Metric, higher_is_better=True)
    loss = functools.partial(cb.Metric, higher_is_better=False, ranks=False)
    change = functools.partial(cb.Metric, higher_is_better=True, ranks=False)
    return {
        "lst": performance(returns.last),
        "per": performance(returns.mean),
        "nlst": performance(returns.last_score, normalised=True),
        "nper": performance(returns.mean_score, normalised=True),
        "bwt": loss(returns.peak_minus_mean),
        "drop": loss(returns.peak_minus_last),
        "auc": performance(curves.area),
        "fwt": change(curves.forward_transfer, normalised=True, reference="scratch"),
        "plasticity": change(by_quality.plasticity, needs=("data_return",)),
        "stability": change(by_quality.stability, needs=("data_return",)),
        "gain": change(by_quality.gain, needs=("data_return",)),
        "fqe": performance(estimates.fitted_q, needs=("fqe",)),
        "wis": performance(estimates.importance_sampling, needs=("wis",)),
        "ess": change(estimates.effective_sample_size, needs=("ess",)),
        "regret": cb.Metric(drift.regret, higher_is_better=False, needs=("oracle",)),
        "nregret": cb.Metric(drift.normalised_regret, higher_is_better=False, needs=("oracle",)),
        "forecast-error": loss(drift.forecast_error),
        "unsafe": loss(drift.unsafe_rate, needs=("safety_margin",)),
        "matrix-per": performance(drift.matrix_mean, needs=("return_on_1",)),
        "matrix-bwt": loss(drift.matrix_forgetting, needs=("return_on_1",)),
    }
