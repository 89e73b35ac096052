"""Drawing the rows and the noise for a block of updates, outside the compiled graph."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.engine.schedule import Noise
from corlbench.util.seeding import derive_seed


def weight_runs(weights: Array) -> Array:
    """Compress per-row weights into the knots [2, n] of their inverse distribution function.

    Weights are mostly equal over long runs of rows, so drawing costs the same for any size of dataset.
    """
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0):
        raise ValueError("sampling weights must be finite, not negative, and not all zero")
    edges = np.concatenate([[0], np.flatnonzero(np.diff(weights)) + 1, [len(weights)]])
    mass = np.concatenate([[0], np.cumsum(weights[edges[:-1]] * np.diff(edges))])
    return np.stack([mass / mass[-1], edges])


def draw_rows(knots: Array, uniform: Array) -> Array:
    """Row numbers for uniform numbers in [0, 1)."""
    mass, edges = knots
    run = np.searchsorted(mass, uniform, side="right") - 1
    size = np.diff(edges)[run]
    within = (uniform - mass[run]) / np.diff(mass)[run] * size
    return (edges[run] + np.minimum(within, size - 1)).astype(np.int64)


def draw_noise(
    noise: Mapping[str, Noise], shape: tuple[int, ...], *key: int | str, device: str = "cpu"
) -> dict[str, Tensor]:
    """A GPU draws its own, since one core could not keep up with it."""
    drawn = {}
    for name, kind in noise.items():
        generator = torch.Generator("cpu" if device == "meta" else device).manual_seed(derive_seed(*key, name))
        empty = torch.empty(*shape, *kind.shape, device=device)
        normal = kind.distribution == "normal"
        drawn[f"noise/{name}"] = (
            empty.normal_(generator=generator) if normal else empty.uniform_(-1, 1, generator=generator)
        )
    return drawn
