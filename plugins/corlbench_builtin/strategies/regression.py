"""Regression in closed form on random features: models that cost milliseconds, and none of the budget's updates."""

import numpy as np
import torch
from torch import Tensor

import corlbench as cb

TINY = 1e-6
_FEATURES, _RIDGE = 256, 2e-3


class Basis:
    """The inputs, and hinges through example rows. Most hinges read few inputs, as most laws do."""

    def __init__(self, examples: Tensor) -> None:
        random, size = np.random.default_rng(0), examples.shape[1]
        self._mean, self._spread = examples.mean(0), examples.std(0, correction=0).clamp(min=1e-3)
        read = np.resize([1, 1, 2, size], _FEATURES).clip(max=size)
        is_read = random.random((size, _FEATURES)).argsort(0) < read
        directions = is_read * random.standard_normal((size, _FEATURES))
        self._directions = torch.from_numpy(directions / np.linalg.norm(directions, axis=0)).float()
        anchors = self.standardised(examples[random.integers(len(examples), size=_FEATURES)])
        self._offsets = (anchors.T * self._directions).sum(0)

    def standardised(self, inputs: Tensor) -> Tensor:
        return (inputs - self._mean) / self._spread

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = self.standardised(inputs)
        return torch.cat(
            [torch.ones_like(inputs[:, :1]), inputs, (inputs @ self._directions - self._offsets).relu()], 1
        )


def fit(features: Tensor, targets: Tensor) -> Tensor:
    """Ridge regression's coefficients. Few rows are shrunk more, and the constant is not."""
    penalties = torch.full((features.shape[1],), _RIDGE * len(features) + 1e3 / len(features), dtype=torch.float64)
    penalties[0] = TINY
    gram = (features.T @ features).double() + penalties.diag()
    return torch.linalg.solve_ex(gram, (features.T @ targets).double()).result.float()


def spread(items: cb.Array, most: int) -> cb.Array:
    """No more than that many, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]


def sample(pool: cb.Pool, episodes: cb.Array, most: int) -> cb.Batch:
    """Rows of the episodes in a mask. They are in order, so that its two halves are of different episodes."""
    return pool.batch(spread(np.flatnonzero(pool.per_row(episodes)), most))
