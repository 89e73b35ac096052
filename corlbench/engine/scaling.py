"""Converting between the environment's units and the networks'."""

import attrs
import gymnasium as gym
import numpy as np

from corlbench.episodes import Array, Episodes
from corlbench.errors import InputError
from corlbench.protocols import Scaling, Setup, Spec
from corlbench.spaces import encode, leaves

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


def check_offline(setup: Setup, discrete_actions: bool) -> None:
    """Raise InputError unless the stream has fixed datasets, with spaces and scales that a Scaler can serve."""
    if setup.spec.on_policy:
        raise InputError("it learns from fixed datasets, and this stream has each policy collect its own episodes")
    if setup.spec.discrete and not discrete_actions:
        raise InputError(f"it needs continuous actions, and the stream has {setup.spec.action_space}")
    Scaler(setup.spec, setup.scaling)


class Scaler:
    """Scales that are not given leave values as they are."""

    def __init__(self, spec: Spec, scaling: Scaling) -> None:
        space, actions = spec.observation_space, spec.action_space
        list(leaves(space))  # refuses text, graphs and sequences
        self._spec, self._space = spec, actions
        self._observation_axes = len(space.shape) if isinstance(space, gym.spaces.Box) else 1
        self.mean = self._per_feature("observation_mean", scaling.observation_mean or 0.0)
        self.std = self._per_feature("observation_std", scaling.observation_std or 1.0)
        self.reward_scale = scaling.reward_scale or 1.0
        if isinstance(actions, gym.spaces.Box) and actions.is_bounded():
            low, high = actions.low.ravel().astype(np.float64), actions.high.ravel().astype(np.float64)
            self.centre, self.radius = (high + low) / 2, (high - low) / 2
        elif not spec.discrete:
            raise InputError(f"it needs Discrete actions or a bounded Box, and the stream has {actions}")

    def observations(self, raw: Array) -> Array:
        flat = raw.reshape(*raw.shape[: raw.ndim - self._observation_axes], -1)
        return ((flat - self.mean) / self.std).astype(np.float32)

    def actions(self, raw: Array) -> Array:
        rows = raw.reshape(*raw.shape[: raw.ndim - len(self._space.shape or ())], -1)
        if self._spec.discrete:
            return encode(self._space, rows)
        # Logged actions can overshoot the bounds; the environment clipped those.
        return ((rows - self.centre) / np.where(self.radius > 0, self.radius, 1)).clip(-1, 1).astype(np.float32)

    def environment_actions(self, scaled: Array) -> Array:
        if isinstance(self._space, gym.spaces.Discrete):
            return scaled.argmax(-1) + self._space.start
        actions = self.centre + self.radius * scaled.clip(-1, 1)
        actions = actions.round() if np.issubdtype(self._space.dtype, np.integer) else actions
        return actions.astype(self._space.dtype).reshape(*scaled.shape[:-1], *self._space.shape or ())

    def _per_feature(self, name: str, value: float | tuple[float, ...]) -> Array:
        size = self._spec.observation_size
        if isinstance(value, tuple) and len(value) != size:
            raise InputError(f"scaling.{name} has {len(value)} numbers, but observations have {size}")
        return np.asarray(value, dtype=np.float64)
