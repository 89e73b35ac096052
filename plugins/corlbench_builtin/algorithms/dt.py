import attrs
import torch
from torch import Tensor, nn

import corlbench as cb

_TOKENS = 3
"""Of a step: its return to go, its observation and its action."""
_WAVES, _LONGEST_WAVE = 8, 2000


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (cb.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(cb.Linear(width, 4 * width), nn.ReLU(), cb.Linear(4 * width, width))

    def forward(self, tokens: Tensor, visible: Tensor, wanted: slice) -> Tensor:
        """The `wanted` tokens, each of which attends to those that are visible to it."""
        normalised = self.before_attention(tokens)
        projected = self.query(normalised[:, wanted]), self.key(normalised), self.value(normalised)
        query, key, value = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in projected)
        scores = torch.where(visible[:, None, wanted], query @ key.mT / query.shape[-1] ** 0.5, -1e9)
        attended = (self.drop(scores.softmax(-1)) @ value).transpose(1, 2).flatten(2)
        tokens = tokens[:, wanted] + self.drop(self.mix(attended))
        return tokens + self.drop(self.mlp(self.before_mlp(tokens)))


class Transformer(nn.Module):
    def __init__(self, spec: cb.Spec, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.discrete, sizes = spec.discrete, (2, spec.observation_size, spec.action_size)
        self.embeddings = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.of_time = nn.Linear(2 * _WAVES, width, bias=False)
        self.first = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.last, self.head = nn.LayerNorm(width), nn.Linear(width, spec.action_size)

    def forward(
        self, observations: Tensor, actions: Tensor, to_go: Tensor, time: Tensor, mask: Tensor, every_step: bool = False
    ) -> Tensor | cb.Categorical:
        """From windows [rows, steps, ...] to the last step's action, or to every step's."""
        # A sum of a thousand rewards and a single one at the end must both be of a useful size.
        returns = torch.stack([to_go / 100, to_go.sign() * (1 + to_go.abs()).log() / 3], -1)
        phases = time[..., None] * _LONGEST_WAVE ** -torch.linspace(0, 1, _WAVES, device=time.device)
        when = self.of_time(torch.cat([phases.sin(), phases.cos()], -1))
        embedded = [
            embed(own) + when for embed, own in zip(self.embeddings, (returns, observations, actions), strict=True)
        ]
        tokens = self.first(torch.stack(embedded, 2).flatten(1, 2))
        order = torch.arange(tokens.shape[1], device=tokens.device)
        is_real = mask[..., None].expand(-1, -1, _TOKENS).flatten(1) > 0
        visible = (order <= order[:, None]) & is_real[:, None]
        for block in self.blocks[:-1]:
            tokens = block(tokens, visible, slice(None))
        # An action is read off its observation's token, so the last block need not work on the others.
        wanted = slice(1, None, _TOKENS) if every_step else slice(-2, -1)
        outputs = self.head(self.last(self.blocks[-1](tokens, visible, wanted)))
        outputs = outputs if every_step else outputs[:, -1]
        return cb.Categorical(outputs.log_softmax(-1)) if self.discrete else outputs.tanh()


def history(batch: cb.Batch) -> tuple[Tensor, ...]:
    window = batch.window
    return window.steps.observation, window.steps.action, window.return_to_go, window.time, window.mask


@attrs.frozen(kw_only=True)
class DecisionTransformer(cb.Algorithm):
    """Decision Transformer: predict each action from the steps before it and the return that is still to come."""

    discrete_actions = True

    hidden: tuple[int, ...] = attrs.field(default=(128, 128, 128), validator=cb.positive)
    """The width of each block. They must be equal."""
    batch_size: int = attrs.field(default=64, validator=cb.positive)
    learning_rate: float = attrs.field(default=1e-4, validator=cb.positive)
    context: int = attrs.field(default=20, validator=cb.between(1, 1000))
    heads: int = attrs.field(default=1, validator=cb.positive)
    dropout: float = attrs.field(default=0.1, validator=cb.between(0, 0.9))
    weight_decay: float = attrs.field(default=1e-4, validator=cb.between(0))
    max_norm: float = attrs.field(default=0.25, validator=cb.positive)
    target_return: float | None = None
    """None is that of the best episode that it has learned from."""

    def __attrs_post_init__(self) -> None:
        if len(set(self.hidden)) != 1 or self.hidden[0] % self.heads:
            raise cb.InputError(f"hidden: must be equal widths that {self.heads} heads divide, not {list(self.hidden)}")

    @property
    def window(self) -> cb.Reach:
        return cb.Reach(before=self.context - 1)

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        module = Transformer(spec, self.hidden[0], len(self.hidden), self.heads, self.dropout)
        return {"actor": cb.Part("actor", module, weight_decay=self.weight_decay, inputs=history)}

    def schedule(self) -> cb.Schedule:
        return (cb.Fit("actor", self.loss, max_norm=self.max_norm),)

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        output, logged, mask = nets.actor(*history(batch), True), batch.window.steps.action, batch.window.mask
        errors = -output.log_prob(logged) if isinstance(output, cb.Categorical) else (output - logged).square().mean(-1)
        return (errors * mask).sum(1) / mask.sum(1)

    def acting(self, spec: cb.Spec) -> cb.Acting:
        carry = self.context * (1 + spec.observation_size + spec.action_size)
        return cb.Acting(carry=carry, aim="best" if self.target_return is None else self.target_return)

    def act_in_episode(self, nets: cb.Nets, observation: Tensor, moment: cb.Moment) -> tuple[Tensor, Tensor]:
        """The carry is the last window, in which each step holds the action before it."""
        past = moment.carry.unflatten(1, (self.context, -1))
        to_go = torch.where(moment.step == 0, moment.aim, past[:, -1, 0] - moment.last_reward)
        now = torch.cat([to_go[:, None], observation, moment.last_action], -1)
        steps = torch.cat([past[:, 1:], now[:, None]], 1)
        observations, earlier_actions = steps[..., 1 : 1 + observation.shape[1]], steps[..., 1 + observation.shape[1] :]
        actions = torch.cat([earlier_actions[:, 1:], earlier_actions[:, :1]], 1)  # the last is never attended to
        time = moment.step[:, None] + torch.arange(1 - self.context, 1, device=steps.device)
        output = nets.actor(observations, actions, steps[..., 0], time, (time >= 0).to(steps.dtype))
        return output.mode if isinstance(output, cb.Categorical) else output, steps.flatten(1)
