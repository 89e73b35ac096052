"""Importance sampling on log-ratios log π/β and rewards, both [seeds, horizon, episodes]."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

import corlbench as cb


def discounted(played: cb.Rollouts, discount: float) -> Tensor:
    rewards = torch.from_numpy(played.rewards).double().mT
    return (rewards * discount ** torch.arange(rewards.shape[1], dtype=torch.float64)[:, None]).contiguous()


def per_decision(log_ratios: Tensor, rewards: Tensor, clip: float) -> Tensor:
    """Ĵ_i = Σ_t ρ_i(t)·r_t, where ρ is the running product of the ratios, clipped."""
    return _terms(log_ratios, rewards, clip).sum(1)


def per_decision_slopes(log_ratios: Tensor, rewards: Tensor, clip: float) -> Tensor:
    """Σ_{l≥t} ρ(l)·r_l, the factor on ∇log π_t. As in the paper, a clipped episode still has a gradient."""
    terms = _terms(log_ratios, rewards, clip)
    return terms.flip(1).cumsum(1).flip(1) if terms.shape[1] > 1 else terms


def _terms(log_ratios: Tensor, rewards: Tensor, clip: float) -> Tensor:
    running = log_ratios.cumsum(1) if log_ratios.shape[1] > 1 else log_ratios
    return running.clamp(max=math.log(clip)).exp() * rewards


def confidence(log_ratios: Tensor, clip: float) -> tuple[Tensor, cb.Array]:
    """Whole-episode ratios, clipped, and which of them were not.

    They are divided by their largest, which leaves a weighted fit as it is but stops them all vanishing.
    """
    steps = log_ratios.numpy()
    whole = np.minimum(steps.sum(1) if steps.shape[1] > 1 else steps[:, 0], math.log(clip))
    return torch.from_numpy(whole - whole.max(1, keepdims=True)).exp().double(), whole < math.log(clip)


def weighted_slopes(log_ratios: Tensor, clip: float, of_confidence: Callable[[Tensor], Tensor]) -> Tensor:
    """The chain rule from confidences back to log-ratios. A clipped episode has no gradient."""
    ratios, unclipped = confidence(log_ratios, clip)
    return torch.from_numpy((of_confidence(ratios).numpy() * ratios.numpy() * unclipped)[:, None])
