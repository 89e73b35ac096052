"""Runs of rows from one episode. Its rows lie end to end in the table, so a window is a gather like any other.

A row's *place* is four numbers: the rows held before it and after it, its time, and its return to go.
"""

from collections.abc import Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.core.stream import Spec
from corlbench.engine.batch import Batch, Window
from corlbench.engine.schedule import Reach

PLACE_SIZE = 4


def rows_around(rows: Array, places: Array, reach: Reach) -> Array:
    """[..., length]"""
    before, after = places[..., :1].astype(np.int64), places[..., 1:2].astype(np.int64)
    return rows[..., None] + np.arange(-reach.before, reach.after + 1).clip(-before, after)


def windowed(rows: Tensor, places: Tensor, spec: Spec, reach: Reach, noise: Mapping[str, Tensor]) -> Batch:
    """From table rows [rows, length, ·]."""
    steps, (before, after, time, to_go) = Batch.unpack(rows, spec), places.split(1, -1)
    offsets = torch.arange(-reach.before, reach.after + 1, device=rows.device)
    mask = ((offsets >= -before) & (offsets <= after)).to(rows.dtype)
    rewards = mask * steps.reward
    earlier = (rewards[:, None, :] * (offsets < offsets[:, None])).sum(-1)
    window = Window(steps, mask, time + offsets, to_go + earlier[:, reach.before, None] - earlier)
    return attrs.evolve(Batch.unpack(rows[:, reach.before], spec, noise), window=window)


def alone(rows: Tensor, spec: Spec, reach: Reach | None, noise: Mapping[str, Tensor]) -> Batch:
    """From table rows [rows, ·] whose episodes are not known."""
    if reach is None:
        return Batch.unpack(rows, spec, noise)
    return windowed(
        rows[:, None].expand(-1, reach.length, -1), rows.new_zeros(len(rows), PLACE_SIZE), spec, reach, noise
    )
