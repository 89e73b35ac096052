"""A model of the policies that wrote the log, one for each group of its stages."""

import math
from collections.abc import Callable

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import corlbench as cb
from corlbench_builtin.estimates.evidence import Evidence
from corlbench_builtin.estimates.networks import Ensemble, gaussian, gaussian_loss

GROUPS = 4
_HIDDEN, _UPDATES = (128, 128), 3000


def groups_of_stages(evidence: Evidence) -> cb.Array:
    """For each stage, its group. Stages are grouped by their mean return, cutting where it differs most."""
    stages = np.append(evidence.fitted_stages, evidence.held_stages)
    means = np.bincount(stages, np.append(evidence.fitted.returns, evidence.held.returns)) / np.bincount(stages).clip(1)
    ordered = np.sort(means)
    cuts = np.sort(ordered[1:][np.argsort(-np.diff(ordered), kind="stable")[: GROUPS - 1]])
    return np.searchsorted(cuts, means, "right")


@attrs.frozen(eq=False)
class Behaviour:
    discrete: bool
    network: Ensemble

    @classmethod
    def fit(cls, evidence: Evidence, report: Callable[[float], None]) -> Behaviour:
        data, discrete = evidence.fitted, evidence.spec.discrete
        groups = groups_of_stages(evidence)[evidence.fitted_stages][data.episode_of_step]
        inputs = _inputs(evidence.states(data.observations[data.observation_of_step]), groups)
        actions = evidence.action_features(data.actions)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            return -_log_probs(outputs, actions[rows], discrete).mean()

        outputs = actions.shape[1] * (1 if discrete else 2)
        return cls(discrete, Ensemble.fresh([inputs.shape[1], *_HIDDEN, outputs]).fit(inputs, loss, _UPDATES, report))

    def log_probs(self, states: Tensor, groups: cb.Array, actions: Tensor) -> Tensor:
        """Of actions given as features."""
        return _log_probs(self.network(_inputs(states, groups))[0], actions, self.discrete)

    def sample(self, states: Tensor, groups: cb.Array, generator: torch.Generator) -> Tensor:
        outputs = self.network(_inputs(states, groups))[0]
        if self.discrete:
            chosen = torch.multinomial(outputs.softmax(-1), 1, generator=generator)[:, 0]
            return functional.one_hot(chosen, outputs.shape[1]).float()
        means, log_spreads = gaussian(outputs)
        return means + log_spreads.exp() * torch.randn(means.shape, generator=generator)


def _inputs(states: Tensor, groups: cb.Array) -> Tensor:
    return torch.cat([states, torch.eye(GROUPS)[torch.from_numpy(groups)]], -1)


def _log_probs(outputs: Tensor, actions: Tensor, discrete: bool) -> Tensor:
    if discrete:
        return (outputs.log_softmax(-1) * actions).sum(-1)
    return -gaussian_loss(outputs, actions) - actions.shape[-1] * math.log(2 * math.pi) / 2
