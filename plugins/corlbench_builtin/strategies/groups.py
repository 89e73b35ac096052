"""Finding the episodes of the best behaviour in a pool, from the data alone.

A cut is made on one kind of evidence and must be confirmed on another, so that luck is not taken for skill.
"""

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.by_return import best_split
from corlbench_builtin.strategies.regression import TINY, Basis, fit, spread

SIGNIFICANCE = 0.025
LEAST_WIN_RATE, LEAST_RECOGNITION = 0.75, 0.9
"""How often an episode of the upper group must beat one of the lower: in its return, or in looking like its group."""
LEAST_EVIDENCE = 10
"""In nats. Choosing a share p of one behaviour's episodes makes each only about log(1/p) likelier."""
_STARTS, _EPISODES, _ROWS = 256, 64, 4096
"""At most this many from each group are looked at."""
_LEAST_VARIANCE = 1e-3


def best_group(pool: cb.Pool, among: cb.Array) -> cb.Array:
    """Narrow a mask of one task's episodes for as long as a better group stands out."""
    while (upper := _by_return(pool, among)) is not None or (upper := _by_age(pool, among)) is not None:
        among = upper
    return among


def _by_return(pool: cb.Pool, among: cb.Array) -> cb.Array | None:
    """The higher returns, if their actions show them to come from another behaviour."""
    upper = among.copy()
    upper[among] = best_split(pool.returns[among], pool.lengths[among])[0]
    lower = among & ~upper
    return upper if lower.any() and _comparable(pool, upper, lower) and behave_apart(pool, upper, lower) else None


def _by_age(pool: cb.Pool, among: cb.Array) -> cb.Array | None:
    """The new episodes or the remembered ones, if their returns are clearly the higher."""
    new, old = among & ~pool.remembered, among & pool.remembered
    for upper, lower in ((new, old), (old, new)) if new.any() and old.any() else ():
        if _clearly_above(pool.returns[upper], pool.returns[lower], LEAST_WIN_RATE) and _comparable(pool, upper, lower):
            return upper
    return None


def _clearly_above(upper: cb.Array, lower: cb.Array, least_rate: float) -> bool:
    test = stats.mannwhitneyu(upper, lower, alternative="greater")
    return bool(test.pvalue < SIGNIFICANCE and test.statistic >= least_rate * len(upper) * len(lower))


def _comparable(pool: cb.Pool, *groups: cb.Array) -> bool:
    return start_alike(*(pool.batch(spread(pool.first_rows[group], _STARTS)).observation for group in groups))


def start_alike(old: Tensor, new: Tensor) -> bool:
    """Whether states lie little further from the other set than from their own: the energy distance is small."""
    between = torch.cdist(old.double(), new.double()).mean().item()
    within = np.mean([torch.pdist(states).mean().item() for states in (old, new) if len(states) > 1] or [0])
    # Chance gives an excess of at most (χ² − 1)/2 · (1/m + 1/n), with one degree of freedom. This is its 99% point.
    chance = 2.8 * (1 / len(old) + 1 / len(new))
    return bool(between <= within * (1 + max(0.1, chance)) + TINY)


def behave_apart(pool: cb.Pool, upper: cb.Array, lower: cb.Array) -> bool:
    """Whether a model of each group's actions tells which group the episodes that it has not seen are from."""
    rows = [_pieces(pool, group) for group in (upper, lower)]
    if min(map(len, rows)) < 2:
        return False
    features, actions, piece_of_row = _examples(pool, [*rows[0], *rows[1]])
    is_upper, log_ratios = piece_of_row < len(rows[0]), np.zeros(len(piece_of_row))
    for sign, own in ((1, is_upper), (-1, ~is_upper)):
        errors = _held_out_errors(features, actions, piece_of_row, own)
        variances = errors[torch.from_numpy(own)].mean(0) + _LEAST_VARIANCE
        log_ratios -= sign / 2 * (errors / variances + variances.log()).sum(1).numpy()
    of_upper, of_lower = np.split(np.bincount(piece_of_row, log_ratios) / np.bincount(piece_of_row), [len(rows[0])])
    evidence = (np.median(of_upper) - np.median(of_lower)) / 2 * np.median(pool.lengths[upper])
    return evidence > LEAST_EVIDENCE and _clearly_above(of_upper, of_lower, LEAST_RECOGNITION)


def _pieces(pool: cb.Pool, group: cb.Array) -> list[cb.Array]:
    """Some rows of each of some episodes. A lone episode's halves count as two."""
    episodes = spread(np.flatnonzero(group), _EPISODES)
    spans = zip(pool.first_rows[episodes], pool.lengths[episodes], strict=True)
    pieces = [spread(np.arange(first, first + length), _ROWS // len(episodes)) for first, length in spans]
    return pieces if len(pieces) > 1 or len(pieces[0]) < 2 else np.array_split(pieces[0], 2)


def exploration(pool: cb.Pool, group: cb.Array) -> tuple[float, float]:
    """The share of its actions' variance that the states do not explain, and the part of it in rare departures."""
    if len(pieces := _pieces(pool, group)) < 2:
        return 1.0, 0.0
    features, actions, piece_of_row = _examples(pool, pieces)
    errors = _held_out_errors(features, actions, piece_of_row, np.ones(len(actions), bool)).sum(1)
    shares, size = errors / (actions.var(0).sum() + TINY), actions.shape[1]
    if_normal = shares.median().item() * size / stats.chi2.median(size)
    return shares.mean().item(), shares.mean().item() - if_normal


def luck(pool: cb.Pool, group: cb.Array) -> float:
    """The share of its rewards' variance that the states and actions do not explain."""
    if len(pieces := _pieces(pool, group)) < 2:
        return 0.0
    batch, piece_of_row = _numbered(pool, pieces)
    causes, rewards = torch.cat([batch.observation, batch.action], 1), batch.reward[:, None]
    errors = _held_out_errors(Basis(causes)(causes), rewards, piece_of_row, np.ones(len(causes), bool))
    return errors.mean().item() / (rewards.var().item() + TINY)


def _numbered(pool: cb.Pool, pieces: list[cb.Array]) -> tuple[cb.Batch, cb.Array]:
    return pool.batch(np.concatenate(pieces)), np.repeat(np.arange(len(pieces)), list(map(len, pieces)))


def _examples(pool: cb.Pool, pieces: list[cb.Array]) -> tuple[Tensor, Tensor, cb.Array]:
    """For each row: its state's features, its action, and the number of its piece."""
    batch, piece_of_row = _numbered(pool, pieces)
    return Basis(batch.observation)(batch.observation), batch.action, piece_of_row


def _held_out_errors(features: Tensor, targets: Tensor, piece_of_row: cb.Array, taught: cb.Array) -> Tensor:
    """Each row's squared errors, under a model of the `taught` rows. Odd and even pieces predict each other."""
    guesses, is_odd = torch.empty_like(targets), piece_of_row % 2 == 1
    for unseen in (~is_odd, is_odd):
        guesses[unseen] = features[unseen] @ fit(features[taught & ~unseen], targets[taught & ~unseen])
    return (guesses.clamp(targets.min(), targets.max()) - targets).square()
