import itertools
import math

import attrs
import torch
from torch import Tensor, nn

import corlbench as cb

_AT_A_BOUND = 1 - 1e-6


class LinearGaussianActor(nn.Module):
    """A mean without bounds, and a spread that starts at 1 and does not depend on the state."""

    def __init__(self, spec: cb.Spec, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.mlp = cb.MLP(spec.observation_size, hidden, spec.action_size, head_bound=3e-3)
        self.log_std = nn.Parameter(torch.zeros(spec.action_size))

    def forward(self, observation: Tensor) -> cb.Gaussian:
        mean = self.mlp(observation).squeeze(0)
        return cb.Gaussian(mean, self.log_std.expand_as(mean))


@attrs.frozen(kw_only=True)
class PPO(cb.OnPolicyAlgorithm):
    """Proximal policy optimisation, with a clipped ratio and generalised advantage estimates."""

    discrete_actions = True
    notes = ("log_prob", "advantage", "return")

    hidden: tuple[int, ...] = attrs.field(default=(64, 64), validator=cb.positive)
    batch_size: int = attrs.field(default=64, validator=cb.between(2))
    discount: float = attrs.field(default=0.99, validator=cb.between(0, 1))
    trace_decay: float = attrs.field(default=0.95, validator=cb.between(0, 1))
    clip: float = attrs.field(default=0.2, validator=cb.positive)
    value_weight: float = attrs.field(default=0.5, validator=cb.positive)
    entropy: float = attrs.field(default=0.0, validator=cb.between(0))
    max_norm: float = attrs.field(default=0.5, validator=cb.positive)

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        actor = cb.CategoricalActor if spec.discrete else LinearGaussianActor
        return {
            "actor": cb.Part("actor", actor(spec, self.hidden)),
            "value": cb.Part("value", cb.Value(spec, self.hidden)),
        }

    def schedule(self) -> cb.Schedule:
        return (cb.Fit(("actor", "value"), self.loss, max_norm=self.max_norm),)

    def annotate(self, nets: cb.Nets, rollout: cb.Batch, is_last: Tensor) -> dict[str, Tensor]:
        value, next_value = nets.value(rollout.observation)[0], nets.value(rollout.next_observation)[0]
        errors = rollout.reward + self.discount * (1 - rollout.terminated) * next_value - value
        backwards = zip(
            errors.tolist()[::-1], (self.discount * self.trace_decay * ~is_last).tolist()[::-1], strict=True
        )
        sums = itertools.accumulate(backwards, lambda later, step: step[0] + step[1] * later, initial=0.0)
        advantage = value.new_tensor(list(sums)[:0:-1])
        log_prob = clipped_log_prob(nets.actor(rollout.observation), rollout.action)
        return {"log_prob": log_prob, "advantage": advantage, "return": advantage + value}

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        policy, advantage = nets.actor(batch.observation), batch.notes["advantage"]
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = (clipped_log_prob(policy, batch.action) - batch.notes["log_prob"]).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage)
        error = (nets.value(batch.observation)[0] - batch.notes["return"]).square()
        return self.value_weight * error - gain - self.entropy * policy.entropy


def clipped_log_prob(policy: cb.Distribution, action: Tensor) -> Tensor:
    """Of the action that the environment got. One at a bound has the probability of all that lies beyond it."""
    if isinstance(policy, cb.Categorical):
        return policy.log_prob(action)
    distance = (action - policy.mean) * (-policy.log_std).exp()
    inside = -distance.square() / 2 - policy.log_std - math.log(2 * math.pi) / 2
    beyond = (torch.erfc(action.sign() * distance / math.sqrt(2)) / 2).clamp(min=1e-30).log()
    return torch.where(action.abs() < _AT_A_BOUND, inside, beyond).sum(-1)
