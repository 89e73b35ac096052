"""Generative replay: a model of past transitions stands in for the memory."""

from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np
import torch
from torch import Tensor, nn

import corlbench as cb
from corlbench_builtin.strategies.replay import share_for_memory

_MOST_LOG_STD = 6.0


class Generator(nn.Module):
    """A variational autoencoder of whole transitions, which is told their task."""

    def __init__(self, spec: cb.Spec, hidden: Sequence[int], latents: int) -> None:
        super().__init__()
        tasks, self.readings = len(spec.tasks), spec.observation_size - len(spec.tasks)
        size = 2 * self.readings + spec.action_size + 2
        self.encoder = cb.MLP(size + tasks, hidden, 2 * latents)
        self.decoder = cb.MLP(latents + tasks, hidden, size)

    def forward(self, noise: Tensor, given: Tensor | cb.Batch) -> Tensor | tuple[Tensor, Tensor]:
        """For task ids, new rows. For a batch, each row's squared error and the KL divergence of its code."""
        if isinstance(given, Tensor):
            return self.decoder(torch.cat([noise, given], -1))[0]
        readings, ids = given.observation[:, : self.readings], given.observation[:, self.readings :]
        outcome = [given.next_observation[:, : self.readings], given.reward[:, None], given.terminated[:, None]]
        rows = torch.cat([readings, given.action, *outcome], -1)
        mean, log_std = self.encoder(torch.cat([rows, ids], -1))[0].chunk(2, -1)
        log_std = _MOST_LOG_STD * (log_std / _MOST_LOG_STD).tanh()
        made = self.decoder(torch.cat([mean + log_std.exp() * noise, ids], -1))[0]
        return (made - rows).square().sum(-1), ((mean.square() + (2 * log_std).exp() - 1) / 2 - log_std).sum(-1)


@attrs.frozen(kw_only=True)
class GenerativeReplay(cb.Strategy):
    """Keep no data: train a generator beside the algorithm, and replay its rows in later stages."""

    search_space = {"share": {"low": 0.1, "high": 0.9}, "spread": cb.log_range(0.05, 1)}

    share: float = attrs.field(default=0.5, validator=cb.between(0, 1, exclusive=True))
    transitions: int = attrs.field(default=20_000, validator=cb.positive)
    """Made up for each stage, in equal numbers for the earlier tasks."""
    actions: Literal["policy", "generator"] = "policy"
    """Who gives the made-up rows their actions."""
    hidden: tuple[int, ...] = attrs.field(default=(128, 128), validator=cb.positive)
    latents: int = attrs.field(default=8, validator=cb.positive)
    spread: float = attrs.field(default=0.5, validator=cb.positive)
    """The standard deviation of a row about the decoder's output, in the engine's units."""
    learning_rate: float = attrs.field(default=1e-3, validator=cb.positive)

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        return {"generator": cb.Part("aux", Generator(spec, self.hidden, self.latents), self.learning_rate)}

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        return {"generator": cb.Noise((self.latents,))}

    def schedule(self) -> cb.Schedule:
        return (cb.Fit("generator", self.loss),)

    def loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        error, divergence = nets.generator(batch.noise["generator"], batch)
        return error / (2 * self.spread**2) + divergence

    def rows(self, past: cb.PastView) -> cb.Batch:
        spec, tasks = past.spec, np.resize(np.unique(past.tasks), self.transitions)
        ids, noise = (
            torch.tensor(values, dtype=torch.float32, device=past.device)
            for values in (
                tasks[:, None] == np.arange(len(spec.tasks)),
                past.random.standard_normal((self.transitions, self.latents)),
            )
        )
        readings = spec.observation_size - len(spec.tasks)
        made = past.nets.generator(noise, ids).split([readings, spec.action_size, readings, 1, 1], -1)
        observation, following = torch.cat([made[0], ids], -1), torch.cat([made[2], ids], -1)
        action = past.act(observation) if self.actions == "policy" else made[1]
        if spec.discrete:
            action = nn.functional.one_hot(action.argmax(-1), spec.action_size).float()
        return cb.Batch(
            observation, action, made[3][:, 0], following, past.act(following), (made[4][:, 0] > 0.5).float()
        )

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        return share_for_memory(self.share, pool)
