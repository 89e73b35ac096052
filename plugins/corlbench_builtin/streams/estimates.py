"""Estimating a policy's return from logged episodes that it was not trained on."""

import gymnasium as gym
import numpy as np
import torch
from scipy import sparse, special

import corlbench as cb

NEIGHBOURS = 15
MAX_TRANSITIONS, MAX_STARTS = 6000, 1000
ACTION_WEIGHT = 0.3
"""Of a continuous action in the distance, against the observation's 1. Discrete actions must match."""
EXPLORATION, SPREAD = 0.01, 0.2
"""Importance sampling needs a policy with probabilities: a discrete one errs this often, and a continuous one has
Gaussian noise of this share of half its range."""
_CHUNK = 8192


def fitted_q(held: cb.Episodes, spec: cb.Spec, policy: cb.Policy) -> cb.Array:
    """Fitted Q evaluation: each seed's undiscounted return over the length of the longest episode.

    Q is a mean over the nearest logged transitions. Unlike a network's, such backups cannot diverge.
    """
    step_in_episode = np.arange(held.transitions) - np.repeat(held.starts, held.lengths)
    # Early steps are favoured, because a policy that fails there never sees the rest.
    lottery = cb.random_generator("fitted q").exponential(size=held.transitions) * (step_in_episode + 10)
    steps, position = np.sort(np.argsort(lottery)[:MAX_TRANSITIONS]), held.observation_of_step
    asked = np.concatenate([position[steps] + 1, position[held.starts][:: 1 + len(held) // MAX_STARTS]])
    goes_on = ~np.isin(steps, (held.starts + held.lengths - 1)[held.terminated])
    states, actions = _Scale(held.observations, 1), _Scale(held.actions, ACTION_WEIGHT)

    def points(rows: cb.Array, chosen: cb.Array) -> torch.Tensor:
        one_hot = 10 * (chosen[:, None] == _choices(spec)) if spec.discrete else None
        joined = np.hstack([states(held.observations[rows]), actions(chosen) if one_hot is None else one_hot])
        return torch.from_numpy(joined.astype(np.float32))

    logged, estimates = points(position[steps], held.actions[steps]), []
    for chosen in _actions(policy, held.observations[asked]):
        mean_of_nearest, values = _nearest(points(asked, chosen), logged), np.zeros(len(asked))
        for _ in range(held.lengths.max()):
            values = mean_of_nearest @ (held.rewards[steps] + goes_on * values[: len(steps)])
        estimates.append(values[len(steps) :].mean() if np.isfinite(chosen).all() else np.nan)
    return np.array(estimates)


def importance_sampling(held: cb.Episodes, spec: cb.Spec, policy: cb.Policy) -> tuple[cb.Array, cb.Array]:
    """Each seed's weighted importance sampling estimate, and its effective number of episodes, (Σw)²/Σw²."""
    if held.log_probs is None:
        return np.full(len(policy.seeds), np.nan), np.zeros(len(policy.seeds))
    chosen, space = _actions(policy, held.observations[held.observation_of_step]), spec.action_space
    if isinstance(space, gym.spaces.Box):
        spread = np.maximum(SPREAD * (space.high - space.low) / 2, 1e-12)
        density = -0.5 * np.square((chosen - held.actions) / spread) - np.log(spread * np.sqrt(2 * np.pi))
        log_probs = density.reshape(len(chosen), held.transitions, -1).sum(2)
    else:
        log_probs = np.log(EXPLORATION / spec.action_size + (1 - EXPLORATION) * (chosen == held.actions))
    weights = special.softmax(
        np.add.reduceat(log_probs - held.log_probs, held.starts, axis=1, dtype=np.float64), axis=1
    )
    return weights @ held.returns, 1 / np.square(weights).sum(1)


class _Scale:
    """Makes rows whose entries count alike, and whose mean squared length is `weight` squared."""

    def __init__(self, rows: cb.Array, weight: float) -> None:
        flat = rows.reshape(len(rows), -1)
        moves = np.ptp(flat, axis=0) > 0
        self._mean = flat.mean(0, dtype=np.float64)
        spread = np.where(moves, flat.std(0, dtype=np.float64), np.inf)
        self._factor = weight / spread / np.sqrt(max(1, moves.sum()))

    def __call__(self, rows: cb.Array) -> cb.Array:
        return (rows.reshape(len(rows), -1) - self._mean) * self._factor


def _choices(spec: cb.Spec) -> cb.Array:
    return getattr(spec.action_space, "start", 0) + np.arange(spec.action_size)


def _actions(policy: cb.Policy, observations: cb.Array) -> cb.Array:
    """[seeds, rows, ...]. A learner prepares each shape of input once, so every call has the same one."""
    size = min(_CHUNK, 2 ** int(np.ceil(np.log2(len(observations)))))
    padded = np.resize(observations, (-(-len(observations) // size), size, *observations.shape[1:]))
    chunks = [policy.act(np.stack([chunk] * len(policy.seeds))) for chunk in padded]
    return np.concatenate(chunks, 1)[:, : len(observations)]


def _nearest(queries: torch.Tensor, points: torch.Tensor) -> sparse.csr_array:
    """The matrix that averages over each query's nearest points."""
    count, squares = min(NEIGHBOURS, max(1, round(len(points) ** 0.5 / 2))), points.square().sum(1)
    found = [
        squares.addmm(chunk, points.T, alpha=-2).topk(count, largest=False).indices for chunk in queries.split(256)
    ]
    columns = torch.cat(found).numpy().ravel()
    rows = np.arange(0, len(columns) + 1, count)
    return sparse.csr_array((np.full(len(columns), 1 / count), columns, rows), (len(queries), len(points)))
