"""A stream: what hands out stages and scores policies."""

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import attrs
import gymnasium as gym

from corlbench.core.episodes import Array, Episodes, Rollouts
from corlbench.core.reader import Reader
from corlbench.util.settings import describe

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
    tasks: tuple[str, ...] = ()
    """Their names, if the learner is told the task. Observations then end in its number, one-hot."""
    online_steps: tuple[int, ...] = ()
    """If any stage is `Online`: each stage's steps, with 0 for a dataset."""
    stage_episodes: int | None = None
    """In an on-policy stream: the episodes that a strategy takes for one stage. Algorithms can run where it is set."""
    shows_future: bool = False
    """Whether its stages have a `future`."""

    @property
    def online(self) -> bool:
        """Whether the learner collects any of its own data."""
        return self.on_policy or any(self.online_steps)

    def task_of(self, observations: Array) -> Array:
        """The number of each observation's task."""
        return observations[..., -len(self.tasks) :].argmax(-1)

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
class Online:
    """Steps that each seed takes itself, learning as it goes."""

    steps: int
    make_env: Callable[[], gym.Env[Any, Any]]
    """It has the stream's spaces and a time limit, and repeats an episode given its reset's seed and its actions."""


@attrs.frozen
class Stage:
    index: int
    """Counted from 1."""
    episodes: Episodes | Rollouts | Online
    """One dataset for all seeds; or, in an on-policy stream, each seed's own; or steps still to take."""
    task: int = 0
    """Equal for stages whose returns can be compared. If the spec has `tasks`, it is a position among them."""
    survey: Callable[[], Episodes] | None = None
    """Where each seed has its own data: random play that is the same for all. Only the scales come from it."""
    future: Callable[[], Episodes] | None = None
    """For reference rows alone: a dataset from the world in which the stage's policy will be scored."""


class Episodic(Protocol):
    """What a policy that samples or remembers is told of the episodes that it plays side by side, [seeds, n]."""

    @property
    def remembers(self) -> bool:
        """Whether its actions depend on an episode's earlier steps."""

    def begin(self, keys: Array) -> None:
        """Forget all. Each new episode's noise depends on its key alone, which is a whole number."""

    def observe(self, rewards: Array, actions: Array | None = None) -> None:
        """After each step: its rewards, and its actions if those were not the policy's own."""


@attrs.frozen
class Policy:
    """What a stream sees of a learner."""

    seeds: tuple[int, ...]
    act: Callable[[Array], Array]
    explore: Explore | None = None
    safe: Explore | None = None
    episodic: Episodic | None = None
    """A stream that plays episodes itself must keep it informed. `Evaluator` does."""


@attrs.frozen(kw_only=True)
class Assessment:
    """What a stream that estimates returns from a log knows before any policy is trained."""

    logged_return: float
    """The mean return of the policy that wrote the log."""
    logged_error: float
    doubt: str = ""
    """Why the estimates failed their test on this log. Empty if they passed."""
    most_uncertainty: float | None = None
    """If the best policies' column "uncertainty" is above this, the estimates fail after all."""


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

        "return" [seeds, episodes] must be among them, unless `review` gives it. A stream of tasks lays their
        episodes side by side, and names each one's in the column "task".
        """

    def evaluate_within(self, index: int, policy: Policy, episodes: int) -> Mapping[str, Array]:
        """The same in the course of a stage, where less may do."""
        return self.evaluate(index, policy, episodes)

    @property
    def reviews(self) -> bool:
        """Whether the policy at each evaluation is to be kept for `review`."""
        return False

    def review(self, policy: Policy) -> Mapping[str, Array]:
        """Score a kept policy once the stream has ended, so that all are scored on the same data: columns [seeds].

        NaN means that there is no estimate. A column NAME_error is the standard error of the column NAME.
        """
        raise NotImplementedError

    def assess(self, progress: Progress) -> Assessment | None:
        """For a stream that estimates returns: fit what that needs, and test it. It is called after `prepare`."""
        return None

    @property
    def stage_tasks(self) -> Sequence[str]:
        """The name of each stage's task, if it scores task by task."""
        return ()

    @property
    def own_metrics(self) -> Sequence[str]:
        """The names of metrics that join the scenario's."""
        return ()

    @property
    def encoding(self) -> Mapping[str, Any] | None:
        """A `data.Encoding` as plain data, by which a trained policy takes and gives the log's own columns."""
        return None

    @property
    def columns(self) -> Sequence[str] | None:
        """The names that `evaluate` and `review` give, so that a metric which needs others is refused beforehand."""
        return None

    @property
    def environments(self) -> Sequence[str]:
        """The ids of the Gymnasium environments that it uses. Their code and settings are part of every key."""
        env = getattr(self, "env", None)
        return [env] if isinstance(env, str) else []

    def located(self, folder: Path) -> Self:
        """This stream with its relative paths taken from the scenario file's folder."""
        return self

    def with_readers(self, readers: Mapping[str, Reader]) -> Stream:
        """The stream to run, given the registered readers of log files."""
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
