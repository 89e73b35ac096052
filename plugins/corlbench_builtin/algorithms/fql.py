import attrs
import torch
from torch import Tensor, nn

import corlbench as cb
from corlbench_builtin.algorithms.actor_critic import ActorCritic
from corlbench_builtin.algorithms.td3 import TD3, relative


class Field(nn.Module):
    """From an observation and `extra` further numbers to a vector as long as an action."""

    def __init__(self, spec: cb.Spec, extra: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.mlp = cb.MLP(spec.observation_size + extra, hidden, spec.action_size)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.mlp(torch.cat(inputs, -1)).squeeze(0)


def on_the_path(batch: cb.Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The flow's inputs at a random time along the straight line from noise to the logged action."""
    time = (batch.noise["time"] + 1) / 2
    return batch.observation, (1 - time) * batch.noise["origin"] + time * batch.action, time


@attrs.frozen(kw_only=True)
class FQL(ActorCritic):
    """Flow Q-learning: a flow clones the data, and a one-step policy stays near it while it maximises Q."""

    search_space = {**cb.Algorithm.search_space, "alpha": cb.log_range(0.03, 10)}
    reward_centre = TD3.reward_centre  # it also divides by the size of Q

    hidden: tuple[int, ...] = attrs.field(default=(512, 512, 512, 512), validator=cb.positive)
    alpha: float = attrs.field(default=3.0, validator=cb.between(0))
    flow_steps: int = attrs.field(default=10, validator=cb.between(1, 100))

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        actor, flow = (Field(spec, spec.action_size + times, self.hidden) for times in (0, 1))
        return {
            "actor": cb.Part("actor", actor, inputs=lambda batch: (batch.observation, batch.noise["action"])),
            "flow": cb.Part("actor", flow, inputs=on_the_path),
            "critic": cb.Part("critic", cb.Critic(spec, self.hidden, layer_norm=True, head_bound=None)),
        }

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        each = cb.Noise((spec.action_size,))
        return {"action": each, "next_action": each, "origin": each, "time": cb.Noise((1,), "uniform")}

    def schedule(self) -> cb.Schedule:
        fits = cb.Fit("critic", self.critic_loss), cb.Fit(("flow", "actor"), self.policy_loss)
        return *fits, cb.Track("critic", self.polyak)

    def critic_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        next_action = nets.actor(batch.next_observation, batch.noise["next_action"]).clamp(-1, 1)
        next_value = nets.target.critic(batch.next_observation, next_action).mean(0)
        return self.bellman_error(nets.critic(batch.observation, batch.action), batch, next_value)

    def policy_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        matching = (nets.flow(*on_the_path(batch)) - (batch.action - batch.noise["origin"])).square().mean(-1)
        action = nets.actor(batch.observation, batch.noise["action"])
        distilling = (action - self.flowed(nets, batch.observation, batch.noise["action"])).square().mean(-1)
        q = nets.critic(batch.observation, action.clamp(-1, 1)).mean(0)
        return matching + self.alpha * distilling - relative(q)

    @torch.no_grad()
    def flowed(self, nets: cb.Nets, observation: Tensor, point: Tensor) -> Tensor:
        """Where Euler's method takes a point of noise."""
        for step in range(self.flow_steps):
            time = torch.full_like(point[:, :1], step / self.flow_steps)
            point = point + nets.flow(observation, point, time) / self.flow_steps
        return point.clamp(-1, 1)

    def acting(self, spec: cb.Spec) -> cb.Acting:
        return cb.Acting(noise=spec.action_size)

    def act_in_episode(self, nets: cb.Nets, observation: Tensor, moment: cb.Moment) -> tuple[Tensor, Tensor]:
        return nets.actor(observation, moment.noise), moment.carry
