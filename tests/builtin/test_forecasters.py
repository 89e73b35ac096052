import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import corlbench as cb
from corlbench.engine.batch import RawTransitions, scaled_table
from corlbench.engine.measuring import values
from corlbench_builtin.forecasters import Autoregressive, Constant, Exponential, Fourier, Linear, Polynomial
from corlbench_builtin.strategies.forecast import Forecast
from helpers import AS_IS, SPEC, algorithm, episodes, make_learner, train

ALL = [Constant(), Linear(), Polynomial(terms=6), Fourier(terms=7), Exponential(), Autoregressive()]


def test_the_fourier_weights_have_their_worked_values():
    weights = Fourier(terms=5).weights(np.arange(100), 100)
    assert [weights[0], weights[99], weights.min()] == pytest.approx([0.014119, 0.135408, -0.029994], abs=1e-6)


@given(st.sampled_from(ALL), st.integers(1, 400), st.integers(1, 5))
def test_weights_sum_to_one_even_with_fewer_episodes_than_terms(forecaster, count, ahead):
    assert forecaster.weights(np.arange(count), count, ahead).sum().item() == pytest.approx(
        1, abs=2e-3 if count < 20 else 1e-6
    )


def test_a_polynomial_fit_with_confidences_is_numpys():
    random = np.random.default_rng(0)
    values, confidence = random.normal(size=40), random.uniform(0.1, 1, 40)
    past, future = cb.scaled_times(np.arange(40), 40, 3)
    found = Polynomial(terms=4).at(past, future)(torch.tensor(confidence)).numpy() @ values
    assert found == pytest.approx(np.polyval(np.polyfit(past, values, 3, w=confidence**0.5), future.numpy()).mean())


def test_exponential_weights_halve():
    assert Exponential(decay=0.5).weights(np.arange(3), 3).tolist() == pytest.approx([1 / 7, 2 / 7, 4 / 7])


@pytest.mark.parametrize("forecaster", ALL)
def test_slopes_match_finite_differences(forecaster):
    values, confidence, direction = torch.rand(3, 2, 30, dtype=torch.float64, generator=torch.manual_seed(0)) + 0.1
    times = cb.scaled_times(np.arange(30), 30, 2)
    up, down = ((forecaster.at(*times)(confidence + step * direction) * values).sum(1) for step in (1e-6, -1e-6))
    found = (forecaster.slopes(*times, values)(confidence) * direction).sum(1)
    torch.testing.assert_close(found, (up - down) / 2e-6, atol=1e-6, rtol=1e-5)


def test_signed_weights_run_away_where_the_strategy_stays_bounded():
    class Signed(Forecast):
        def sampling_weights(self, pool):
            return np.ones(pool.lengths.sum())

        def loss_weights(self, pool):
            return pool.per_row(
                Linear().weights(np.arange(pool.current_stage), pool.current_stage).numpy()[pool.stages - 1]
            )

    def largest_q(strategy):
        learner = make_learner(algorithm("iql", learning_rate=0.02), strategy, updates=300, memory=60, mode="stacked")
        train(learner, episodes((20,), seed=1), episodes((20,), seed=2))
        rows = scaled_table([RawTransitions(episodes((20,), seed=seed), SPEC) for seed in (1, 2)], SPEC, AS_IS)
        return values(learner._executor, "critic", 0, rows).abs().max()

    assert largest_q(Forecast()) < 10 < 100 < largest_q(Signed())
