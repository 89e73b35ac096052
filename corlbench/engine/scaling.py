"""Converting between the environment's units and the networks'."""

import attrs
import gymnasium as gym
import numpy as np

from corlbench.episodes import Array, Episodes
from corlbench.errors import InputError
from corlbench.protocols import Scaling, Spec

STD_FLOOR = 0.1
"""A feature that barely moves in the first stage may move in later ones: magnify it tenfold at most."""


def complete(scaling: Scaling, first_stage: Episodes) -> Scaling:
    """Fill in the scales that a scenario leaves out."""
    observations = first_stage.observations.reshape(len(first_stage.observations), -1)
    reward_size = float(np.sqrt(np.mean(np.square(first_stage.rewards, dtype=np.float64))))
    measured = Scaling(
        observation_mean=tuple(observations.mean(0, dtype=np.float64).tolist()),
        observation_std=tuple(np.maximum(observations.std(0, dtype=np.float64), STD_FLOOR).tolist()),
        reward_scale=1 / max(reward_size, 1.0),  # sparse rewards are small on average, but need no magnifying
    )
    return attrs.evolve(measured, **attrs.asdict(scaling, filter=lambda _, value: value is not None))


class Scaler:
    """Scales that are not given leave values as they are."""

    def __init__(self, spec: Spec, scaling: Scaling) -> None:
        actions = spec.action_space
        if not isinstance(spec.observation_space, gym.spaces.Box):
            raise InputError(f"it needs Box observations, and the stream has {spec.observation_space}")
        if not (isinstance(actions, gym.spaces.Box) and actions.is_bounded()):
            raise InputError(f"it needs continuous actions in a bounded Box, and the stream has {actions}")
        self._spec, self._space = spec, actions
        self._mean = self._per_feature("observation_mean", scaling.observation_mean or 0.0)
        self._std = self._per_feature("observation_std", scaling.observation_std or 1.0)
        low, high = actions.low.ravel().astype(np.float64), actions.high.ravel().astype(np.float64)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self.reward_scale = scaling.reward_scale or 1.0

    def observations(self, raw: Array) -> Array:
        flat = self._flatten(raw, self._spec.observation_space)
        return ((flat - self._mean) / self._std).astype(np.float32)

    def actions(self, raw: Array) -> Array:
        offset = self._flatten(raw, self._space) - self._centre
        # Logged actions can overshoot the bounds; the environment clipped those.
        return (offset / np.where(self._radius > 0, self._radius, 1)).clip(-1, 1).astype(np.float32)

    def environment_actions(self, scaled: Array) -> Array:
        actions = self._centre + self._radius * scaled.clip(-1, 1)
        return actions.astype(self._space.dtype).reshape(*scaled.shape[:-1], *self._space.shape)

    def _per_feature(self, name: str, value: float | tuple[float, ...]) -> Array:
        size = self._spec.observation_size
        if isinstance(value, tuple) and len(value) != size:
            raise InputError(f"scaling.{name} has {len(value)} numbers, but observations have {size}")
        return np.asarray(value, dtype=np.float64)

    @staticmethod
    def _flatten(raw: Array, space: gym.Space[Array]) -> Array:
        return raw.reshape(*raw.shape[: raw.ndim - len(space.shape or ())], -1)
