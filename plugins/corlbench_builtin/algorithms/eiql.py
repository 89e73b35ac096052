from typing import Literal

import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.iql import IQL


@attrs.frozen(kw_only=True)
class EIQL(IQL):
    """Ensemble IQL (DICORL, Eq. 5–7): the least of many values, at a high expectile. With replay, EREIQL."""

    search_space = {**IQL.search_space, "expectile": [0.7, 0.9, 0.95, 0.99, 0.999]}

    expectile: float = attrs.field(default=0.99, validator=cb.between(0, 1, exclusive=True))
    value_networks: int = attrs.field(default=30, validator=cb.positive)
    value_fit: Literal["members", "mean"] = "members"
    """Eq. 5. The authors' code fits each member. The paper fits their mean, which never makes them agree."""
    clone_previous: bool = True
    """Eq. 7's second term. In the authors' code it has no gradient, which is the same as false."""

    def value_network(self, spec: cb.Spec) -> cb.Value:
        return cb.Value(spec, self.hidden, members=self.value_networks)

    def schedule(self) -> cb.Schedule:
        return (cb.Snapshot("actor"), *super().schedule())

    def value_loss(self, gaps: Tensor) -> Tensor:
        return super().value_loss(gaps if self.value_fit == "members" else gaps.mean(0, keepdim=True))

    def actor_loss(self, nets: cb.Nets, batch: cb.Batch, q: Tensor, value: Tensor) -> Tensor:
        loss = super().actor_loss(nets, batch, q, value)
        if not self.clone_previous:
            return loss
        with torch.no_grad():
            previous = nets.snapshot.actor(batch.observation).mode
            weight = self.weight(nets.target.critic(batch.observation, previous).amin(0) - value)
        return loss - nets.has_snapshot * weight * nets.actor(batch.observation).log_prob(previous)
