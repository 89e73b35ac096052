"""Small stochastic policies for all seeds at once, as functions of weights [seeds, count]."""

import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import corlbench as cb


class StackedPolicy:
    """Linear, or with one tanh layer. A softmax over discrete actions, or a Gaussian of fixed spread.

    Activations are laid out [seeds, features, rows], so that everything vectorises along the rows.
    """

    def __init__(self, spec: cb.Spec, width: int, std: float) -> None:
        self._observations, self._actions = spec.observation_space, spec.action_space
        self.spec, self.width, self.std = spec, width, std
        hidden = [width] if width else []
        sizes = [spec.observation_size, *hidden, spec.action_size]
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
        from corlbench_builtin.prognosticator import kernels  # numba takes half a second to import

        output = self.differentiable_output(weights, self.inputs(observations))[0]
        if isinstance(self._actions, gym.spaces.Discrete):
            chosen, log_probs = kernels.draw(output.log_softmax(1).numpy(), uniform)
            return chosen + self._actions.start, log_probs
        mean, _ = self.mean_and_slope(output.numpy())
        draws = torch.from_numpy(uniform).mT.clamp(1e-12, 1 - 1e-12)
        actions = mean + self.std * torch.special.ndtri(draws).float().numpy()
        return actions.mT.reshape(*uniform.shape[:2], *self._actions.shape or ()), self.log_density(actions - mean)

    def inputs(self, observations: cb.Array) -> Tensor:
        if isinstance(self._observations, gym.spaces.Discrete):
            observations = observations[..., None] - self._observations.start == np.arange(self._observations.n)
        flat = observations.reshape(*observations.shape[:2], -1)
        return torch.from_numpy(np.ascontiguousarray(flat.swapaxes(1, 2), np.float32))

    def differentiable_output(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Outputs [seeds, outputs, rows], and the function from derivatives in them to the weights' gradient."""
        if self.width:
            from corlbench_builtin.prognosticator import kernels

            arguments = (weights.numpy(), x.numpy())
            output, hidden = kernels.network(*arguments, self.width, self.spec.action_size)
            return torch.from_numpy(output), lambda of: torch.from_numpy(
                kernels.network_gradient(*arguments, hidden, of.numpy())
            )
        matrix, bias = weights.split(self._sizes, 1)
        output = torch.baddbmm(bias[..., None], matrix.unflatten(1, self._layers[0]), x)
        return output, lambda of: torch.cat([of.bmm(x.mT).flatten(1), of.sum(2)], 1)

    def mean_and_slope(self, output: cb.Array) -> tuple[cb.Array, cb.Array]:
        """The mean action, which a sigmoid keeps within the bounds, and its derivative in the output."""
        assert isinstance(self._actions, gym.spaces.Box)
        low, high = (end.reshape(-1, 1).astype(output.dtype) for end in (self._actions.low, self._actions.high))
        share = torch.from_numpy(output).sigmoid().numpy()
        rise = (high - low) * share
        return low + rise, rise * (1 - share)

    def log_density(self, gaps: cb.Array) -> cb.Array:
        """Of actions that lie `gaps` [seeds, actions, rows] from the mean."""
        normaliser = gaps.shape[1] * math.log(self.std * math.sqrt(2 * math.pi))
        return np.square(gaps).sum(1) * (-0.5 / self.std**2) - normaliser
