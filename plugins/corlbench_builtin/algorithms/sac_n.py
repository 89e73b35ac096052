import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.actor_critic import ActorCritic


@attrs.frozen(kw_only=True)
class SACN(ActorCritic):
    """SAC-N: soft actor-critic that trusts the least of many critics."""

    hidden: tuple[int, ...] = attrs.field(default=(256, 256, 256), validator=cb.positive)
    critics: int = attrs.field(default=10, validator=cb.between(2))
    actor_learning_rate: float | None = attrs.field(default=None, validator=cb.positive)
    """Also the temperature's. None means `learning_rate`."""
    target_entropy: float | None = attrs.field(default=None, metadata={"added_later": True})
    """In nats. None means −1 for each number in an action, or a tenth of the most that a choice can have."""

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        actor = cb.CategoricalActor if spec.discrete else cb.SquashedActor
        return {
            "actor": cb.Part("actor", actor(spec, self.hidden), self.actor_learning_rate),
            "critic": cb.Part("critic", cb.Critic(spec, self.hidden, members=self.critics)),
            "log_temperature": cb.Part("aux", cb.Scalar(), self.actor_learning_rate),
        }

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        return {"action": cb.Noise((spec.action_size,)), "next_action": cb.Noise((spec.action_size,))}

    def schedule(self) -> cb.Schedule:
        return (
            cb.Fit("critic", self.critic_loss),
            cb.Fit(("actor", "log_temperature"), self.actor_loss),
            cb.Track("critic", self.polyak),
        )

    def critic_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        return self.bellman_error(nets.critic(batch.observation, batch.action), batch, self.next_value(nets, batch))

    @torch.no_grad()
    def next_value(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        action, log_prob = nets.actor(batch.next_observation).sample(batch.noise["next_action"])
        return self.target_q(nets, batch, action) - nets.log_temperature().exp() * log_prob

    def target_q(self, nets: cb.Nets, batch: cb.Batch, action: Tensor) -> Tensor:
        return nets.target.critic(batch.next_observation, action).amin(0)

    def actor_q(self, q: Tensor) -> Tensor:
        return q.amin(0)

    def actor_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        policy = nets.actor(batch.observation)
        action, log_prob = policy.sample(batch.noise["action"])
        log_temperature = nets.log_temperature()
        policy_loss = log_temperature.detach().exp() * log_prob - self.actor_q(nets.critic(batch.observation, action))
        target = policy.target_entropy if self.target_entropy is None else self.target_entropy
        return policy_loss - log_temperature * (log_prob.detach() + target)
