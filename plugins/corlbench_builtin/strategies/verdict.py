"""Judging a new dataset against the memory, from the data alone.

Whole datasets are compared, not episodes, so that luck averages out.
"""

import enum

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import corlbench as cb

SIGNIFICANCE = 0.05
LEAST_WIN_RATE = 0.75
"""How often an episode of one dataset must beat an episode of the other."""
LEAST_NOVELTY = 1.75
"""Of another behaviour's rows. One behaviour under gradual drift stays below it."""
_STARTS, _ROWS = 256, 2048
"""At most this many from each side are looked at."""
_TINY = 1e-6


class Verdict(enum.Enum):
    BETTER = enum.auto()
    WORSE = enum.auto()
    DRIFTED = enum.auto()
    """The returns changed and the behaviour did not, so the world did."""
    UNRANKED = enum.auto()
    """The returns are alike, or the episodes start in different places and cannot be compared."""


def judge(pool: cb.Pool) -> Verdict:
    if not pool.remembered.any():
        return Verdict.BETTER
    sides = (pool.remembered, ~pool.remembered)
    old, new = (pool.returns[side] for side in sides)
    test = stats.mannwhitneyu(new, old)
    win_rate = test.statistic / (len(new) * len(old))
    if not (test.pvalue / 2 < SIGNIFICANCE and max(win_rate, 1 - win_rate) >= LEAST_WIN_RATE):
        return Verdict.UNRANKED
    if not start_alike(*(pool.batch(_spread(pool.first_rows[side], _STARTS)).observation for side in sides)):
        return Verdict.UNRANKED
    count = min(_ROWS, *(pool.lengths[side].sum() for side in sides))
    batches = (pool.batch(_spread(np.flatnonzero(pool.per_row(side)), count)) for side in sides)
    old_rows, new_rows = (torch.cat([batch.observation, batch.action], 1) for batch in batches)
    if count > 1 and max(novelty(old_rows, new_rows), novelty(new_rows, old_rows)) < LEAST_NOVELTY:
        return Verdict.DRIFTED
    return Verdict.BETTER if win_rate > 0.5 else Verdict.WORSE


def start_alike(old: Tensor, new: Tensor) -> bool:
    """Whether states lie little further from the other set than from their own: the energy distance is small."""
    between = torch.cdist(old.double(), new.double()).mean().item()
    within = np.mean([torch.pdist(states).mean().item() for states in (old, new) if len(states) > 1])
    # Chance gives an excess of at most (χ² − 1)/2 · (1/m + 1/n), with one degree of freedom. This is its 99% point.
    chance = 2.8 * (1 / len(old) + 1 / len(new))
    return bool(between <= within * (1 + max(0.1, chance)) + _TINY)


def novelty(rows: Tensor, others: Tensor) -> float:
    """How many times further the rows are from the nearest of the others than from the nearest of their own.

    Their own come from the later half, which is other episodes: a row's next step is always near.
    """
    half = len(rows) // 2
    across, within = (torch.cdist(rows[:half], among).amin(1).mean().item() for among in (others[:half], rows[half:]))
    return float((across + _TINY) / (within + _TINY))


def _spread(rows: cb.Array, most: int) -> cb.Array:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=int)]
