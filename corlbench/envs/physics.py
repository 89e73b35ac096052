"""Scaling an environment's physical parameters from their nominal values."""

import weakref
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from corlbench.util.errors import unknown

Physics = Mapping[str, float]
"""Factors by parameter name."""

# Friction is scaled on every geometry: MuJoCo takes the larger of two in contact, so the floor's alone does nothing.
_MUJOCO = {
    "mass": lambda model: [model.body_mass, model.body_inertia],
    "friction": lambda model: [model.geom_friction[:, 0]],
    "gravity": lambda model: [model.opt.gravity],
    "motor": lambda model: [model.actuator_gear],
}
_nominal: weakref.WeakKeyDictionary[object, dict[str, Any]] = weakref.WeakKeyDictionary()


def set_physics(env: gym.Env[Any, Any], physics: Physics) -> None:
    """Call it before `reset`. Parameters are mass, friction, gravity and motor in MuJoCo, and attributes anywhere.

    Those left out go back to their nominal values.
    """
    raw: Any = env.unwrapped  # an attribute set on a wrapper changes nothing
    nominal = _nominal.setdefault(raw, {})
    if not (physics := {**dict.fromkeys(nominal, 1), **physics}):
        return
    of_model = _MUJOCO.keys() if isinstance(getattr(raw, "model", None), mujoco.MjModel) else set()
    # Gymnasium's own robots keep only the settings of the simulator and its pictures in theirs.
    attributes = {} if type(raw).__module__.startswith("gymnasium.envs.mujoco") else _attributes_of(raw)
    if strange := physics.keys() - of_model - attributes.keys():
        raise unknown("parameter", min(strange), [*of_model, *attributes])
    if own := {name: factor for name, factor in physics.items() if name in of_model}:
        _scale_model(raw.model, own, nominal)
    for name in physics.keys() - of_model:
        setattr(raw, name, physics[name] * nominal.setdefault(name, attributes[name]))
    if hasattr(raw, "polemass_length"):  # CartPole works these out once, when it is made
        raw.total_mass, raw.polemass_length = raw.masspole + raw.masscart, raw.masspole * raw.length


def _scale_model(model: Any, physics: Physics, nominal: dict[str, Any]) -> None:
    for name, factor in physics.items():
        arrays = _MUJOCO[name](model)
        for array, original in zip(arrays, nominal.setdefault(name, list(map(np.copy, arrays))), strict=True):
            array[...] = factor * original
    mujoco.mj_setConst(model, mujoco.MjData(model))  # it overwrites the positions in the data that it is given


def _attributes_of(raw: Any) -> dict[str, float]:
    """The numbers that may be scaled."""
    return {
        name: value
        for name, value in (vars(type(raw)) | vars(raw)).items()
        if isinstance(value, int | float) and not isinstance(value, bool)
        if not name.startswith("_") and name not in ("total_mass", "polemass_length", "version")
    }
