"""What a Gymnasium environment's behaviour depends on, written out so that it can be hashed and recorded."""

import contextlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
from gymnasium.envs.registration import EnvSpec, load_env_creator

from corlbench.envs.rollout import make_env
from corlbench.util.errors import InputError
from corlbench.util.fingerprint.code import UserCode, is_built_in


def registration(name: str) -> EnvSpec | None:
    if name in gym.registry:
        return gym.registry[name]
    with contextlib.suppress(InputError):  # Gymnasium also takes an id without its version, or after a module's name
        spec = make_env(name).spec
        return spec and gym.registry.get(spec.id)
    return None


def identify_env(spec: EnvSpec, code: UserCode) -> dict[str, Any]:
    """Gymnasium's own are known by their id, the built-in ones by their version, and users' by their code too."""
    points = [spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)]
    makers = [load_env_creator(point) if isinstance(point, str) else point for point in points]
    identity: dict[str, Any] = {"id": spec.id, "max_episode_steps": spec.max_episode_steps}
    if is_built_in(makers[0]):
        identity["version"] = getattr(makers[0], "version", 1)
    if own := [code.hash(maker) for maker in makers if not (is_built_in(maker) or _is_gymnasiums(maker))]:
        identity["source"] = own
    if spec.kwargs or spec.additional_wrappers:
        wrappers = [(wrapper.name, wrapper.kwargs) for wrapper in spec.additional_wrappers]
        identity["settings"] = code.hash_of_settings([{k: _content(v) for k, v in spec.kwargs.items()}, wrappers])
    with contextlib.suppress(InputError):
        if isinstance(getattr(make_env(spec.id).unwrapped, "model", None), mujoco.MjModel):
            identity["simulator"] = f"mujoco=={mujoco.__version__}"
    return identity


def _is_gymnasiums(maker: object) -> bool:
    return str(getattr(maker, "__module__", "")).startswith("gymnasium.")


def _content(setting: object) -> object:
    """A setting that names a file, such as a robot's model, stands for what is in it."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(setting, str | Path) and Path(setting).suffix and (path := Path(setting).expanduser()).is_file():
            return path.read_bytes()
    return setting
