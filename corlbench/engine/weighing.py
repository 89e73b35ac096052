"""Asking the strategies how much each row counts, and drawing from a dataset by their answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.engine.memory import Memory
from corlbench.engine.pool import Pool
from corlbench.engine.sampling import draw_rows, weight_runs
from corlbench.engine.strategy import defining
from corlbench.util.seeding import random_generator

Weights = dict[str, Array]
"""Of a pool's rows: "knots" to draw them by and, if a strategy gives any, their "loss" weights and "rewards"."""


def checked(values: Array, count: int, method: str, unit: str) -> Array:
    values = np.asarray(values, dtype=np.float64)
    if values.shape != (count,):
        raise ValueError(f"`{method}` must give one number per {unit} ({count}), not the shape {values.shape}")
    return values


def weigh(pool: Pool, setup: Setup, diverged: Sequence[int]) -> Weights:
    """They may rest on the critics as they now are, so checkpoints hold them."""
    strategies, rows = () if pool.seed in diverged else setup.strategies, int(pool.lengths.sum())
    factors = {
        method: [checked(getattr(s, method)(pool), rows, method, "row") for s in defining(method, strategies)]
        for method in ("sampling_weights", "loss_weights")
    }
    sampling = factors["sampling_weights"] or [pool.per_row(~pool.remembered).astype(np.float64)]
    weights = {"knots": weight_runs(np.prod(sampling, axis=0))}
    if defining("loss_weights", setup.strategies):
        weights["loss"] = np.prod([np.ones(rows), *factors["loss_weights"]], axis=0).astype(np.float32)
    return weights


def relabel(pool: Pool, setup: Setup, diverged: Sequence[int]) -> Weights:
    """By the first strategy that has other rewards to give."""
    for strategy in defining("rewards", () if pool.seed in diverged else setup.strategies):
        if (rewards := strategy.rewards(pool)) is not None:
            return {"rewards": checked(rewards, int(pool.lengths.sum()), "rewards", "row").astype(np.float32)}
    return {}


def saved(per_seed: Sequence[dict[str, Array]]) -> list[dict[str, Any]]:
    return [{name: torch.tensor(array) for name, array in arrays.items()} for arrays in per_seed]


def restored(per_seed: Sequence[dict[str, Any]]) -> list[dict[str, Array]]:
    return [{name: tensor.numpy().copy() for name, tensor in tensors.items()} for tensors in per_seed]


class DatasetSource:
    def __init__(self, seeds: Sequence[int], memory: Memory, weights: Sequence[Weights]) -> None:
        self._seeds, self._weights = seeds, weights
        self._row_numbers = list(map(memory.row_numbers, range(len(seeds))))

    def choose(self, position: int, moment: int, block: int, shape: tuple[int, int]) -> dict[str, Array]:
        weights, random = self._weights[position], random_generator(self._seeds[position], "rows", moment, block)
        chosen = draw_rows(weights["knots"], random.random(shape))
        drawn = {"rows": self._row_numbers[position][chosen]}
        return drawn | {"loss_weights": weights["loss"][chosen]} if "loss" in weights else drawn
