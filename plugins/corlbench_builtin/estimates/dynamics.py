"""An ensemble that predicts the next state, the reward and the end of an episode."""

import functools
from collections.abc import Callable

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


@attrs.frozen(eq=False, slots=False)
class Dynamics:
    """It works on standardised states, and predicts their standardised change."""

    evidence: Evidence
    network: Ensemble | None = None

    def fit(self, report: Callable[[float], None]) -> "Dynamics":
        data = self.evidence.fitted
        inputs, targets, ends = self.inputs_of(data), self._outcome(self._outcomes_of(data)), self._terminal_steps(data)
        # What follows a terminal step may not have been logged, so only its reward is learned.
        counted = torch.cat([(1 - ends)[:, None].expand(-1, targets.shape[1] - 1), torch.ones(len(ends), 1)], 1)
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

    def inputs_of(self, data: cb.Episodes) -> Tensor:
        states = self.evidence.states(data.observations[data.observation_of_step])
        return torch.cat([states, self.evidence.action_features(data.actions)], 1)

    def step(self, states: Tensor, actions: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's next states, expected rewards and chances of ending, for its own [members, ..., ·]."""
        assert self.network is not None
        outputs = self.network(torch.cat([states, actions], -1).flatten(1, -2)).unflatten(1, states.shape[1:-1])
        means, log_spreads = gaussian(outputs[..., 1:])
        mean, spread, low, high, can_end = self._constants
        changes = mean[:-1] + spread[:-1] * (means[..., :-1] + log_spreads[..., :-1].exp() * noise)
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
        return Standardised.of(self._outcomes_of(self.evidence.fitted))

    @functools.cached_property
    def _constants(self) -> tuple[Tensor, Tensor, Tensor, Tensor, bool]:
        data, outcome = self.evidence.fitted, self._outcome
        low, high = self.evidence.states(np.stack([data.observations.min(0), data.observations.max(0)]))
        mean, spread = (torch.from_numpy(values).float() for values in (outcome.mean, outcome.spread))
        return mean, spread, low, high, bool(self._terminal_steps(data).any())

    def _outcomes_of(self, data: cb.Episodes) -> cb.Array:
        states, steps = self.evidence.states(data.observations).numpy(), data.observation_of_step
        return np.column_stack([states[steps + 1] - states[steps], data.rewards])

    def _terminal_steps(self, data: cb.Episodes) -> Tensor:
        """An end at the horizon is left to the horizon. The state may not show that it is due."""
        ends = torch.zeros(data.transitions)
        ends[(data.starts + data.lengths - 1)[data.terminated & (data.lengths < self.evidence.horizon)]] = 1
        return ends


def _emphasis(data: cb.Episodes) -> Tensor:
    """From 1 for the steps of the worst episode to 5 for the best's. The policies that matter are like the best."""
    merit = (data.returns - data.returns.min()) / (np.ptp(data.returns) or 1)
    return torch.from_numpy(1 + np.round(4 * merit).astype(np.int64)[data.episode_of_step])
