"""Every episode that each seed has played."""

import numpy as np
import torch
from torch import Tensor

import corlbench as cb


class History:
    def __init__(self) -> None:
        self.count = 0
        self._columns: dict[str, cb.Array] = {}

    def add(self, rollouts: cb.Rollouts) -> None:
        end = self.count + rollouts.rewards.shape[1]
        for name in ("observations", "actions", "rewards", "log_probs", "alive"):
            values = getattr(rollouts, name)
            stored = self._columns.get(name, values[:, :0])
            if stored.shape[1] < end:  # doubling keeps the copying linear
                stored = np.concatenate([stored, np.zeros_like(stored), np.zeros_like(values)], axis=1)
            stored[:, self.count : end] = values
            self._columns[name] = stored
        self.count = end

    def rollouts(self, numbers: cb.Array) -> cb.Rollouts:
        return cb.Rollouts(**{name: stored.take(numbers, axis=1) for name, stored in self._columns.items()})

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.tensor(stored[:, : self.count]) for name, stored in self._columns.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._columns = {name: stored.numpy() for name, stored in state.items()}
        self.count = state["rewards"].shape[1] if state else 0
