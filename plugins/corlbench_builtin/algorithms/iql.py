import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.actor_critic import ActorCritic, advantage_weight


@attrs.frozen(kw_only=True)
class IQL(ActorCritic):
    """Implicit Q-learning: an expectile of Q as the value, and advantage-weighted cloning."""

    search_space = {
        **cb.Algorithm.search_space,
        "expectile": [0.7, 0.8, 0.9, 0.95, 0.99],
        "inverse_temperature": cb.log_range(0.5, 10),
    }

    discrete_actions = True

    expectile: float = attrs.field(default=0.7, validator=cb.between(0, 1, exclusive=True))
    inverse_temperature: float = attrs.field(default=3.0, validator=cb.between(0))
    max_weight: float = attrs.field(default=100.0, validator=cb.positive)
    actor_hidden: tuple[int, ...] | None = attrs.field(default=None, validator=cb.positive)
    """None means `hidden`."""

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        actor = cb.CategoricalActor if spec.discrete else cb.GaussianActor
        return {
            "actor": cb.Part("actor", actor(spec, self.actor_hidden or self.hidden)),
            "critic": cb.Part("critic", cb.Critic(spec, self.hidden)),
            "value": cb.Part("value", self.value_network(spec)),
        }

    def value_network(self, spec: cb.Spec) -> cb.Value:
        return cb.Value(spec, self.hidden)

    def schedule(self) -> cb.Schedule:
        # One step for all three parts, so that they share their forward passes. The actor's learning rate
        # is constant: IQL's cosine decay would leave later stages unable to learn.
        return (cb.Fit(("value", "critic", "actor"), self.loss), cb.Track("critic", self.polyak))

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        with torch.no_grad():
            target_q = nets.target.critic(batch.observation, batch.action).amin(0)
            next_value = nets.value(batch.next_observation).amin(0)
        values = nets.value(batch.observation)
        return (
            self.value_loss(target_q - values)
            + self.bellman_error(nets.critic(batch.observation, batch.action), batch, next_value)
            + self.actor_loss(nets, batch, target_q, values.detach().amin(0))
        )

    def value_loss(self, gaps: Tensor) -> Tensor:
        """Σ_j |τ − 1[u_j < 0]|·u_j² for the gaps u_j = Q − V_j."""
        return (torch.where(gaps < 0, 1 - self.expectile, self.expectile) * gaps.square()).sum(0)

    def actor_loss(self, nets: cb.Nets, batch: cb.Batch, q: Tensor, value: Tensor) -> Tensor:
        return -self.weight(q - value) * nets.actor(batch.observation).log_prob(batch.action)

    def weight(self, advantage: Tensor) -> Tensor:
        return advantage_weight(advantage, self.inverse_temperature, self.max_weight)
