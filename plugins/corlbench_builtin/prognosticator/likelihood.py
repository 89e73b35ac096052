"""How likely stored episodes are under a policy's weights, and the gradient of an objective through that."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.prognosticator.policy import StackedPolicy

Slopes = Callable[[Tensor], Tensor]
"""From log-ratios [seeds, horizon, episodes] to an objective's derivative in each."""
PullBack = Callable[[Tensor, float], Tensor]
"""From the derivatives in each step's log-probability, and the factor on the mean entropy, to the gradient."""


class Likelihood:
    """Episodes arranged once for many gradient steps. The network runs once for each distinct state."""

    def __init__(self, policy: StackedPolicy, played: cb.Rollouts) -> None:
        self._policy = policy
        seeds, episodes, horizon = played.alive.shape
        self._shape = (seeds, horizon, episodes)

        def by_step(values: cb.Array) -> cb.Array:
            return values.swapaxes(1, 2).reshape(seeds, horizon * episodes, *values.shape[3:])

        alive, actions = by_step(played.alive), by_step(played.actions)
        self._alive = None if alive.all() else torch.from_numpy(alive).float()
        self._behaviour = torch.from_numpy(by_step(played.log_probs)).float()
        states, rows = _distinct(policy.spec.observation_space, by_step(played.observations), alive)
        self._inputs, self._rows = policy.inputs(states), rows.astype(np.uint32)
        visits = torch.zeros(states.shape[:2]).scatter_add_(1, torch.from_numpy(rows), torch.from_numpy(alive).float())
        self._share = (visits / visits.sum(1, keepdim=True)).numpy()
        if isinstance(space := policy.spec.action_space, gym.spaces.Discrete):
            self._cells = ((actions - space.start) * alive * states.shape[1] + rows).astype(np.uint32)
            self._log_probs = self._softmax
        else:
            self._actions = np.ascontiguousarray(actions.reshape(*alive.shape, -1).mT, np.float32)
            self._log_probs = self._gaussian

    def log_ratios(self, weights: Tensor) -> Tensor:
        """log π/β as [seeds, horizon, episodes], with 0 at padding."""
        return self._over_behaviour(self._log_probs(weights)[0])

    def gradient(self, weights: Tensor, slopes: Slopes, entropy: float) -> Tensor:
        log_probs, pull_back = self._log_probs(weights)
        factors = slopes(self._over_behaviour(log_probs)).float().expand(self._shape).flatten(1)
        return pull_back(factors if self._alive is None else factors * self._alive, entropy)

    def _over_behaviour(self, log_probs: Tensor) -> Tensor:
        log_ratios = log_probs - self._behaviour
        return (log_ratios if self._alive is None else log_ratios.mul_(self._alive)).view(self._shape)

    def _softmax(self, weights: Tensor) -> tuple[Tensor, PullBack]:
        from corlbench_builtin.prognosticator import kernels  # numba takes half a second to import

        logits, through_network = self._policy.differentiable_output(weights, self._inputs)
        table = logits.numpy()
        picked, chances = kernels.softmax(table, self._cells)

        def pull_back(factors: Tensor, entropy: float) -> Tensor:
            slopes = kernels.softmax_gradient(
                table, chances, self._cells, factors.contiguous().numpy(), entropy * self._share
            )
            return through_network(torch.from_numpy(slopes))

        return torch.from_numpy(picked), pull_back

    def _gaussian(self, weights: Tensor) -> tuple[Tensor, PullBack]:
        from corlbench_builtin.prognosticator import kernels

        output, through_network = self._policy.differentiable_output(weights, self._inputs)
        means, steepness = self._policy.mean_and_slope(output.numpy())
        gaps = kernels.gaps(self._actions, means, self._rows)

        def pull_back(factors: Tensor, _: float) -> Tensor:
            """The spread is fixed, so the entropy has no gradient."""
            totals = kernels.totals_by_row(gaps, factors.contiguous().numpy(), self._rows, means.shape[2])
            return through_network(torch.from_numpy(totals * steepness / self._policy.std**2))

        return torch.from_numpy(self._policy.log_density(gaps)), pull_back


def _distinct(space: gym.Space[cb.Array], observations: cb.Array, alive: cb.Array) -> tuple[cb.Array, cb.Array]:
    """Each seed's distinct states, padded to one count, and each step's row among them."""
    if isinstance(space, gym.spaces.Discrete):
        return np.tile(space.start + np.arange(space.n), (len(alive), 1)), (observations - space.start) * alive
    flat = np.ascontiguousarray(observations.reshape(*alive.shape, -1), np.float32)
    # Eight bytes sort as a number, many times faster than as text.
    keys = flat.view(np.uint64 if flat.shape[2] == 2 else f"V{4 * flat.shape[2]}")
    found = [np.unique(own[:, 0], return_inverse=True) for own in keys]
    states = np.zeros((len(flat), max(len(unique) for unique, _ in found), flat.shape[2]), np.float32)
    for own, (unique, _) in zip(states, found, strict=True):
        own[: len(unique)] = unique.view(np.float32).reshape(len(unique), -1)
    return states, np.stack([rows for _, rows in found])
