"""An ensemble that predicts the next state, the reward and the end of an episode."""

import functools
from collections.abc import Callable, Mapping

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import corlbench as cb
from corlbench_builtin.estimates.evidence import Evidence, Standardised
from corlbench_builtin.estimates.networks import Ensemble, gaussian

MEMBERS = 4
_HIDDEN, _UPDATES = (128, 128, 128), 10_000
_RIDGE, _LEAST_RESIDUAL = 1e-3, 0.01


@attrs.frozen(eq=False, slots=False)
class Dynamics:
    """It works on standardised states. A linear fit predicts their change, and the networks what that misses.

    So a reading that starts afresh at each step, such as a contact force, does not wander off in a rollout.
    """

    evidence: Evidence
    linear: Ensemble
    network: Ensemble | None = None
    noise_share: float = 1.0
    """How much of the networks' predicted spread is the world's own noise. The rest is their error."""

    @classmethod
    def fit(cls, evidence: Evidence, report: Callable[[float], None]) -> Dynamics:
        data = evidence.fitted
        inputs, ends = inputs_of(evidence, data), _terminal_steps(evidence)
        # What follows a terminal step may not have been logged, so only its reward is learned.
        goes_on = ends == 0
        self = cls(evidence, _ridge(inputs[goes_on], _changes(evidence)[goes_on]))
        targets = self._outcome(self._residuals())
        counted = torch.cat([goes_on[:, None].expand(-1, targets.shape[1] - 1), torch.ones(len(ends), 1)], 1)
        counted = counted * torch.from_numpy(self._outcome.spread > 0)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            means, log_spreads = gaussian(outputs[..., 1:])
            misfits = ((targets[rows] - means) * (-log_spreads).exp()).square() / 2 + log_spreads
            if outputs.requires_grad:  # without this factor, the rows that are hard to predict are given up on
                misfits = misfits * log_spreads.detach().exp()
            ending = functional.binary_cross_entropy_with_logits(outputs[..., 0], ends[rows])
            return (misfits * counted[rows]).sum(-1).mean() + ending

        network = Ensemble.fresh([inputs.shape[1], *_HIDDEN, 1 + 2 * targets.shape[1]], MEMBERS)
        return attrs.evolve(self, network=network.fit(inputs, loss, _UPDATES, report, _emphasis(data)))

    @classmethod
    def from_arrays(cls, evidence: Evidence, arrays: Mapping[str, cb.Array]) -> Dynamics:
        linear, network = (Ensemble.from_arrays(arrays, name) for name in ("linear", "dynamics"))
        return cls(evidence, linear, network, arrays["noise_share"].item())

    def arrays(self) -> dict[str, cb.Array]:
        assert self.network is not None
        share = {"noise_share": np.array(self.noise_share)}
        return self.linear.arrays("linear") | self.network.arrays("dynamics") | share

    def step(self, states: Tensor, actions: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's next states, expected rewards and chances of ending, for its own [members, ..., ·]."""
        assert self.network is not None
        inputs = torch.cat([states, actions], -1)
        outputs = self.network(inputs.flatten(1, -2)).unflatten(1, states.shape[1:-1])
        means, log_spreads = gaussian(outputs[..., 1:])
        mean, spread, low, high, can_end = self._constants
        residuals = means[..., :-1] + log_spreads[..., :-1].exp() * (self.noise_share * noise)
        changes = self.linear(inputs.flatten(0, -2)).view_as(states) + mean[:-1] + spread[:-1] * residuals
        ends = outputs[..., 0].sigmoid() if can_end else torch.zeros_like(outputs[..., 0])
        rewards = self._outcome.mean[-1] + self._outcome.spread[-1] * means[..., -1].double()
        return (states + changes).clamp(low, high), rewards, ends

    def disagreement(self, inputs: Tensor) -> Tensor:
        """For each row, how far apart the members' predictions lie. It grows away from the log."""
        assert self.network is not None
        means = gaussian(self.network(inputs)[..., 1:])[0][..., torch.from_numpy(self._outcome.spread > 0)]
        return (means - means.mean(0)).square().mean(0).sum(-1).sqrt()

    @functools.cached_property
    def _outcome(self) -> Standardised:
        """An entry that the linear fit explains is not magnified until its rounding errors seem to matter."""
        outcome = Standardised.of(self._residuals())
        least = np.append(_LEAST_RESIDUAL * _changes(self.evidence).std(0, correction=0).numpy(), 0)
        return attrs.evolve(outcome, spread=np.maximum(outcome.spread, least))

    @functools.cached_property
    def _constants(self) -> tuple[Tensor, Tensor, Tensor, Tensor, bool]:
        data, outcome = self.evidence.fitted, self._outcome
        low, high = self.evidence.states(np.stack([data.observations.min(0), data.observations.max(0)]))
        mean, spread = (torch.from_numpy(values).float() for values in (outcome.mean, outcome.spread))
        return mean, spread, low, high, bool(_terminal_steps(self.evidence).any())

    def _residuals(self) -> cb.Array:
        """For each step: what the linear fit misses of the change, and the reward."""
        evidence = self.evidence
        missed = _changes(evidence) - self.linear(inputs_of(evidence, evidence.fitted))[0]
        return np.column_stack([(missed * (1 - _terminal_steps(evidence))[:, None]).numpy(), evidence.fitted.rewards])


def inputs_of(evidence: Evidence, data: cb.Episodes) -> Tensor:
    states = evidence.states(data.observations[data.observation_of_step])
    return torch.cat([states, evidence.action_features(data.actions)], 1)


def _changes(evidence: Evidence) -> Tensor:
    states, steps = evidence.states(evidence.fitted.observations), evidence.fitted.observation_of_step
    return states[steps + 1] - states[steps]


def _terminal_steps(evidence: Evidence) -> Tensor:
    """An end at the horizon is left to the horizon. The state may not show that it is due."""
    data, ends = evidence.fitted, torch.zeros(evidence.fitted.transitions)
    ends[(data.starts + data.lengths - 1)[data.terminated & (data.lengths < evidence.horizon)]] = 1
    return ends


def _ridge(inputs: Tensor, targets: Tensor) -> Ensemble:
    design = functional.pad(inputs, (1, 0), value=1).double()
    gram = design.T @ design + _RIDGE * max(1, len(design)) * torch.eye(design.shape[1])
    return Ensemble([torch.linalg.solve(gram, design.T @ targets.double()).float()[None].contiguous()])


def _emphasis(data: cb.Episodes) -> Tensor:
    """From 1 for the steps of the worst episode to 5 for the best's. The policies that matter are like the best."""
    merit = (data.returns - data.returns.min()) / (np.ptp(data.returns) or 1)
    return torch.from_numpy(1 + np.round(4 * merit).astype(np.int64)[data.episode_of_step])
