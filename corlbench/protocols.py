"""What the runner knows: streams hand stages to learners, and metrics read the records."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import attrs
import gymnasium as gym
import numpy as np

from corlbench.episodes import Array, Episodes, Rollouts
from corlbench.errors import InputError
from corlbench.settings import between, describe, positive

if TYPE_CHECKING:
    import pandas as pd

    from corlbench.engine.strategy import Strategy
    from corlbench.logs.reader import Reader

Mode = Literal["plain", "stacked", "compiled"]
Precision = Literal["fp32", "bf16"]
Progress = Callable[[str, int, int], None]
"""Called with a task's name, the work done and the work in all."""
Explore = Callable[[Array, Array], tuple[Array, Array]]
"""From observations [seeds, n, ...] and uniform numbers [seeds, n, k] to sampled actions and their log-probabilities.

k is 1 for discrete actions, and otherwise the size of an action.
"""


@attrs.frozen
class Spec:
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    on_policy: bool = False
    """Whether stages are `Rollouts` of the learner's own policy, as opposed to fixed `Episodes`."""
    horizon: int | None = None
    """The most steps in an episode, where known. `Rollouts` are padded to it."""
    action_limits: gym.spaces.Box | None = None
    """Where the bounds of `action_space` are only the first stage's range: how far later stages may go."""

    @property
    def observation_size(self) -> int:
        return gym.spaces.flatdim(self.observation_space)

    @property
    def action_size(self) -> int:
        return gym.spaces.flatdim(self.action_space)

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Discrete)


@attrs.frozen
class Stage:
    index: int
    """Counted from 1."""
    episodes: Episodes | Rollouts
    """One dataset for all seeds or, in an on-policy stream, each seed's own."""


@attrs.frozen(kw_only=True)
class Budget:
    """What every combination may spend."""

    updates_per_stage: int = attrs.field(default=10_000, validator=positive)
    memory_transitions: int | None = attrs.field(default=None, validator=between(0))
    memory_trajectories: int | None = attrs.field(default=None, validator=between(0))


@attrs.frozen(kw_only=True)
class Scaling:
    """Scales that hold for a whole stream. Those left out follow the data."""

    observation_mean: float | tuple[float, ...] | None = None
    observation_std: float | tuple[float, ...] | None = attrs.field(default=None, validator=positive)
    reward_scale: float | None = attrs.field(default=None, validator=positive)


@attrs.frozen(kw_only=True)
class Setup:
    """Everything that a learner is told before its first stage."""

    spec: Spec
    seeds: tuple[int, ...]
    stages: int = 1
    budget: Budget = Budget()
    scaling: Scaling = Scaling()
    strategies: tuple[Strategy, ...] = ()
    device: str = "cpu"
    precision: Precision = "fp32"
    mode: Mode = "stacked"


@attrs.frozen
class Cost:
    """A rough forecast for one seed, used to size stacks, order jobs and refuse what cannot fit."""

    flops_per_update: float = 0.0
    weights: int = 0
    bytes: int = 0
    parts: int = 0
    graphs: int = 1
    """The distinct updates that would each be compiled."""
    stack: int | None = None
    """The most seeds worth stacking on a CPU. None decides from `weights`."""
    seconds: float | None = None
    """For the whole stream, from a method whose own loop takes no notice of the budget's updates."""


class Learner(abc.ABC):
    """A method in training, for a group of seeds. Arrays carry the seeds on their first axis."""

    safe_policy: Explore | None = None
    """The policy that a safe method promises not to fall below, for streams that check the promise."""

    @property
    def preparing_seconds(self) -> float:
        """Spent so far on one-off work such as compiling. Whichever row comes first pays it, so no row is charged."""
        return 0.0

    @property
    def fell_back_to(self) -> Mode | None:
        """The mode that it trained in, if it could not use the setup's."""
        return None

    @abc.abstractmethod
    def learn(self, stage: Stage) -> Iterable[int] | None:
        """Train on a stage.

        It may yield the number of updates done so far in the stage. At each yield the runner can evaluate or
        save the learner, and one restored from such a save is given the same stage again.
        """

    @abc.abstractmethod
    def act(self, observations: Array) -> Array:
        """Actions [seeds, n, ...] for observations [seeds, n, ...], in the environment's units.

        Observations of any space but a Box come flattened, as `gymnasium.spaces.flatten` does it.
        """

    def explore(self, observations: Array, uniform: Array) -> tuple[Array, Array]:
        """The policy as an `Explore`, which on-policy streams play."""
        raise NotImplementedError("an on-policy stream needs the learner to define `explore`")

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that is needed to carry on, as tensors and plain Python values."""

    @abc.abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def diverged(self) -> Sequence[int]:
        """The seeds whose numbers are no longer finite."""
        return ()

    def measurements(self, probe: Stage | None) -> Mapping[str, Array]:
        """Figures to record at each evaluation, one value per seed. `probe` is data to measure on."""
        return {}


class Method(abc.ABC):
    """The settings of a learning method: what `corlbench_algorithms` registers. Subclass it with attrs."""

    version: ClassVar[int] = 1
    """Raise it when a change alters its results. Rows of different versions are kept apart."""
    continues: ClassVar[bool] = False
    """Whether its learners take no notice of `Setup.stages`, so that a finished run can go on to a new stage."""
    reward_centre: ClassVar[float] = 0.0
    """Where the middle of the scaled rewards is put, while no episode terminates and so any offset will do."""
    search_space: ClassVar[Mapping[str, Any]] = {}
    """What `corlbench tune` varies unless the scenario says: lists of choices, or `log_range` and the like."""

    @abc.abstractmethod
    def learner(self, setup: Setup) -> Learner: ...

    def check(self, setup: Setup) -> None:
        """Raise InputError if this method cannot work with the setup's spaces or strategies."""
        if any(strategy.does_anything for strategy in setup.strategies):
            raise InputError("it has a training loop of its own, which strategies cannot act on")

    def cost(self, setup: Setup) -> Cost:
        return Cost()

    def stage_weights(self, stages: int) -> Array | None:
        """For the figure weights.png: how much each stage counts once that many have passed."""
        return None


@attrs.frozen
class Policy:
    """What a stream sees of a learner."""

    seeds: tuple[int, ...]
    act: Callable[[Array], Array]
    explore: Explore | None = None
    safe: Explore | None = None


class Stream(abc.ABC):
    """A kind of stream. Subclass it with attrs: its fields are the keys of a scenario's [stream] table."""

    version: ClassVar[int] = 1
    """Raise it when a change alters its results. Rows of different versions are kept apart."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    @abc.abstractmethod
    def spec(self) -> Spec: ...

    @abc.abstractmethod
    def stage(self, index: int, policy: Policy) -> Stage:
        """Stage `index`, counted from 1. It must not depend on earlier calls, so that a run can resume."""

    @abc.abstractmethod
    def evaluate(self, index: int, policy: Policy, episodes: int) -> Mapping[str, Array]:
        """Score the policy after stage `index`: columns to record, each [seeds, episodes] or [seeds].

        "return" [seeds, episodes] must be among them.
        """

    @property
    def columns(self) -> Sequence[str] | None:
        """The names that `evaluate` gives, so that a metric which needs others is refused beforehand."""
        return None

    @property
    def environments(self) -> Sequence[str]:
        """The ids of the Gymnasium environments that it uses. Their code and settings are part of every key."""
        env = getattr(self, "env", None)
        return [env] if isinstance(env, str) else []

    def located(self, folder: Path) -> Self:
        """This stream with its relative paths taken from the scenario file's folder."""
        return self

    def with_readers(self, readers: Mapping[str, Reader]) -> Self:
        """This stream with the registered readers of log files."""
        return self

    def check(self) -> bool:
        """Raise InputError for any fault that shows without fetching data. Return whether all is at hand."""
        return True

    def prepare(self, progress: Progress) -> Mapping[str, Any]:
        """Generate or download what is missing, once per run, and return the stream's identity.

        The identity is recorded and is part of every cell's key. It should hold hashes of data, not paths.
        A table in it that has the key "recipe" is known by that alone when results from two machines are compared.
        """
        return describe(self)

    def shortened(self, identity: Mapping[str, Any], stages: int) -> Mapping[str, Any] | None:
        """The identity that it would have with only its first stages, if those do not depend on the later ones."""
        return None

    @property
    def open_ended(self) -> bool:
        """Whether the last stage may gain data, so that a checkpoint from before it is worth keeping."""
        return False

    @property
    def scored_by(self) -> str:
        """Where its returns come from, for the leaderboard."""
        return "environment"

    def transitions(self) -> Sequence[int]:
        """The size of each stage, where it is known beforehand. It feeds the memory estimate."""
        return ()

    def reference_returns(self) -> tuple[float, float] | None:
        """The returns that count as normalised scores 0 and 100."""
        return None


@attrs.frozen
class Metric:
    """A number computed from one cell's records."""

    compute: Callable[[pd.DataFrame], float]
    higher_is_better: bool = attrs.field(kw_only=True)
    ranks: bool = attrs.field(default=True, kw_only=True)
    """Whether it may order a leaderboard. Forgetting may not: what learns nothing forgets nothing."""
    normalised: bool = attrs.field(default=False, kw_only=True)
    """Whether it reads the column "score", which exists only if the stream has reference returns."""
    needs: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """The columns that it reads from the stream's evaluation, besides "return"."""
    reference: str | None = attrs.field(default=None, kw_only=True)
    """A strategy to compare with. Its cell's returns and scores join the records as reference_return and so on."""


class Logger(abc.ABC):
    """Sends evaluations elsewhere while a run trains. Each stack of seeds makes its own, in its worker."""

    def __init__(self, folder: Path, label: str) -> None:
        """`folder` is the run's, and `label` names the leaderboard's row."""
        self.folder, self.label = folder, label

    @classmethod  # noqa: B027 - optional
    def check(cls) -> None:
        """Raise InputError, before any training, if it cannot work here."""

    @abc.abstractmethod
    def log(self, seed: int, step: int, values: Mapping[str, float]) -> None:
        """Take an evaluation's means. `step` counts updates, or episodes in an on-policy stream."""

    def close(self) -> None:  # noqa: B027 - optional
        """Called when the stack ends, however it ends."""


def stage_returns(records: pd.DataFrame, column: str = "return") -> Array:
    """A column's mean over episodes at the end of stages 0, 1, … N, from one cell's records."""
    final = records["stage_end"].to_numpy()
    stage = records["stage"].to_numpy()[final]
    return np.bincount(stage, records[column].to_numpy()[final]) / np.bincount(stage)
