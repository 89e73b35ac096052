import attrs
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.td3 import TD3, relative


@attrs.frozen(kw_only=True)
class TD3BC(TD3):
    """TD3+BC: TD3 whose actor is also pulled towards the logged actions."""

    search_space = {**cb.Algorithm.search_space, "alpha": cb.log_range(0.1, 10)}

    alpha: float = attrs.field(default=2.5, validator=cb.between(0))

    def critic(self, spec: cb.Spec) -> cb.Critic:
        # PyTorch's default head, as in the original. One that starts near zero learns a clearly worse policy.
        return cb.Critic(spec, self.hidden, layer_norm=self.layer_norm, head_bound=None)

    def actor_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        action = nets.actor(batch.observation)
        first_q = nets.critic(batch.observation, action, slice(1)).squeeze(0)
        return (action - batch.action).square().mean(-1) - self.alpha * relative(first_q)
