"""Metrics. Tables show the first line of each one's docstring."""

import functools

import corlbench as cb
from corlbench_builtin.metrics import by_quality, curves, drift, estimates, returns, tasks

_HELD_OUT = "held-out episodes: set `holdout` in [stream]"
_TASKS = "stages that each have a `task`"
_PROBABILITIES = "held-out episodes with the probability of each logged action, in a column `prob` or `log_prob`"


@cb.hookimpl
def corlbench_metrics() -> dict[str, cb.Metric]:
    performance = functools.partial(cb.Metric, higher_is_better=True)
    loss = functools.partial(cb.Metric, higher_is_better=False, ranks=False)
    change = functools.partial(cb.Metric, higher_is_better=True, ranks=False)
    return {
        "lst": performance(returns.last, title="Final return"),
        "per": performance(returns.mean, title="Mean return"),
        "nlst": performance(returns.last_score, title="Final score", normalised=True),
        "nper": performance(returns.mean_score, title="Mean score", normalised=True),
        "bwt": loss(returns.peak_minus_mean),
        "drop": loss(returns.peak_minus_last),
        "auc": performance(curves.area, title="Area under the curve"),
        "fwt": change(curves.forward_transfer, normalised=True, reference="scratch"),
        "plasticity": change(by_quality.plasticity, needs=("data_return",)),
        "stability": change(by_quality.stability, needs=("data_return",)),
        "gain": change(by_quality.gain, needs=("data_return",)),
        "estimate": performance(estimates.estimate, needs=("estimate",), hint=_HELD_OUT),
        "fqe": performance(estimates.fitted_q, title="Estimate", needs=("estimate",), hint=_HELD_OUT),
        "gain_over_log": performance(estimates.gain_over_log, needs=("gain_over_log",), hint=_HELD_OUT, ranks=False),
        "coverage": change(estimates.coverage, needs=("coverage",), hint=_HELD_OUT),
        "wis": performance(estimates.importance_sampling, title="WIS estimate", needs=("wis",), hint=_PROBABILITIES),
        "ess": change(estimates.effective_sample_size, needs=("ess",), hint=_PROBABILITIES),
        "performance": performance(tasks.performance, needs=("task",), hint=_TASKS),
        "forgetting": loss(tasks.forgetting, needs=("task",), hint=_TASKS),
        "learning": performance(tasks.learning, needs=("task",), hint=_TASKS),
        "fading": loss(tasks.fading, needs=("task",), hint=_TASKS),
        "transfer": change(tasks.transfer, needs=("task",), hint=_TASKS, reference="scratch"),
        "regret": cb.Metric(drift.regret, higher_is_better=False, needs=("oracle",)),
        "nregret": cb.Metric(
            drift.normalised_regret, title="Normalised regret", higher_is_better=False, needs=("oracle",)
        ),
        "forecast-error": loss(drift.forecast_error),
        "unsafe": loss(drift.unsafe_rate, needs=("safety_margin",)),
        "matrix-per": performance(drift.matrix_mean, title="Mean final return", needs=("return_on_1",)),
        "matrix-bwt": loss(drift.matrix_forgetting, needs=("return_on_1",)),
    }
