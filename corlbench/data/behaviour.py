"""Behaviour policies: small tanh-Gaussian networks, stored as safetensors and run with NumPy."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import safetensors
import safetensors.numpy

from corlbench.core.episodes import Array, Episodes
from corlbench.envs.rollout import Env, play
from corlbench.envs.settings import unchanged_id
from corlbench.nn.modules import LOG_STD_MAX, LOG_STD_MIN
from corlbench.util.code_names import find_code
from corlbench.util.errors import DamagedFile, InputError, require_known, summary, unknown
from corlbench.util.files import write_bytes
from corlbench.util.fingerprint.code import UserCode
from corlbench.util.seeding import derive_seed, random_generator

FORMAT = 1
SUFFIX = ".safetensors"
SHIPPED = Path(__file__).parent / "policies"

Behaviour = Callable[[Array, Sequence[np.random.Generator]], Array]
"""Actions for a batch of observations, given a generator for each row."""


@attrs.frozen(eq=False)
class BehaviourPolicy:
    layers: Sequence[tuple[Array, Array]]
    """Weights [outputs, inputs] and biases. The last gives the means, then the log standard deviations."""
    low: Array
    high: Array
    about: dict[str, Any] = attrs.field(factory=dict)
    """The environment, the training settings and the measured returns."""

    def __call__(self, observations: Array, generators: Sequence[np.random.Generator]) -> Array:
        x = observations.reshape(len(observations), -1)
        for weight, bias in self.layers[:-1]:
            x = np.maximum(x @ weight.T + bias, 0)
        weight, bias = self.layers[-1]
        outputs = x @ weight.T + bias
        mean, log_std = outputs[:, : self.low.size], outputs[:, self.low.size :]
        noise = np.array([generator.standard_normal(self.low.size) for generator in generators])
        squashed = np.tanh(mean + np.exp(log_std.clip(LOG_STD_MIN, LOG_STD_MAX)) * noise)
        return (self.low + (squashed.reshape(-1, *self.low.shape) + 1) / 2 * (self.high - self.low)).astype(
            self.low.dtype
        )

    def tensors(self) -> dict[str, Array]:
        tensors = {"low": self.low, "high": self.high}
        for number, (weight, bias) in enumerate(self.layers):
            tensors |= {f"weight{number}": weight, f"bias{number}": bias}
        return tensors

    def content_hash(self) -> str:
        return hashlib.sha256(b"".join(tensor.tobytes() for tensor in self.tensors().values())).hexdigest()

    def save(self, path: Path) -> None:
        header = {"corlbench": json.dumps({"format": FORMAT, **self.about, "checksum": self.content_hash()})}
        write_bytes(path, safetensors.numpy.save(self.tensors(), header))

    @classmethod
    def shipped(cls, name: str) -> BehaviourPolicy:
        return cls.load(SHIPPED / f"{name}{SUFFIX}")

    @classmethod
    def load(cls, path: Path) -> BehaviourPolicy:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        try:
            with safetensors.safe_open(path, "np") as file:
                about = json.loads(file.metadata()["corlbench"])
            tensors = safetensors.numpy.load_file(path)
            layers = [(tensors[f"weight{n}"], tensors[f"bias{n}"]) for n in range(len(tensors) // 2 - 1)]
            stored_format, policy = about.pop("format"), cls(layers, tensors["low"], tensors["high"], about)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: not a policy from `corlbench data train-policy` ({summary(error)})") from None
        require_known(path, stored_format, FORMAT)
        if about.pop("checksum", None) not in (None, policy.content_hash()):
            raise DamagedFile(f"{path} is damaged: its weights do not match its checksum")
        return policy


@attrs.frozen
class UsersBehaviour:
    """A function of one observation, the environment that it came from, and a NumPy generator."""

    function: Callable[[Array, Env, np.random.Generator], Any]

    def among(self, envs: Sequence[Env]) -> Behaviour:
        def act(observations: Array, generators: Sequence[np.random.Generator]) -> Array:
            space, rows = envs[0].action_space, zip(observations, envs, generators, strict=True)
            try:
                actions = np.array([self.function(row, env.unwrapped, random) for row, env, random in rows], np.float64)
            except Exception as error:
                call = f"{behaviour_name(self.function)}(observation, env, random)"
                raise InputError(f"the behaviour {call} raised {summary(error)}") from error
            if actions[0].size != math.prod(space.shape or ()):
                raise InputError(f"{behaviour_name(self.function)} gave {actions[0]}, which is no action of {space}")
            actions = actions.reshape(len(actions), *space.shape or ())
            if isinstance(space, gym.spaces.Box):
                actions = actions.clip(space.low, space.high)
            return actions.astype(space.dtype)

        return act


def behaviour_name(behaviour: str | Callable[..., Any] | Mapping[str, float]) -> str:
    if isinstance(behaviour, Mapping):
        return "mixed"
    if isinstance(behaviour, str):
        return Path(behaviour).stem.rpartition(":")[2]
    return getattr(behaviour, "__name__", type(behaviour).__name__)


def find_behaviour(name: str | Callable[..., Any], env_name: str, env: Env) -> tuple[Behaviour | UsersBehaviour, str]:
    """The behaviour that a `generate` stage names, and a text that changes whenever it does."""
    if callable(name) or (":" in name and not name.endswith(SUFFIX)):
        function = name if callable(name) else find_code(name)
        return UsersBehaviour(function), UserCode().hash(function)
    scripted = getattr(env.unwrapped, "behaviours", {})
    if name in scripted:
        return scripted[name], name
    if name == "random":
        return uniform_behaviour(env.action_space), name
    prefix = f"{unchanged_id(env_name)}-"
    shipped = {path.stem.removeprefix(prefix): path for path in SHIPPED.iterdir() if path.stem.startswith(prefix)}
    if not name.endswith(SUFFIX) and name not in shipped:
        error = unknown(f"behaviour for {env_name}", name, ["random", *shipped, *scripted])
        raise InputError(f"{error} Or name a module:function, or a {SUFFIX} file from `corlbench data train-policy`.")
    policy = BehaviourPolicy.load(shipped.get(name, Path(name)))
    inputs = gym.spaces.flatdim(env.observation_space)
    if policy.layers[0][0].shape[1] != inputs or policy.low.shape != env.action_space.shape:
        raise InputError(f"{name} was trained on {policy.about['env']}, whose spaces differ from {env_name}'s")
    return policy, policy.content_hash()


def uniform_behaviour(space: gym.Space[Any]) -> Behaviour:
    if isinstance(space, gym.spaces.Discrete):
        return lambda _, generators: space.start + np.array([g.integers(space.n) for g in generators])
    if isinstance(space, gym.spaces.MultiBinary):
        return uniform_behaviour(gym.spaces.MultiDiscrete(np.full(space.shape, 2), np.int8))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return lambda _, generators: space.start + np.array([g.integers(space.nvec) for g in generators], space.dtype)
    if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
        raise InputError(f"random data needs discrete actions or a bounded Box, not {space}")
    low, span, shape = space.low, space.high - space.low, space.shape
    return lambda _, generators: (low + span * np.array([g.random(shape) for g in generators])).astype(space.dtype)


def with_random_actions(behaviour: Behaviour, space: gym.Space[Any], share: float) -> Behaviour:
    uniform = uniform_behaviour(space)

    def act(observations: Array, generators: Sequence[np.random.Generator]) -> Array:
        actions, replaced = behaviour(observations, generators), [each.random() < share for each in generators]
        return np.where(
            np.reshape(replaced, (-1,) + (1,) * (actions.ndim - 1)), uniform(observations, generators), actions
        )

    return act


def roll_out(
    behaviour: Behaviour | UsersBehaviour,
    envs: Sequence[Env],
    episodes: range,
    *key: int | str,
    random_actions: float = 0,
) -> list[Episodes]:
    """Play the numbered episodes side by side. Each one's start and noise depend on `key` and its number."""
    generators = [random_generator(*key, "actions", number) for number in episodes]
    seeds = [derive_seed(*key, "start", number) for number in episodes]
    options = getattr(behaviour, "reset_options", None)
    envs = envs[: len(episodes)]
    act = behaviour.among(envs) if isinstance(behaviour, UsersBehaviour) else behaviour
    if random_actions:
        act = with_random_actions(act, envs[0].action_space, random_actions)
    return play(envs, seeds, lambda observations: act(observations, generators), options)
