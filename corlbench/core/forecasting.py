"""The base class of forecasters, which the drift methods and the strategy `forecast` share."""

import abc
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array

Weigh = Callable[[Tensor], Tensor]
"""From the confidence [..., K] in each observation to weights ζ [..., K], differentiably. The forecast is Σ ζ·y."""


class Forecaster(abc.ABC):
    """A forecast that is a weighted sum of past observations. Subclass it with attrs."""

    version: ClassVar[int] = 1
    """Raise it when a change alters its results. Rows of different versions are kept apart."""

    @property
    def unknowns(self) -> int:
        """How many numbers it fits. A learner waits until it has more observations than this."""
        return 0

    @abc.abstractmethod
    def at(self, past: Tensor, future: Tensor) -> Weigh:
        """Prepare to forecast the mean at the times `future` from observations at `past`, all float64 in [0, 1)."""

    def slopes(self, past: Tensor, future: Tensor, values: Tensor) -> Callable[[Tensor], Tensor]:
        """From confidences to the forecast's derivative in each. Override it only if a closed form is faster."""
        weigh = self.at(past, future)
        return torch.func.grad(lambda confidence: (weigh(confidence) * values).sum())

    def weights(self, numbers: Array, elapsed: int, ahead: int = 1) -> Tensor:
        """The weights of equally trusted observations."""
        return self.at(*scaled_times(numbers, elapsed, ahead))(torch.ones(len(numbers), dtype=torch.float64))

    def weights_for(self, numbers: Array, elapsed: int, series: Tensor) -> Tensor:
        """The same for the next time, given many series [observations, n] to be forecast, from which it may learn."""
        return self.weights(numbers, elapsed)


def scaled_times(numbers: Array, elapsed: int, ahead: int) -> tuple[Tensor, Tensor]:
    """The times in [0, 1) of observations numbered from 0, and of the `ahead` that follow the `elapsed` ones.

    A margin of 5% keeps the future off the interval's end, where a cosine basis has no slope.
    """
    span = elapsed + ahead + elapsed // 20
    return torch.from_numpy(numbers / span), torch.from_numpy(np.arange(elapsed, elapsed + ahead) / span)
