"""Holding what a dataset says of its environment against the one that will score it. Nothing from it is run."""

import inspect
import json
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id

from corlbench.data.logs.log import Log
from corlbench.util.errors import InputError

_FOR_SHOW = ("render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config")


def require_same_task(log: Log, env: gym.Env[Any, Any]) -> None:
    """Refuse a log that was recorded for another task. Another version of the same one passes."""
    recorded, spec = log.environment, env.spec
    if recorded is None or spec is None:
        return
    if parse_env_id(recorded["id"])[:2] != (spec.namespace, spec.name) and recorded["entry_point"] != spec.entry_point:
        raise InputError(f"it was recorded for {recorded['id']}, not {spec.id}")
    parameters = inspect.signature(type(env.unwrapped)).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    theirs, ours = (_as_json(defaults | kwargs) for kwargs in (recorded["kwargs"], spec.kwargs))
    for name in sorted((theirs.keys() | ours.keys()) - set(_FOR_SHOW)):
        if theirs.get(name) != ours.get(name):
            raise InputError(
                f"it was recorded for {recorded['id']} with {name} = {theirs.get(name)}, "
                f"and {spec.id} has {ours.get(name)}"
            )


def _as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """As they would have been stored, with lists for tuples and arrays."""
    return json.loads(
        json.dumps(settings, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    )
