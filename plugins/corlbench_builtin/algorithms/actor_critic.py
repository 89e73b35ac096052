"""What all the algorithms with critics share."""

import math

import attrs
import torch
from torch import Tensor

import corlbench as cb


@attrs.frozen(kw_only=True)
class ActorCritic(cb.Algorithm):
    discount: float = attrs.field(default=0.99, validator=cb.between(0, 1))
    polyak: float = attrs.field(default=0.005, validator=cb.between(0, 1))
    n_step: int = attrs.field(default=1, validator=cb.between(1, 1000))
    """The logged rewards that a critic's target sums before it turns to a value."""

    @property
    def window(self) -> cb.Reach | None:
        return cb.Reach(after=self.n_step - 1) if self.n_step > 1 else None

    def prepare(self, batch: cb.Batch) -> cb.Batch:
        """Each row as one long step. The discount over its further steps counts as a chance of terminating."""
        if self.n_step == 1:
            return batch
        steps, mask = batch.window.steps, batch.window.mask
        discounts = self.discount ** torch.arange(self.n_step, device=mask.device)
        return attrs.evolve(
            batch,
            reward=(discounts * mask * steps.reward).sum(1),
            next_observation=steps.next_observation[:, -1],
            next_action=steps.next_action[:, -1],
            terminated=1 - (1 - steps.terminated[:, -1]) * torch.where(mask > 0, discounts, 1).amin(1),
        )

    def bellman_error(self, q: Tensor, batch: cb.Batch, next_value: Tensor) -> Tensor:
        """Σ_i (Q_i − r − γ(1 − done)·next_value)², with no gradient through the target."""
        target = batch.reward + self.discount * (1 - batch.terminated) * next_value.detach()
        return (q - target).square().sum(0)


def advantage_weight(advantage: Tensor, inverse_temperature: float, cap: float) -> Tensor:
    """min(exp(α·A), cap), with no gradient."""
    return (inverse_temperature * advantage.detach()).clamp(max=math.log(cap)).exp()
