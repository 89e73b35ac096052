"""Noticing from the data alone that the world has changed, and forecasting its rewards."""

import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.regression import TINY, Basis, fit, sample, spread

LEAST_MISFIT = 4
"""How many times worse a model of the present must predict old rows than the new rows nearest to them."""
LEAST_OVERLAP = 0.3
"""The share of old rows that must lie among the new ones. Elsewhere a model errs though nothing has changed."""
_NOTICEABLE = 0.002
"""Of a quantity's variance. Smaller errors do not count."""
_ROWS, _FEWEST_ROWS, _MOST_STAGES, _CHUNK = 2000, 50, 24, 8192
_COLUMNS = ("observation", "action", "next_observation", "reward")


@attrs.frozen(eq=False)
class Change:
    current: cb.Array
    """For each episode: whether it is from a world that moves as the present one does."""
    rewards_moved: bool
    """Whether any of those was paid differently."""


def find_change(pool: cb.Pool) -> Change:
    """In one task's pool."""
    everything = np.ones(len(pool.stages), bool)
    if min(pool.lengths[side].sum() for side in (pool.remembered, ~pool.remembered)) < 4 * _FEWEST_ROWS:
        return Change(everything, False)
    old_rows = spread(np.flatnonzero(pool.per_row(pool.remembered)), _ROWS)
    misfits = _Misfits(sample(pool, ~pool.remembered, _ROWS), pool.batch(old_rows))
    stage_of_row, stages = pool.per_row(pool.stages)[old_rows], np.unique(pool.stages[pool.remembered])
    # A stage with too few rows to judge goes with the whole memory.
    rows = [own if (own := stage_of_row == stage).sum() > 2 * _FEWEST_ROWS else stage_of_row > 0 for stage in stages]
    is_lost = np.array([misfits.differ("moves", own) for own in rows])
    rewards_moved = any(misfits.differ("rewards", own) for own, lost in zip(rows, is_lost, strict=True) if not lost)
    return Change(~np.isin(pool.stages, stages[is_lost]), rewards_moved)


class _Misfits:
    """The errors of models of half the new rows: on each old row, and on the nearest of the other half."""

    def __init__(self, new: cb.Batch, old: cb.Batch) -> None:
        half, count = len(new.reward) // 2, len(new.reward)
        both = {name: torch.cat([getattr(new, name), getattr(old, name)]) for name in _COLUMNS}
        causes = torch.cat([both["observation"], both["action"]], 1)
        seen, unseen, earlier = Basis(causes[:count]).standardised(causes).tensor_split([half, count])
        reach = torch.cdist(unseen, seen).amin(1).quantile(0.75)
        self._is_near = (torch.cdist(earlier, seen).amin(1) <= reach + TINY).numpy()
        nearest = half + torch.cdist(earlier, unseen).argmin(1)
        moves = both["next_observation"] - both["observation"]
        laws = {"moves": (causes, moves), "rewards": (torch.cat([causes, moves], 1), both["reward"][:, None])}
        self._errors = {}
        for name, (inputs, targets) in laws.items():
            features = Basis(inputs[:count])(inputs)
            errors = (features @ fit(features[:half], targets[:half]) - targets).square()
            errors += _NOTICEABLE * targets[:count].var(0) + TINY
            errors = (errors / errors[half:count].mean(0)).mean(1)
            self._errors[name] = errors[count:].numpy(), errors[nearest].numpy()

    def differ(self, law: str, rows: cb.Array) -> bool:
        near = rows & self._is_near
        if near.sum() < max(_FEWEST_ROWS, LEAST_OVERLAP * rows.sum()):
            return False
        of_old, of_new = (np.median(errors[near]) for errors in self._errors[law])
        return bool(of_old > LEAST_MISFIT * of_new)


def forecast_rewards(pool: cb.Pool, current: cb.Array, forecaster: cb.Forecaster) -> cb.Array:
    """What each row of one task's pool would be paid in the next stage: a signed sum of each stage's prediction."""
    sizes = np.bincount(pool.stages, pool.lengths * current)
    stages = np.flatnonzero(sizes >= 4 * _FEWEST_ROWS)[-_MOST_STAGES:]
    batches = [sample(pool, pool.stages == stage, _ROWS) for stage in stages]
    examples = _circumstances(sample(pool, current, _ROWS))
    basis, best = Basis(examples), max(batch.reward.max().item() for batch in batches)
    taught = [(basis(_circumstances(batch)), batch.reward) for batch in batches]
    models = min((_RewardModels(taught, best, squared) for squared in (False, True)), key=lambda own: own.error)
    series = models.coefficients @ basis(examples).T
    forecast = forecaster.weights_for(stages - 1, pool.current_stage, series.double()).float() @ models.coefficients
    chunks = np.array_split(np.arange(pool.lengths.sum()), 1 + pool.lengths.sum() // _CHUNK)
    shortfalls = torch.cat([basis(_circumstances(pool.batch(rows))) @ forecast for rows in chunks])
    if models.squared:  # cutting negative squares off at 0 would flatten the peak
        shortfalls -= shortfalls.min().clamp(max=0)
    return models.rewards(shortfalls).numpy()


class _RewardModels:
    """For each stage, a model of how far a reward falls short of the best, or of the square of that.

    Minus a distance has a kink at the goal, and no signed sum moves a kink. The square is linear in the goal's place.
    """

    def __init__(self, taught: list[tuple[Tensor, Tensor]], best: float, squared: bool) -> None:
        self._best, self.squared = best, squared
        self.coefficients = torch.stack([fit(rows, (best - paid) ** (1 + squared)) for rows, paid in taught])
        fitted = zip(taught, self.coefficients, strict=True)
        self.error = sum((self.rewards(rows @ own) - paid).square().sum().item() for (rows, paid), own in fitted)

    def rewards(self, predictions: Tensor) -> Tensor:
        return self._best - (predictions.clamp(min=0).sqrt() if self.squared else predictions)


def _circumstances(batch: cb.Batch) -> Tensor:
    return torch.cat([batch.observation, batch.action, batch.next_observation, batch.terminated[:, None]], 1)
