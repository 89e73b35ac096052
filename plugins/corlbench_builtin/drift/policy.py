"""Small stochastic policies for all seeds at once, as functions of weights [seeds, count]."""

import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import corlbench as cb

Likelihood = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From weights to log π/β [seeds, horizon, episodes], which is 0 at padding, and the mean entropy [seeds]."""


class StackedPolicy:
    """Linear, or with one tanh layer. A softmax over discrete actions, or a Gaussian of fixed spread.

    Activations are laid out [seeds, features, rows], so that everything vectorises along the rows.
    """

    def __init__(self, spec: cb.Spec, width: int, std: float) -> None:
        self._observations, self._actions, self._std = spec.observation_space, spec.action_space, std
        sizes = [spec.observation_size, *[width] * (width > 0), spec.action_size]
        self._layers = list(zip(sizes[1:], sizes, strict=False))
        self._sizes = [size for outputs, inputs in self._layers for size in (outputs * inputs, outputs)]
        self.count = sum(self._sizes)
        self.hidden_count = sum(self._sizes[:-2])

    def initial(self, seed: int, logits: tuple[float, ...] | None = None) -> Tensor:
        """PyTorch's default initialisation. With `logits`, a policy that outputs those in every state."""
        bounds = np.concatenate([np.full(outputs * (inputs + 1), inputs**-0.5) for outputs, inputs in self._layers])
        weights = cb.random_generator(seed, "weights").uniform(-bounds, bounds)
        if logits is not None:
            weights[self.hidden_count :] = np.concatenate([np.zeros(self._sizes[-2]), logits])
        return torch.from_numpy(weights).float()

    def sample(self, weights: Tensor, observations: cb.Array, uniform: cb.Array) -> tuple[cb.Array, cb.Array]:
        output, draws = self._output(weights, self._inputs(observations)), torch.from_numpy(uniform).mT
        if isinstance(self._actions, gym.spaces.Discrete):
            log_probs = output.log_softmax(1)
            chosen = (log_probs.exp().cumsum(1)[:, :-1] <= draws).sum(1, keepdim=True)
            return chosen[:, 0].numpy() + self._actions.start, log_probs.gather(1, chosen)[:, 0].numpy()
        mean = self._mean(output)
        actions = mean + self._std * torch.special.ndtri(draws.clamp(1e-12, 1 - 1e-12)).float()
        shaped = actions.mT.reshape(*uniform.shape[:2], *self._actions.shape or ())
        return shaped.numpy(), self._log_density(actions, mean).numpy()

    def likelihood(self, played: cb.Rollouts, dtype: torch.dtype = torch.float32) -> Likelihood:
        """Arrange the episodes once, for the many gradient steps that follow."""
        seeds, episodes, horizon = played.alive.shape

        def by_step(values: cb.Array) -> cb.Array:
            return values.swapaxes(1, 2).reshape(seeds, horizon * episodes, *values.shape[3:])

        alive = torch.from_numpy(by_step(played.alive)).to(dtype)
        behaviour = torch.from_numpy(by_step(played.log_probs)).to(dtype)
        observations, actions = by_step(played.observations), torch.from_numpy(by_step(played.actions))
        rows, visits, padded = torch.arange(horizon * episodes).expand(seeds, -1), alive, not played.alive.all()
        if isinstance(self._observations, gym.spaces.Discrete):  # run the network once for each state, not each step
            first, states = int(self._observations.start), int(self._observations.n)
            rows = torch.from_numpy(observations - first) * alive.long()
            visits = alive.new_zeros(seeds, states).scatter_add(1, rows, alive)
            observations = np.tile(np.arange(first, first + states), (seeds, 1))
        inputs, share = self._inputs(observations).to(dtype), -(visits / visits.sum(1, keepdim=True))[:, None]
        if discrete := isinstance(self._actions, gym.spaces.Discrete):
            cells = ((actions - int(self._actions.start)) * alive.long()) * inputs.shape[2] + rows
        else:
            actions = actions.reshape(seeds, horizon * episodes, -1).mT.to(dtype).contiguous()
            cells = rows[:, None].expand_as(actions)

        def likelihood(weights: Tensor) -> tuple[Tensor, Tensor]:
            output = self._output(weights, inputs)
            if discrete:
                table = output.log_softmax(1)
                log_probs, entropy = table.flatten(1).gather(1, cells), (table.exp() * table * share).sum((1, 2))
            else:  # the entropy is a constant
                log_probs, entropy = self._log_density(actions, self._mean(output).gather(2, cells)), alive[:, 0] * 0
            log_ratios = log_probs - behaviour
            return (log_ratios * alive if padded else log_ratios).view(seeds, horizon, episodes), entropy

        return likelihood

    def _inputs(self, observations: cb.Array) -> Tensor:
        if isinstance(self._observations, gym.spaces.Discrete):
            observations = observations[..., None] - self._observations.start == np.arange(self._observations.n)
        flat = observations.reshape(*observations.shape[:2], -1)
        return torch.from_numpy(np.ascontiguousarray(flat.swapaxes(1, 2), np.float32))

    def _output(self, weights: Tensor, x: Tensor) -> Tensor:
        pieces = weights.split(self._sizes, 1)
        for number, shape in enumerate(self._layers):
            x = x.tanh_() if number else x
            x = torch.baddbmm(pieces[2 * number + 1].unsqueeze(2), pieces[2 * number].unflatten(1, shape), x)
        return x

    def _mean(self, output: Tensor) -> Tensor:
        assert isinstance(self._actions, gym.spaces.Box)
        low, high = (torch.from_numpy(end.reshape(-1, 1)).to(output) for end in (self._actions.low, self._actions.high))
        return low + (high - low) * output.sigmoid()

    def _log_density(self, actions: Tensor, mean: Tensor) -> Tensor:
        normaliser = actions.shape[1] * math.log(self._std * math.sqrt(2 * math.pi))
        return (actions - mean).square().sum(1) * (-0.5 / self._std**2) - normaliser
