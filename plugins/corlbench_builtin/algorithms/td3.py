"""What TD3+BC and ReBRAC share."""

import abc

import attrs
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.actor_critic import ActorCritic


@attrs.frozen(kw_only=True)
class TD3(ActorCritic):
    # `relative` divides by |Q|, so the cloning weights suit rewards that lie well above 0, as D4RL's medium ones do.
    reward_centre = 1.2

    target_noise: float = attrs.field(default=0.2, validator=cb.between(0))
    target_noise_clip: float = attrs.field(default=0.5, validator=cb.between(0))
    actor_every: int = attrs.field(default=2, validator=cb.positive)
    layer_norm: bool = False

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        return {
            "actor": cb.Part("actor", cb.DeterministicActor(spec, self.hidden)),
            "critic": cb.Part("critic", self.critic(spec)),
        }

    def critic(self, spec: cb.Spec) -> cb.Critic:
        return cb.Critic(spec, self.hidden, layer_norm=self.layer_norm)

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        return {"target": cb.Noise((spec.action_size,))}

    def schedule(self) -> cb.Schedule:
        return (
            cb.Fit("critic", self.critic_loss),
            cb.Fit("actor", self.actor_loss, every=self.actor_every),
            cb.Track("critic", self.polyak, every=self.actor_every),
            cb.Track("actor", self.polyak, every=self.actor_every),
        )

    def critic_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        noise = (self.target_noise * batch.noise["target"]).clamp(-self.target_noise_clip, self.target_noise_clip)
        next_action = (nets.target.actor(batch.next_observation) + noise).clamp(-1, 1)
        next_value = self.next_value(nets, batch, next_action)
        return self.bellman_error(nets.critic(batch.observation, batch.action), batch, next_value)

    def next_value(self, nets: cb.Nets, batch: cb.Batch, next_action: Tensor) -> Tensor:
        return nets.target.critic(batch.next_observation, next_action).amin(0)

    @abc.abstractmethod
    def actor_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor: ...


def relative(q: Tensor) -> Tensor:
    """Q / mean|Q| with a constant denominator, which frees the cloning weight from the reward's scale."""
    return q / q.detach().abs().mean().clamp(min=1e-8)
