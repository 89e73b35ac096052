"""What all estimators share."""

import abc
from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

import corlbench as cb
from corlbench_builtin.estimates.evidence import Evidence

VERSION = 2
"""Raise it when a change alters any estimate."""


@attrs.frozen(kw_only=True)
class Estimate:
    """Of one policy."""

    value: float
    error: float
    gain_error: float
    """The standard error of its gain over the logging policy."""
    coverage: float
    """The share of what the policy does that the log can speak for."""
    supported: bool
    uncertainty: float = 0.0
    """How far models that were fitted alike disagree on it, as a share of the range of returns."""


class Estimator(abc.ABC):
    name: ClassVar[str]
    most_uncertainty: ClassVar[float | None] = None

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._arrays: dict[str, cb.Array] | None = None

    @abc.abstractmethod
    def fit(self, report: Callable[[float], None]) -> dict[str, cb.Array]:
        """All that is slow to work out and does not depend on a policy. `report` takes the share that is done."""

    @abc.abstractmethod
    def doubt(self) -> str:
        """The result of the self-test."""

    @abc.abstractmethod
    def estimate(self, policy: cb.Policy) -> list[Estimate]:
        """For each seed."""

    def fitted(self, progress: cb.Progress = lambda *_: None) -> dict[str, cb.Array]:
        def fit() -> dict[str, cb.Array]:
            task = f"Fitting the {self.name} estimate"
            with cb.one_core():
                arrays = self.fit(lambda done: progress(task, int(99 * done), 100))
            progress(task, 100, 100)
            return arrays

        if self._arrays is None:
            self._arrays = cb.data.cached_arrays("estimates", [self.name, self.evidence.fingerprint()], VERSION, fit)
        return self._arrays

    def assess(self, progress: cb.Progress) -> cb.Assessment:
        self.fitted(progress)
        returns = self.evidence.held.returns
        error = self.evidence.standard_error(returns)
        return cb.Assessment(
            logged_return=float(returns.mean()),
            logged_error=error,
            doubt=self.doubt(),
            most_uncertainty=self.most_uncertainty,
        )

    def columns(self, policy: cb.Policy) -> dict[str, cb.Array]:
        estimates = self.estimate(policy)
        values = np.array([own.value if own.supported else np.nan for own in estimates])
        return {
            "estimate": values,
            "estimate_error": np.array([own.error for own in estimates]),
            "gain_over_log": values - self.evidence.held.returns.mean(),
            "gain_over_log_error": np.array([own.gain_error for own in estimates]),
            "uncertainty": np.array([own.uncertainty for own in estimates]),
            "coverage": np.array([own.coverage for own in estimates]),
        }
