"""The entries of a stream's `stages`: where each one's data comes from, and how it is cut up."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb

if TYPE_CHECKING:  # Minari is slow to import
    Origin = cb.data.GeneratedData | cb.data.MinariData | cb.LogData

MAX_STAGES = 10_000
_ORIGINS = ("generate", "minari", "file", "data", "online")
_SURVEY_STEPS = 2000


@attrs.frozen(kw_only=True, eq=False)
class StageEntry(cb.data.ReadOptions):
    task: str | None = None
    env: str | cb.EnvSettings | None = None
    """Its task's. None takes that of the task's other stages, or else the stream's."""
    reference: tuple[float, ...] | None = None
    """The returns that score 0 and 100 on its task."""
    generate: Any = None
    """A behaviour's name, a function, or a table of names with their shares of the transitions."""
    random_actions: float = attrs.field(default=0.0, validator=cb.between(0, 1))
    minari: str | None = None
    file: Path | None = None
    data: Any = None
    online: int | None = attrs.field(default=None, validator=cb.positive)
    """Steps that each seed takes itself. The entry's own data is then only the stage's survey."""
    transitions: int | None = attrs.field(default=None, validator=cb.positive)
    seed: int = attrs.field(default=0, validator=cb.between(0))
    shards: int = attrs.field(default=1, validator=cb.between(1, MAX_STAGES))
    split: cb.data.Split | None = None
    clip_actions: bool = False
    """Whether actions beyond the bounds were clipped before they took effect, as opposed to being in other units."""
    other_env: bool = False
    """Whether it is meant to come from another environment than the stream's."""

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if sum(getattr(self, key) is not None for key in _ORIGINS) != 1:
            raise cb.InputError("give exactly one of the keys 'generate', 'minari', 'file', 'data' and 'online'")
        if self.online and (self.transitions or self.shards > 1 or self.split or self.stated() or self.clip_actions):
            raise cb.InputError("an `online` stage takes only the keys 'task', 'env' and 'reference' besides")
        if not (self.generate is None or isinstance(self.generate, str | Mapping) or callable(self.generate)):
            raise cb.InputError(f"generate: expected a behaviour's name in quotes, not {self.generate!r}")
        require_references(self.reference)
        if self.generate is not None and self.transitions is None:
            raise cb.InputError("the key 'transitions' is missing: say how much data to generate")
        for key in ("seed", "random_actions"):
            if self.generate is None and getattr(self, key):
                raise cb.InputError(f"{key!r} applies only to generated data")
        if self.split is not None and (self.shards > 1 or self.generate is not None):
            raise cb.InputError("'split' cannot be used with 'shards' or 'generate'")
        if (self.generate is not None or self.minari is not None) and self.stated():
            raise cb.InputError(f"{min(self.stated())!r} applies only to 'file' and 'data'")

    @property
    def name(self) -> str:
        return str(self.file or self.minari or self.generate or ("online" if self.online else "data"))

    def located(self, folder: Path) -> Self:
        return attrs.evolve(
            self,
            generate=locate_behaviour(self.generate, folder),
            file=self.file and folder / self.file.expanduser(),
        )

    def origin(self, env: str | None, readers: Mapping[str, cb.Reader]) -> Origin:
        if self.online:
            if env is None:
                raise cb.InputError("an `online` stage needs an `env`")
            return cb.data.GeneratedData(env, "random", _SURVEY_STEPS)
        if self.generate is not None and self.transitions is not None:
            if env is None:
                raise cb.InputError("generating data needs the stream's `env`")
            return cb.data.GeneratedData(
                env, self.generate, self.transitions, self.seed, random_actions=self.random_actions
            )
        if self.minari is not None:
            return cb.data.MinariData(self.minari)
        group = {"group": self.split.column} if self.split and self.split.column else {}
        options: dict[str, Any] = self.stated() | {"columns": {**self.columns, **group}}
        return cb.LogData(file=self.file, data=self.data, readers=readers, **options)


@attrs.frozen(eq=False)
class Dataset:
    """An entry with its data. Its errors name the entry and its file."""

    number: int
    entry: StageEntry
    origin: Origin

    @property
    def at_hand(self) -> bool:
        with self._at_entry():
            return self.origin.at_hand

    def prepare(self, progress: cb.Progress) -> None:
        with self._at_entry():
            self.origin.prepare(progress)

    @functools.cached_property
    def log(self) -> cb.data.Log:
        """Cut to the first whole episodes that reach `transitions`."""
        self.prepare(lambda *_: None)  # a stream's spaces or length may depend on a download
        with self._at_entry():
            log, wanted = self.origin.log(), self.entry.transitions
        if wanted is None:
            return log
        with self.at_file():
            if wanted > log.episodes.transitions:
                raise cb.InputError(f"it asks for {wanted:,} transitions of {log.episodes.transitions:,}")
        return log.take(np.arange(np.searchsorted(np.cumsum(log.episodes.lengths), wanted) + 1))

    @functools.cached_property
    def pieces(self) -> list[cb.Array]:
        """The numbers of the episodes in each of its stages."""
        log, shards = self.log, self.entry.shards
        with self.at_file():
            if self.entry.split is not None:
                return self.entry.split.stages(log)
            if (count := len(log.episodes)) < shards:
                raise cb.InputError(f"{shards} shards need as many episodes, and the data has {count}")
        return [np.arange(shard * count // shards, (shard + 1) * count // shards) for shard in range(shards)]

    @functools.cached_property
    def mean_return(self) -> float:
        return self.log.episodes.returns.mean()

    def sizes(self) -> list[int]:
        """The transitions of each stage, or a guess while the data is still to come."""
        if self.at_hand or self.entry.split is not None:
            return [int(self.log.episodes.lengths[piece].sum()) for piece in self.pieces]
        return [(self.entry.transitions or 0) // self.entry.shards] * self.entry.shards

    @contextlib.contextmanager
    def at_file(self) -> Iterator[None]:
        """For checks of the loaded data. An origin's own errors name its file already."""
        name = self.entry.file or self.entry.minari
        with self._at_entry(), cb.at(name) if name else contextlib.nullcontext():
            yield

    def _at_entry(self) -> contextlib.AbstractContextManager[None]:
        return cb.at(f"stages: item {self.number}")


def env_id(env: str | cb.EnvSettings | None) -> str | None:
    return env.register() if isinstance(env, cb.EnvSettings) else env


def in_order[Shard](shards: list[Shard], order: tuple[int, ...] | None) -> list[Shard]:
    if len(shards) > MAX_STAGES:
        raise cb.InputError(f"stages: that makes {len(shards):,} stages, and the limit is {MAX_STAGES:,}")
    if order is not None and not (order and max(order) <= len(shards)):
        raise cb.InputError(f"order: must list shard numbers from 1 to {len(shards)}")
    return shards if order is None else [shards[number - 1] for number in order]


def in_environment(policy: cb.Policy, encoding: cb.data.Encoding) -> cb.Policy:
    """A learner picks among numbered combinations where the environment takes several discrete actions."""
    if (choices := encoding.choices) is None:
        return policy

    def act(observations: cb.Array) -> cb.Array:
        actions = policy.act(observations)
        decoded = choices.decode(actions.reshape(-1, *actions.shape[2:]), np)
        return decoded.reshape(*actions.shape[:2], -1).astype(np.int64)

    return attrs.evolve(policy, act=act)


def online_env(name: str, spec: cb.Spec, encoding: cb.data.Encoding) -> gym.Env[Any, Any]:
    """With actions as a learner gives them."""
    env, choices = cb.make_env(name), encoding.choices
    if choices is None:
        return env

    def decoded(action: cb.Array) -> cb.Array:
        return choices.decode(action[None], np).reshape(env.action_space.shape or ()).astype(np.int64)

    return gym.wrappers.TransformAction(env, decoded, spec.action_space)


def require_references(reference: tuple[float, ...] | None) -> None:
    if reference is not None and not (len(reference) == 2 and reference[0] < reference[1]):
        raise cb.InputError("reference: must be two returns, the lower first")


def offline_spec(env: gym.Env[Any, Any]) -> cb.Spec:
    assert env.spec is not None
    return cb.Spec(env.observation_space, env.action_space, horizon=env.spec.max_episode_steps)


def locate_behaviour(behaviour: Any, folder: Path) -> Any:
    if isinstance(behaviour, Mapping):
        return {locate_behaviour(name, folder): share for name, share in behaviour.items()}
    is_file = isinstance(behaviour, str) and behaviour.endswith(".safetensors")
    return str(folder / Path(behaviour).expanduser()) if is_file else behaviour


def describe_data(data: cb.Episodes) -> dict[str, Any]:
    sizes = {"episodes": len(data), "transitions": data.transitions}
    return {"hash": data.content_hash(), **sizes, "mean_return": data.returns.mean()}
