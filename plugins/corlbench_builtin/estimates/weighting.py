"""Importance weights: how much likelier a policy was than the logging one to take each logged action."""

import math

import numpy as np

import corlbench as cb
from corlbench_builtin.estimates.evidence import Evidence


def log_matches(evidence: Evidence, chosen: cb.Array) -> cb.Array:
    """For one policy's actions at the held-out steps: its log-probability of the logged ones, in their own units.

    A continuous action never matches exactly, so the policy's is spread by a Gaussian that narrows as the log grows.
    """
    held = evidence.held
    if evidence.spec.discrete:
        return np.where(chosen == held.actions, 0, -np.inf)
    spreads = evidence.continuous_actions.spread
    varying = spreads > 0
    width = spreads[varying] * held.transitions ** (-1 / (varying.sum() + 4))
    gaps = (chosen - held.actions).reshape(held.transitions, -1)[:, varying] / width
    return (-np.square(gaps) / 2 - np.log(width * math.sqrt(2 * math.pi))).sum(1)


def effective_size(weights: cb.Array) -> float:
    """(Σw)² / Σw²: the number of equal weights that would give as sure a mean."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def importance_sampling(evidence: Evidence, chosen: cb.Array) -> tuple[float, float]:
    """The self-normalised estimate from whole episodes and the logged probabilities, and its effective size."""
    held = evidence.held
    if held.log_probs is None:
        return math.nan, 0.0
    log_weights = np.add.reduceat(log_matches(evidence, chosen) - held.log_probs, held.starts, dtype=np.float64)
    if not log_weights.max() > math.log(1e-6):  # no logged episode is anything like the policy's
        return math.nan, 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights @ held.returns / weights.sum()), effective_size(weights)
