"""An environment with changes: the table that a scenario's `env` can be."""

import dataclasses
import tomllib
from typing import Any

import attrs
import gymnasium as gym
from gymnasium.envs.registration import WrapperSpec

from corlbench.util.code_names import full_name
from corlbench.util.errors import InputError, did_you_mean
from corlbench.util.files import digest
from corlbench.util.settings import build, describe, positive

_NAMESPACE = "changed-"


@attrs.frozen(kw_only=True, eq=False)
class EnvSettings:
    id: str
    kwargs: dict[str, Any] = attrs.field(factory=dict)
    wrappers: tuple[str, ...] = ()
    """Each as "module:Class"."""
    max_episode_steps: int | None = attrs.field(default=None, validator=positive)

    def register(self) -> str:
        """Return an id for it, so that all code can go on knowing an environment by its id."""
        if not (self.kwargs or self.wrappers or self.max_episode_steps):
            return self.id
        if self.id not in gym.registry:
            raise InputError(f"unknown environment {self.id!r}.{did_you_mean(self.id, gym.registry)}")
        if plain := [name for name in self.wrappers if ":" not in name]:
            raise InputError(f'wrappers: expected a name like "my_wrappers:Noisy", not {plain[0]!r}')
        base = gym.registry[self.id]
        name = f"{_NAMESPACE}{digest(describe(self))[:8]}/{self.id.rpartition('/')[2]}"
        wrappers = [WrapperSpec(point.rpartition(":")[2], full_name(point), {}) for point in self.wrappers]
        gym.registry[name] = dataclasses.replace(
            base,
            id=name,
            kwargs=base.kwargs | self.kwargs,
            max_episode_steps=self.max_episode_steps or base.max_episode_steps,
            additional_wrappers=(*base.additional_wrappers, *wrappers),
        )
        return name


def parse_env(text: str) -> str:
    """The id for a command line's argument: an id, or a table as a scenario has it."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        return build(EnvSettings, tomllib.loads(f"env = {text}")["env"]).register()
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'expected an id or a table like {{ id = "Pendulum-v1" }}, not {text} ({error})') from None


def unchanged_id(name: str) -> str:
    """The id that an environment had before `EnvSettings.register`, less any namespace."""
    return name.partition("/")[2] if name.startswith(_NAMESPACE) else name
