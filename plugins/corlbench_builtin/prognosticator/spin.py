"""SPIN (Chandak et al., 2020): deploy a policy only once its forecast is confidently above a safe policy's."""

from collections.abc import Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.forecasters import Fourier, Regression
from corlbench_builtin.prognosticator.bootstrap import WildBootstrap
from corlbench_builtin.prognosticator.estimators import discounted, per_decision, per_decision_slopes
from corlbench_builtin.prognosticator.learner import PolicyGradient, StackedLearner
from corlbench_builtin.prognosticator.likelihood import Likelihood

_UNCLIPPED = 1e12
"""Clipping would bias the bounds, so this only keeps long horizons finite."""


@attrs.frozen(kw_only=True)
class SPIN(PolicyGradient):
    """Safe policy improvement under drift. With the constant forecaster, its stationary baseline."""

    learning_rate: float = attrs.field(default=0.01, validator=cb.positive)
    update_every: int = attrs.field(default=4, validator=cb.between(2))
    steps: int = attrs.field(default=16, validator=cb.positive)
    entropy: float = attrs.field(default=0.01, validator=cb.between(0))
    forecaster: cb.Forecaster = Fourier(terms=4)
    risk: float = attrs.field(default=0.05, validator=cb.between(0, 1, exclusive=True))
    warm_up: int = attrs.field(default=20, validator=cb.between(0))
    search_resamples: int = attrs.field(default=200, validator=cb.positive)
    test_resamples: int = attrs.field(default=500, validator=cb.positive)
    safe_logits: tuple[float, ...] | None = None
    """The safe policy's outputs in every state. None makes the untrained policy the safe one."""

    def check(self, setup: cb.Setup) -> None:
        super().check(setup)
        if not isinstance(self.forecaster, Regression):
            raise cb.InputError("its bootstrap needs residuals, so its forecaster must be a regression")
        if self.safe_logits is not None and len(self.safe_logits) != setup.spec.action_size:
            raise cb.InputError(f"safe_logits: needs {setup.spec.action_size} numbers, not {len(self.safe_logits)}")

    def learner(self, setup: cb.Setup) -> cb.Learner:
        return SafeLearner(self, setup)


class SafeLearner(StackedLearner):
    """The split and the bootstrap's signs depend on the period alone, so that all seeds share their products."""

    def __init__(self, method: SPIN, setup: cb.Setup) -> None:
        super().__init__(method, setup, method.safe_logits)
        self._method, self._safe = method, self.state["weights"].clone()
        self.safe_policy = self.fixed(self._safe)
        self.state["passed"] = torch.zeros(len(setup.seeds), dtype=torch.bool)

    @property
    def deployed(self) -> Tensor:
        return torch.where(self.state["passed"][:, None], self.state["weights"], self._safe)

    def update(self) -> None:
        method, count = self._method, self.history.count
        periods = count // method.update_every
        ranks = cb.random_generator("split").random((periods, method.update_every)).argsort(1)
        for_search = (ranks < max(1, method.update_every // 4)).ravel()
        search, test = np.flatnonzero(for_search), np.flatnonzero(~for_search)
        if count < method.warm_up or len(search) <= method.forecaster.unknowns:
            return
        self._search(*self._evidence(search, method.search_resamples))
        likelihood, rewards, bootstrap = self._evidence(test, method.test_resamples)
        (lower, _), (_, upper) = (
            bootstrap.interval(per_decision(likelihood.log_ratios(weights), rewards, _UNCLIPPED), method.risk)
            for weights in (self.state["weights"], self._safe)
        )
        self.state["passed"] = lower > upper

    def _search(self, likelihood: Likelihood, rewards: Tensor, bootstrap: WildBootstrap) -> None:
        def slopes(log_ratios: Tensor) -> Tensor:
            weights = bootstrap.quantile_weights(per_decision(log_ratios, rewards, _UNCLIPPED), self._method.risk)
            return per_decision_slopes(log_ratios, rewards * weights[:, None], _UNCLIPPED)

        self.ascend(likelihood, slopes)

    def measurements(self, probe: cb.Stage | None) -> Mapping[str, cb.Array]:
        return {**super().measurements(probe), "deployed": self.state["passed"].numpy()}

    def _evidence(self, numbers: cb.Array, resamples: int) -> tuple[Likelihood, Tensor, WildBootstrap]:
        method, count = self._method, self.history.count
        assert isinstance(method.forecaster, Regression)
        played = self.history.rollouts(numbers)
        basis, target = method.forecaster.design(*cb.scaled_times(numbers, count, method.update_every))
        heads = cb.random_generator("signs", count, resamples).integers(2, size=(len(numbers), resamples), dtype=bool)
        bootstrap = WildBootstrap(basis, target, torch.from_numpy(heads).double() * 2 - 1)
        return Likelihood(self.policy, played), discounted(played, method.discount), bootstrap
