import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.actor_critic import ActorCritic, advantage_weight


@attrs.frozen(kw_only=True)
class AWAC(ActorCritic):
    """Advantage-weighted actor-critic: cloning, weighted by how far an action beats the policy's own."""

    search_space = {**cb.Algorithm.search_space, "inverse_temperature": cb.log_range(0.5, 10)}

    hidden: tuple[int, ...] = attrs.field(default=(256, 256, 256), validator=cb.positive)
    inverse_temperature: float = attrs.field(default=3.0, validator=cb.between(0))
    max_weight: float = attrs.field(default=100.0, validator=cb.positive)

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        return {
            "actor": cb.Part("actor", cb.GaussianActor(spec, self.hidden)),
            "critic": cb.Part("critic", cb.Critic(spec, self.hidden)),
        }

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        return {"action": cb.Noise((spec.action_size,)), "next_action": cb.Noise((spec.action_size,))}

    def schedule(self) -> cb.Schedule:
        return (cb.Fit("critic", self.critic_loss), cb.Fit("actor", self.actor_loss), cb.Track("critic", self.polyak))

    def critic_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        next_action, _ = nets.actor(batch.next_observation).sample(batch.noise["next_action"])
        next_value = nets.target.critic(batch.next_observation, next_action.clamp(-1, 1)).amin(0)
        return self.bellman_error(nets.critic(batch.observation, batch.action), batch, next_value)

    def actor_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        policy = nets.actor(batch.observation)
        with torch.no_grad():
            own_action, _ = policy.sample(batch.noise["action"])
            value = nets.critic(batch.observation, own_action.clamp(-1, 1)).amin(0)
            advantage = nets.critic(batch.observation, batch.action).amin(0) - value
        return -advantage_weight(advantage, self.inverse_temperature, self.max_weight) * policy.log_prob(batch.action)
