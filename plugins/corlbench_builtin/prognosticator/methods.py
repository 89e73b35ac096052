"""Prognosticator (Chandak et al., 2020) and its baselines."""

import math
from collections.abc import Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.forecasters import Constant, Fourier
from corlbench_builtin.prognosticator.estimators import (
    confidence,
    discounted,
    per_decision,
    per_decision_slopes,
    weighted_slopes,
)
from corlbench_builtin.prognosticator.learner import PolicyGradient, StackedLearner
from corlbench_builtin.prognosticator.likelihood import Likelihood, Slopes

Times = tuple[Tensor, Tensor]


@attrs.frozen(kw_only=True)
class Forecasting(PolicyGradient):
    """Maximises Σ ζ_i·Ĵ_i: the forecast from each past episode's estimate of the current policy's return."""

    clip: float = attrs.field(default=15.0, validator=cb.between(1))
    forecaster: cb.Forecaster = attrs.field(default=Constant(), init=False)

    def learner(self, setup: cb.Setup) -> cb.Learner:
        return ForecastingLearner(self, setup)

    def forecast(self, times: Times, rewards: Tensor, log_ratios: Tensor) -> Tensor:
        return per_decision(log_ratios, rewards, self.clip) @ self.forecaster.at(*times)(torch.ones_like(times[0]))

    def slopes(self, times: Times, rewards: Tensor) -> Slopes:
        weighted = (rewards * self.forecaster.at(*times)(torch.ones_like(times[0]))).float()
        return lambda log_ratios: per_decision_slopes(log_ratios, weighted, self.clip)

    def ready(self, played: int) -> bool:
        return played > self.forecaster.unknowns

    def stage_weights(self, stages: int) -> cb.Array:
        numbers = np.arange(stages)[-self.episodes_used(stages) :]
        return np.pad(self.forecaster.weights(numbers, stages, self.update_every).numpy(), (numbers[0], 0))


@attrs.frozen(kw_only=True)
class ProOLS(Forecasting):
    """Prognosticator with least squares on per-decision importance sampling."""

    forecaster: cb.Forecaster = Fourier(terms=7)


@attrs.frozen(kw_only=True)
class ProWLS(Forecasting):
    """Prognosticator with least squares on the returns, weighted by the importance ratios."""

    forecaster: cb.Forecaster = Fourier(terms=3)

    def forecast(self, times: Times, rewards: Tensor, log_ratios: Tensor) -> Tensor:
        return (self.forecaster.at(*times)(confidence(log_ratios, self.clip)[0]) * rewards.sum(1)).sum(1)

    def slopes(self, times: Times, rewards: Tensor) -> Slopes:
        of_confidence = self.forecaster.slopes(*times, rewards.sum(1))
        return lambda log_ratios: weighted_slopes(log_ratios, self.clip, of_confidence)


@attrs.frozen(kw_only=True)
class FTRLPG(Forecasting):
    """Follow the regularised leader: maximise the mean return over all past episodes."""

    def ready(self, played: int) -> bool:
        return True


@attrs.frozen(kw_only=True)
class ONPG(FTRLPG):
    """Online policy gradient: learn from the latest episodes alone."""

    steps: int = attrs.field(default=5, validator=cb.positive)

    def episodes_used(self, played: int) -> int:
        return min(played, self.update_every)


class ForecastingLearner(StackedLearner):
    def __init__(self, method: Forecasting, setup: cb.Setup) -> None:
        super().__init__(method, setup)
        self._method = method
        self.state["forecast"] = torch.full((len(setup.seeds),), math.nan, dtype=torch.float64)

    def update(self) -> None:
        method, count = self._method, self.history.count
        if not method.ready(count):
            return
        numbers = np.arange(count - method.episodes_used(count), count)
        played, times = self.history.rollouts(numbers), cb.scaled_times(numbers, count, method.update_every)
        likelihood = Likelihood(self.policy, played)
        self.ascend(likelihood, method.slopes(times, discounted(played, method.discount)))
        self.state["forecast"] = method.forecast(times, discounted(played, 1), likelihood.log_ratios(self.deployed))

    def measurements(self, probe: cb.Stage | None) -> Mapping[str, cb.Array]:
        # In float32, which halves the largest column of a published run.
        return {**super().measurements(probe), "forecast": self.state["forecast"].float().numpy()}
