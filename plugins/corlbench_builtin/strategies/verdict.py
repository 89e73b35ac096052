"""Judging a new dataset against the memory, from the data alone.

Whole datasets are compared, not episodes, so that luck averages out.
"""

import enum
import itertools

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
_NEIGHBOURS = 5
_TINY = 1e-6


class Verdict(enum.Enum):
    BETTER = enum.auto()
    WORSE = enum.auto()
    DRIFTED = enum.auto()
    """The returns changed and the behaviour did not, so the world did."""
    UNRANKED = enum.auto()
    """The returns are alike, or the episodes start in different places and cannot be compared."""


def judge(pool: cb.Pool) -> Verdict:
    pool = pool.of_task(pool.current_task)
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
    if count > 1 and max(novelty(*pair) for pair in itertools.permutations(batches)) < LEAST_NOVELTY:
        return Verdict.DRIFTED
    return Verdict.BETTER if win_rate > 0.5 else Verdict.WORSE


def start_alike(old: Tensor, new: Tensor) -> bool:
    """Whether states lie little further from the other set than from their own: the energy distance is small."""
    between = torch.cdist(old.double(), new.double()).mean().item()
    within = np.mean([torch.pdist(states).mean().item() for states in (old, new) if len(states) > 1])
    # Chance gives an excess of at most (χ² − 1)/2 · (1/m + 1/n), with one degree of freedom. This is its 99% point.
    chance = 2.8 * (1 / len(old) + 1 / len(new))
    return bool(between <= within * (1 + max(0.1, chance)) + _TINY)


def novelty(batch: cb.Batch, other: cb.Batch) -> float:
    """How many times worse the other side explains a batch's rows than its own side does, by either measure.

    Its own side is its later half, which is other episodes: a row's next step is always near.
    """
    half = len(batch.reward) // 2
    rows = batch.observation[:half], batch.action[:half]
    across = _misfits(*rows, other.observation[:half], other.action[:half])
    within = _misfits(*rows, batch.observation[half:], batch.action[half:])
    return float(((across + _TINY) / (within + _TINY)).max())


def _misfits(observations: Tensor, actions: Tensor, known_observations: Tensor, known_actions: Tensor) -> Tensor:
    """The distance to the nearest known row, and the squared error of guessing actions from the nearest states.

    Many observations drown the first, and noisy actions the second.
    """
    apart = torch.cdist(observations, known_observations)
    distances = torch.hypot(apart, torch.cdist(actions, known_actions)).amin(1)
    guesses = known_actions[apart.topk(min(_NEIGHBOURS, len(known_actions)), largest=False).indices].mean(1)
    return torch.stack([distances.mean(), (guesses - actions).square().mean()])


def _spread(rows: cb.Array, most: int) -> cb.Array:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=int)]
