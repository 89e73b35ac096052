import attrs
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.td3 import TD3, relative


@attrs.frozen(kw_only=True)
class ReBRAC(TD3):
    """ReBRAC: TD3 with layer-normalised critics, and cloning penalties on both the actor and the target."""

    search_space = {
        **cb.Algorithm.search_space,
        "actor_cloning": cb.log_range(1e-3, 1),
        "critic_cloning": cb.log_range(1e-3, 1),
    }

    hidden: tuple[int, ...] = attrs.field(default=(256, 256, 256), validator=cb.positive)
    learning_rate: float = attrs.field(default=1e-3, validator=cb.positive)
    layer_norm: bool = True
    actor_cloning: float = attrs.field(default=0.01, validator=cb.between(0))
    critic_cloning: float = attrs.field(default=0.01, validator=cb.between(0))

    def next_value(self, nets: cb.Nets, batch: cb.Batch, next_action: Tensor) -> Tensor:
        distance = (next_action - batch.next_action).square().sum(-1)
        return super().next_value(nets, batch, next_action) - self.critic_cloning * distance

    def actor_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        action = nets.actor(batch.observation)
        q = nets.critic(batch.observation, action).amin(0)
        return self.actor_cloning * (action - batch.action).square().sum(-1) - relative(q)
