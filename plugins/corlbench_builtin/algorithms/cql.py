import math

import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.sac_n import SACN


@attrs.frozen(kw_only=True)
class CQL(SACN):
    """Conservative Q-learning: SAC whose critics push down on actions that the data does not hold."""

    search_space = {**cb.Algorithm.search_space, "conservatism": cb.log_range(0.1, 20)}

    discrete_actions = True

    critics: int = attrs.field(default=2, validator=cb.between(2))
    actor_learning_rate: float | None = attrs.field(default=1e-4, validator=cb.positive)
    conservatism: float = attrs.field(default=5.0, validator=cb.between(0))
    samples: int = attrs.field(default=10, validator=cb.positive)
    """Actions from each of three sources: uniform, π(·|s) and π(·|s')."""

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        if spec.discrete:
            return super().noise(spec)
        shape = (self.samples, spec.action_size)
        proposals = {"uniform": cb.Noise(shape, "uniform"), "here": cb.Noise(shape), "next": cb.Noise(shape)}
        return super().noise(spec) | proposals

    @torch.no_grad()
    def next_value(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        action, _ = nets.actor(batch.next_observation).sample(batch.noise["next_action"])
        return self.target_q(nets, batch, action)

    def critic_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        gap = self.soft_maximum(nets, batch) - nets.critic(batch.observation, batch.action)
        return super().critic_loss(nets, batch) + self.conservatism * gap.sum(0)

    def soft_maximum(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        """log Σ_a exp Q(s, a): exact for discrete actions, and otherwise by importance sampling."""
        if "uniform" not in batch.noise:
            return nets.critic(batch.observation).logsumexp(-1)
        uniform = batch.noise["uniform"].transpose(0, 1)
        proposals = [
            (uniform, torch.full_like(uniform[..., 0], -math.log(2) * uniform.shape[-1])),
            nets.actor(batch.observation).sample(batch.noise["here"].transpose(0, 1)),
            nets.actor(batch.next_observation).sample(batch.noise["next"].transpose(0, 1)),
        ]
        observations = batch.observation.repeat(self.samples, 1)
        corrected_q = [  # a pass for each source, whose activations are then more often in the cache
            nets.critic(observations, actions.flatten(0, 1)).unflatten(1, log_density.shape) - log_density
            for actions, log_density in proposals
        ]
        return torch.cat(corrected_q, 1).logsumexp(1)
