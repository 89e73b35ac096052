"""What a stochastic actor gives. Both kinds have the same methods, so that one algorithm serves both."""

import math

import attrs
import torch
from torch import Tensor


@attrs.frozen
class Gaussian:
    """A diagonal Gaussian over actions [rows, size], passed through tanh if `squashed`."""

    mean: Tensor
    log_std: Tensor
    squashed: bool = False

    @property
    def mode(self) -> Tensor:
        return self.mean.tanh() if self.squashed else self.mean

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action that standard normal `noise` [..., rows, size] leads to, and its log-density."""
        raw = self.mean + self.log_std.exp() * noise
        return raw.tanh() if self.squashed else raw, self._log_density(raw, noise)

    def log_prob(self, action: Tensor) -> Tensor:
        raw = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh() if self.squashed else action
        return self._log_density(raw, (raw - self.mean) * (-self.log_std).exp())

    def _log_density(self, raw: Tensor, noise: Tensor) -> Tensor:
        density = -0.5 * noise.square() - self.log_std - 0.5 * math.log(2 * math.pi)
        if self.squashed:  # log(1 − tanh²), in a form that stays finite and, unlike softplus, vectorises
            density = density - 2 * (math.log(2) - raw.abs() - (1 + (-2 * raw.abs()).exp()).log())
        return density.sum(-1)

    @property
    def entropy(self) -> Tensor:
        """Before any squashing."""
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    @property
    def target_entropy(self) -> float:
        return -self.mean.shape[-1]

    @property
    def parameters(self) -> Tensor:
        return torch.cat([self.mean, self.log_std])

    def whitened(self) -> Tensor:
        """Numbers whose squared gradients sum to the Fisher information."""
        return torch.cat([self.mean / self.log_std.exp().detach(), 2**0.5 * self.log_std])

    def divergence_from(self, old: Gaussian) -> Tensor:
        """KL(old ‖ self) for each row."""
        spread = (2 * old.log_std).exp() + (old.mean - self.mean).square()
        return (self.log_std - old.log_std + spread * (-2 * self.log_std).exp() / 2 - 0.5).sum(-1)


@attrs.frozen
class Categorical:
    """A distribution over one-hot actions [rows, choices]."""

    log_probs: Tensor

    @property
    def mode(self) -> Tensor:
        choices = torch.arange(self.log_probs.shape[-1], device=self.log_probs.device)
        return (self.log_probs.argmax(-1, keepdim=True) == choices).to(self.log_probs.dtype)

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The mean action and the mean log-probability. A critic is linear in its action, so no draw is needed."""
        mean = self.log_probs.exp()
        return mean, self.log_prob(mean)

    def log_prob(self, action: Tensor) -> Tensor:
        return (self.log_probs * action).sum(-1)

    @property
    def entropy(self) -> Tensor:
        return -self.log_prob(self.log_probs.exp())

    @property
    def target_entropy(self) -> float:
        return 0.1 * math.log(self.log_probs.shape[-1])

    @property
    def parameters(self) -> Tensor:
        return self.log_probs.exp()

    def whitened(self) -> Tensor:
        return 2 * (self.log_probs / 2).exp()

    def divergence_from(self, old: Categorical) -> Tensor:
        return (old.log_probs.exp() * (old.log_probs - self.log_probs)).sum(-1)


Distribution = Gaussian | Categorical
