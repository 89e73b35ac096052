"""What all the algorithms with critics share."""

import math

import attrs
from torch import Tensor

import corlbench as cb


@attrs.frozen(kw_only=True)
class ActorCritic(cb.Algorithm):
    discount: float = attrs.field(default=0.99, validator=cb.between(0, 1))
    polyak: float = attrs.field(default=0.005, validator=cb.between(0, 1))

    def bellman_error(self, q: Tensor, batch: cb.Batch, next_value: Tensor) -> Tensor:
        """Σ_i (Q_i − r − γ(1 − done)·next_value)², with no gradient through the target."""
        target = batch.reward + self.discount * (1 - batch.terminated) * next_value.detach()
        return (q - target).square().sum(0)


def advantage_weight(advantage: Tensor, inverse_temperature: float, cap: float) -> Tensor:
    """min(exp(α·A), cap), with no gradient."""
    return (inverse_temperature * advantage.detach()).clamp(max=math.log(cap)).exp()
