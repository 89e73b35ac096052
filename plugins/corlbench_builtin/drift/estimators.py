"""Importance sampling on log-ratios log π/β and rewards, both [seeds, horizon, episodes]."""

import math

import torch
from torch import Tensor

import corlbench as cb


def discounted(played: cb.Rollouts, discount: float) -> Tensor:
    rewards = torch.from_numpy(played.rewards).double().mT
    return (rewards * discount ** torch.arange(rewards.shape[1], dtype=torch.float64)[:, None]).contiguous()


def per_decision(log_ratios: Tensor, rewards: Tensor, clip: float) -> Tensor:
    """Ĵ_i = Σ_t ρ_i(t)·r_t, where ρ is the running product of the ratios, clipped.

    As in the paper, its gradient is Σ_t ∇log π_t·Σ_{l≥t} ρ(l)·r_l, so a clipped episode still has one.
    """
    running = (log_ratios.cumsum(1) if log_ratios.shape[1] > 1 else log_ratios).double()
    excess = (running.detach() - math.log(clip)).clamp_(min=0)
    return ((running - excess).exp() * rewards).sum(1)


def confidence(log_ratios: Tensor, clip: float) -> Tensor:
    """Whole-episode ratios, clipped, over their largest: a long horizon then cannot make them all vanish."""
    whole = log_ratios.sum(1).clamp(max=math.log(clip))
    return (whole - whole.detach().amax(1, keepdim=True)).double().exp()
