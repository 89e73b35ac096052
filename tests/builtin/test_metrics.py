import math

import numpy as np
import pandas as pd
import pytest

from corlbench.report.analysis.intervals import mean_interval
from corlbench_builtin.metrics import corlbench_metrics

METRICS = corlbench_metrics()


def records(returns, **columns):
    """Two episodes per stage, either side of the given return, and a stray evaluation within each stage."""
    frame = pd.DataFrame({"stage": range(len(returns)), "step": 100, "stage_end": True, "return": returns, **columns})
    within = frame[1:].assign(step=25, stage_end=False, **{"return": 1000.0})
    episodes = [frame.assign(**{"return": frame["return"] + offset}) for offset in (-1, 1)]
    return pd.concat([within, *episodes], ignore_index=True)


@pytest.mark.parametrize(
    ("name", "expected"), [("lst", 20), ("per", 30), ("bwt", 30), ("drop", 40), ("auc", 0.25 * 1000 + 0.75 * 30)]
)
def test_metrics_of_returns_leave_out_the_untrained_policy(name, expected):
    assert METRICS[name].compute(records([500.0, 10, 60, 20])) == expected


def test_the_three_abilities():
    rows = records([0.0, 5, 7, 50, 60, 30, 10], data_return=[np.nan, -3, 0, 100, 102, 0, 0])
    found = {name: METRICS[name].compute(rows) for name in ("plasticity", "gain", "stability")}
    assert found == {"plasticity": 43, "gain": (2 + 10) / 2, "stability": (-30 - 50) / 2}
    assert math.isnan(METRICS["stability"].compute(records([0.0, 1, 2], data_return=[np.nan, 5, 5])))


def test_forward_transfer():
    rows = records([0.0, 0, 0], score=[0, 60, 30], reference_score=[0, 20, 50])
    assert METRICS["fwt"].compute(rows) == pytest.approx((0.4 / 0.8 - 0.2 / 0.5) / 2)


def test_an_interval_is_students():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-4)
    assert np.isnan(mean_interval([7.0])).tolist() == [False, True, True]


DISTRIBUTIONS = {
    "normal": (lambda random, size: random.normal(3000, 500, size), 3000),
    "uniform": (lambda random, size: random.uniform(0, 1, size), 0.5),
    "heavy tails": (lambda random, size: random.standard_t(3, size), 0),
    "skewed": (lambda random, size: random.gamma(4, 1, size), 4),
}


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_intervals_cover_the_true_mean(name, seeds):
    draw, truth = DISTRIBUTIONS[name]
    intervals = map(mean_interval, draw(np.random.default_rng(seeds), (4000, seeds)))
    assert 0.90 <= np.mean([low <= truth <= high for _, low, high in intervals]) <= 0.975
