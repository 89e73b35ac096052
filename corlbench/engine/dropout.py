"""Dropout that can be stacked, compiled and resumed: its masks are a hash of a number that comes with the batch."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_FIRST, _SECOND, _CALL = 0x7FEB352D, 0x2C1B3C6D, 0x3C6EF372
_LEVELS = 2**16


class SeededDropout:
    """It takes over every `nn.Dropout` in the modules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        layers = [layer for module in modules for layer in module.modules() if type(layer) is nn.Dropout and layer.p]
        for layer in layers:
            layer.forward = functools.partial(self._drop, layer)  # type: ignore[method-assign]
        self.is_used = bool(layers)
        self._key: Tensor | None = None

    def seed(self, uniform: Tensor, use: int) -> None:
        """From a number in ±1. Losses that share it give another `use` each."""
        self._key, self._calls = (uniform * 2**30).int(), 1000 * use

    def _drop(self, layer: nn.Dropout, values: Tensor) -> Tensor:
        if self._key is None or not layer.training:
            return values
        self._calls += 1
        hashed = torch.arange(values.numel(), dtype=torch.int32, device=values.device).view(values.shape)
        hashed = (hashed + (self._key ^ (self._calls * _CALL % 2**31))) * _FIRST
        hashed = (hashed ^ (hashed >> 15)) * _SECOND
        is_kept = (hashed >> 16) >= round(layer.p * _LEVELS) - _LEVELS // 2
        return torch.where(is_kept, values * (1 / (1 - layer.p) if layer.p < 1 else 0.0), 0)
