"""Transitions as rows of one table, so that drawing a batch is a single gather."""

from collections.abc import Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

from corlbench.engine.scaling import Scaler
from corlbench.episodes import Episodes
from corlbench.protocols import Spec


@attrs.frozen
class Batch:
    """Transitions in the engine's units: observations and rewards scaled, actions in ±1 or one-hot."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    next_action: Tensor
    """The dataset's next action. An episode's last step repeats its own."""
    terminated: Tensor
    """1 at a true terminal state and 0 elsewhere, time limits included."""
    noise: Mapping[str, Tensor] = attrs.field(factory=dict)

    @classmethod
    def unpack(cls, rows: Tensor, spec: Spec, noise: Mapping[str, Tensor] | None = None) -> "Batch":
        sizes = [spec.observation_size, spec.action_size] * 2 + [1, 1]
        observation, action, next_observation, next_action, reward, terminated = rows.split(sizes, -1)
        return cls(observation, action, reward[..., 0], next_observation, next_action, terminated[..., 0], noise or {})


def row_size(spec: Spec) -> int:
    return 2 * (spec.observation_size + spec.action_size + 1)


def pack(episodes: Episodes, scaler: Scaler) -> Tensor:
    """The table that `Batch.unpack` reads, with a row per transition."""
    observations, actions = scaler.observations(episodes.observations), scaler.actions(episodes.actions)
    position, last = episodes.observation_of_step, np.cumsum(episodes.lengths) - 1
    following = np.arange(1, episodes.transitions + 1)
    following[last] = last
    terminated = np.zeros(episodes.transitions)
    terminated[last] = episodes.terminated
    columns = [
        observations[position],
        actions,
        observations[position + 1],
        actions[following],
        episodes.rewards[:, None] * scaler.reward_scale,
        terminated[:, None],
    ]
    return torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32))
