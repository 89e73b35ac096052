"""The log as estimators see it: the episodes that learners train on, and those held out from them."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import corlbench as cb

_MOST_HELD, _MOST_FITTED = 200_000, 300_000
"""Transitions. Beyond these, episodes are left out evenly, so that scoring a policy has a bounded cost."""
_CHUNK, _LEAST_LANES = 8192, 16


def held_out(episodes: cb.Episodes, share: float) -> cb.Array:
    """A mask of the episodes to keep from training. They are spread evenly from the lowest return to the highest."""
    total = len(episodes)
    count = min(max(1, round(share * total)), total - 1)
    mask = np.zeros(total, bool)
    mask[evenly_by_return(episodes.returns, count, _length_classes(episodes))] = True
    return mask


def _length_classes(episodes: cb.Episodes) -> cb.Array:
    """Where no episode terminates, only equally long ones are compared. So the rewards' offset has no say."""
    return np.zeros_like(episodes.lengths) if episodes.terminated.any() else episodes.lengths


def evenly_by_return(returns: cb.Array, count: int, *classes: cb.Array) -> cb.Array:
    """The numbers of that many episodes, at even steps through their order by class and return. Ties go by lot."""
    order = np.lexsort([cb.random_generator("holdout", len(returns)).random(len(returns)), returns, *classes])
    return order[((np.arange(count) + 0.5) * len(returns) / max(count, 1)).astype(np.int64)]


@attrs.frozen(eq=False, slots=False)
class Evidence:
    spec: cb.Spec
    fitted: cb.Episodes
    """What the estimators' own models learn from."""
    held: cb.Episodes
    fitted_stages: cb.Array
    """For each episode, the number of the distinct stage that it is from."""
    held_stages: cb.Array
    held_share: float
    """Of all the log's episodes."""

    @classmethod
    def of(cls, spec: cb.Spec, stages: Sequence[cb.Episodes], share: float) -> Evidence:
        every = cb.Episodes.join(stages)
        is_held = np.concatenate([held_out(stage, share) for stage in stages])
        origins = np.repeat(np.arange(len(stages)), list(map(len, stages)))
        fitted, held = _thinned(every, ~is_held, _MOST_FITTED), _thinned(every, is_held, _MOST_HELD)
        return cls(spec, every.take(fitted), every.take(held), origins[fitted], origins[held], len(held) / len(every))

    @functools.cached_property
    def horizon(self) -> int:
        return int(max(steps_paid(self.fitted).max(), steps_paid(self.held).max()))

    @functools.cached_property
    def states(self) -> Standardised:
        return Standardised.of(self.fitted.observations)

    @functools.cached_property
    def continuous_actions(self) -> Standardised:
        return Standardised.of(self.fitted.actions)

    def action_features(self, actions: cb.Array) -> Tensor:
        """[rows, ·]: one-hot, or standardised."""
        space = self.spec.action_space
        if isinstance(space, gym.spaces.Discrete):
            return torch.from_numpy(actions[:, None] == space.start + np.arange(space.n)).float()
        return self.continuous_actions(actions)

    def standard_error(self, influences: cb.Array) -> float:
        """Of a mean over the held-out episodes, given how much each one moves it.

        They were drawn evenly by return. So what goes with the return is as sure as in the whole log.
        """
        if len(influences) < 2:
            return float(np.ptp(np.append(self.fitted.returns, self.held.returns)))
        variance = influences.var(ddof=1)
        between_neighbours = np.square(np.diff(influences[self._by_return])).mean() / 2
        within = min(variance, between_neighbours)
        return float(np.sqrt((within + self.held_share * (variance - within)) / len(influences)))

    @functools.cached_property
    def _by_return(self) -> cb.Array:
        ties = cb.random_generator("ties").random(len(self.held))
        return np.lexsort([ties, self.held.returns, _length_classes(self.held), self.held_stages])

    def fingerprint(self) -> list[Any]:
        sizes = [np.bincount(stages).tolist() for stages in (self.fitted_stages, self.held_stages)]
        return [self.fitted.content_hash(), self.held.content_hash(), sizes, str(self.spec.action_space)]


@attrs.frozen(eq=False)
class Standardised:
    """Rows with mean 0 and variance 1 in each entry. An entry that never varies reads 0."""

    mean: cb.Array
    spread: cb.Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, values: cb.Array) -> Standardised:
        rows = values.reshape(len(values), -1)
        spread = np.where(np.ptp(rows, axis=0) > 0, rows.std(0, dtype=np.float64), 0)
        return cls(rows.mean(0, dtype=np.float64), spread, values.shape[1:])

    def __call__(self, values: cb.Array) -> Tensor:
        rows = (values.reshape(len(values), -1) - self.mean) / np.where(self.spread > 0, self.spread, np.inf)
        return torch.from_numpy(rows.astype(np.float32))

    def undo(self, rows: Tensor) -> cb.Array:
        return (self.mean + self.spread * rows.numpy()).reshape(*rows.shape[:-1], *self.shape)


def steps_paid(episodes: cb.Episodes) -> cb.Array:
    """For each episode, the rewards in its return. A last row whose outcome was not logged has one too."""
    return episodes.lengths + (0 if episodes.trailing_rewards is None else ~episodes.terminated)


def actions_of(policy: cb.Policy, log: cb.Episodes) -> cb.Array:
    """At each logged step, as [seeds, steps, ...]. A policy that remembers is told what the log did and earned."""
    episodic, seeds = policy.episodic, len(policy.seeds)
    in_order = episodic is not None and episodic.remembers
    starts, lengths = (
        (log.starts, log.lengths) if in_order else (np.arange(log.transitions), np.ones(log.transitions, int))
    )
    order, seen = np.argsort(-lengths, kind="stable"), log.observations[log.observation_of_step]
    size, actions = min(len(order), max(_LEAST_LANES, _CHUNK // lengths.max())), None
    for first in range(0, len(order), size):
        # A learner prepares each shape of input once, so every call has the same one.
        lanes = order[np.arange(first, first + size).clip(max=len(order) - 1)]
        if episodic:
            episodic.begin(np.stack([lanes] * seeds))
        for time in range(lengths[lanes[0]]):
            steps, is_real = starts[lanes] + np.minimum(time, lengths[lanes] - 1), time < lengths[lanes]
            chosen = policy.act(np.stack([seen[steps]] * seeds))
            actions = np.empty((seeds, len(seen), *chosen.shape[2:]), chosen.dtype) if actions is None else actions
            actions[:, steps[is_real]] = chosen[:, is_real]
            if episodic:
                episodic.observe(np.stack([log.rewards[steps]] * seeds), np.stack([log.actions[steps]] * seeds))
    assert actions is not None
    return actions


def _thinned(episodes: cb.Episodes, mask: cb.Array, most: int) -> cb.Array:
    numbers = np.flatnonzero(mask)
    count = max(2, int(len(numbers) * most / episodes.lengths[numbers].sum()))
    return numbers if count >= len(numbers) else np.sort(numbers[evenly_by_return(episodes.returns[numbers], count)])
