"""The self-normalised doubly robust estimate, for one-step and short logs.

It is a model's guess at each state, corrected by that model's weighted errors on the held-out steps at which the
log did what the policy does. With the right probabilities it is right whatever the model.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.estimates.behaviour import Behaviour, groups_of_stages
from corlbench_builtin.estimates.estimator import Estimate, Estimator
from corlbench_builtin.estimates.evidence import Evidence, Standardised, actions_of
from corlbench_builtin.estimates.networks import Ensemble
from corlbench_builtin.estimates.weighting import effective_size, log_matches

_HIDDEN, _UPDATES = (64, 64), 3000
_LEAST_MATCHES = 10
"""Effective episodes that a policy needs for an estimate."""
_LEAST_EXPECTED_MATCHES = 30
_MOST_UNCOVERED = 0.2
_LEAST_FITTED_PROBABILITY = 0.01
_SHORT = 10


def suits(evidence: Evidence) -> bool:
    """Whether enough held-out episodes will match a policy from start to end."""
    if evidence.horizon == 1:
        return True
    if not evidence.spec.discrete or evidence.horizon > _SHORT or evidence.held.trailing_rewards is not None:
        return False
    chances = float(evidence.spec.action_size) ** -evidence.held.lengths.astype(np.float64)
    return bool(len(chances) * chances.min() >= _LEAST_EXPECTED_MATCHES)


class DoublyRobust(Estimator):
    name = "doubly robust"

    def fit(self, report: Callable[[float], None]) -> dict[str, cb.Array]:
        evidence, data, held = self.evidence, self.evidence.fitted, self.evidence.held
        inputs, targets = self._inputs(data, data.actions), self._to_go(_returns_to_go(data))

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            return (outputs - targets[rows]).square().mean()

        model = Ensemble.fresh([inputs.shape[1], *_HIDDEN, 1]).fit(
            inputs, loss, _UPDATES, lambda done: report(done / 2)
        )
        log_probs = held.log_probs
        if log_probs is None:
            behaviour = Behaviour.fit(evidence, lambda done: report((1 + done) / 2))
            states = evidence.states(held.observations[held.observation_of_step])
            groups = groups_of_stages(evidence)[evidence.held_stages][held.episode_of_step]
            log_probs = behaviour.log_probs(states, groups, evidence.action_features(held.actions)).numpy()
            log_probs = np.maximum(log_probs, np.log(_LEAST_FITTED_PROBABILITY))
            if not evidence.spec.discrete:  # from a density over standardised actions
                spreads = evidence.continuous_actions.spread
                log_probs = log_probs - np.log(spreads[spreads > 0]).sum()
        return model.arrays("model") | {"log_probs": log_probs}

    def doubt(self) -> str:
        evidence, held = self.evidence, self.evidence.held
        if len(held) < _LEAST_EXPECTED_MATCHES:
            return f"only {len(held)} episodes are held out, and it takes {_LEAST_EXPECTED_MATCHES}"
        if evidence.spec.discrete and held.log_probs is not None:
            # An action that is taken with probability p, weighted by 1/p, counts once for each step that allows it.
            counts = np.exp(-held.log_probs)[:, None] * evidence.action_features(held.actions).numpy()
            excess = counts.mean(0) - 4 * counts.std(0) / np.sqrt(len(counts))
            if held.log_probs.max() > 1e-3 or excess.max() > 1.1:
                return "the logged probabilities do not agree with how often the actions were taken"
        return ""

    def estimate(self, policy: cb.Policy) -> list[Estimate]:
        return [self._of_actions(chosen) for chosen in actions_of(policy, self.evidence.held)]

    def _of_actions(self, chosen: cb.Array) -> Estimate:
        evidence, held = self.evidence, self.evidence.held
        values = self._values(chosen)
        next_values = np.append(values[1:], 0)
        next_values[held.starts + held.lengths - 1] = 0
        surprises = held.rewards + next_values - self._logged_values
        ratios = np.exp(log_matches(evidence, chosen) - self.fitted()["log_probs"])

        total, weights = values[held.starts], np.ones(len(held))
        influences = total.copy()
        for step in range(evidence.horizon):
            going = np.flatnonzero(held.lengths > step)
            weights[going] *= ratios[held.starts[going] + step]
            surprise = np.zeros(len(held))
            surprise[going] = surprises[held.starts[going] + step]
            shares = weights / (weights.mean() or 1)
            correction = (shares * surprise).mean()
            total, influences = total + correction, influences + shares * (surprise - correction)

        # The weights' mean is 1 where the log covers the policy. For what it does not, only the model speaks.
        coverage, noise = weights.mean(), weights.std() / np.sqrt(len(weights))
        uncovered = max(0.0, 1 - coverage - 2 * noise) if evidence.spec.discrete else 0.0
        guessed = uncovered * held.returns.std()
        least = (1 - _MOST_UNCOVERED) * (1 if evidence.spec.discrete else 0.5)  # half a Gaussian is lost at a bound
        return Estimate(
            value=total.mean(),
            error=np.hypot(evidence.standard_error(influences), guessed),
            gain_error=np.hypot(evidence.standard_error(influences - held.returns), guessed),
            coverage=min(1.0, coverage),
            supported=coverage + 2 * noise >= least and effective_size(weights) >= min(_LEAST_MATCHES, len(held) / 10),
        )

    @functools.cached_property
    def _to_go(self) -> Standardised:
        return Standardised.of(_returns_to_go(self.evidence.fitted))

    @functools.cached_property
    def _logged_values(self) -> cb.Array:
        return self._values(self.evidence.held.actions)

    def _values(self, actions: cb.Array) -> cb.Array:
        """The logging policy's expected return after taking these actions at the held-out steps."""
        model = Ensemble.from_arrays(self.fitted(), "model")
        chunks = self._inputs(self.evidence.held, actions).split(8192)
        return self._to_go.undo(torch.cat([model(chunk)[0] for chunk in chunks]))

    def _inputs(self, data: cb.Episodes, actions: cb.Array) -> Tensor:
        states = self.evidence.states(data.observations[data.observation_of_step])
        elapsed = (np.arange(data.transitions) - data.starts[data.episode_of_step]) / self.evidence.horizon
        return torch.cat(
            [states, self.evidence.action_features(actions), torch.from_numpy(elapsed).float()[:, None]], 1
        )


def _returns_to_go(data: cb.Episodes) -> cb.Array:
    so_far = np.cumsum(data.rewards, dtype=np.float64)
    at_ends = so_far[data.starts + data.lengths - 1]
    return at_ends[data.episode_of_step] - so_far + data.rewards
