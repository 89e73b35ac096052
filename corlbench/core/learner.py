"""A method and the learner that it makes: all that the runner knows of an algorithm."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

import attrs

from corlbench.core.episodes import Array
from corlbench.core.stream import Episodic, Explore, Spec, Stage
from corlbench.util.errors import InputError
from corlbench.util.settings import between, positive

Mode = Literal["plain", "stacked", "compiled"]
Precision = Literal["fp32", "bf16"]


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
    strategies: tuple[Any, ...] = ()
    """Instances of `Strategy`, which only the engine knows how to apply."""
    device: str = "cpu"
    precision: Precision = "fp32"
    mode: Mode = "stacked"
    stack_width: int = 0
    """Of the other stacks, if this one has fewer seeds. With spare places it can share their compiled code."""

    def length_of(self, stage: int) -> int:
        """In environment steps if it is online, and otherwise in updates."""
        online_steps = self.spec.online_steps
        return (online_steps[stage - 1] if online_steps else 0) or self.budget.updates_per_stage


@attrs.frozen
class Cost:
    """A rough forecast for one seed, used to size stacks, order jobs and refuse what cannot fit."""

    flops_per_update: float = 0.0
    weights: int = 0
    bytes: int = 0
    parts: int = 0
    compiled_steps: int = 1
    """The gradient steps in all the distinct updates, each of which would be compiled."""
    stack: int | None = None
    """The most seeds worth stacking on a CPU. None decides from `weights`."""
    seconds: float | None = None
    """For the whole stream, from a method whose own loop takes no notice of the budget's updates."""
    updates: int | None = None
    """Over the whole stream. None is the budget's for each stage."""


class Player(Protocol):
    """As much of a learner as it takes to act on a saved policy. Its actions depend on nothing else."""

    episodic: Episodic | None

    def load_policy_state(self, state: dict[str, Any]) -> None: ...

    def act(self, observations: Array) -> Array: ...


class Learner(abc.ABC):
    """A method in training, for a group of seeds. Arrays carry the seeds on their first axis."""

    safe_policy: Explore | None = None
    """The policy that a safe method promises not to fall below, for streams that check the promise."""
    episodic: Episodic | None = None
    """Set by a learner whose `act` samples or remembers."""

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

        It may yield how much of `Setup.length_of` the stage is done. At each yield the runner can evaluate or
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

    def policy_state(self) -> dict[str, Any]:
        """As much of `state_dict` as `act` needs. Some streams have it kept at every evaluation."""
        return self.state_dict()

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self.load_state_dict(state)

    def diverged(self) -> Sequence[int]:
        """The seeds whose numbers are no longer finite."""
        return ()

    def measurements(self, probe: Stage | None) -> Mapping[str, Array]:
        """Figures to record at each evaluation, one value per seed. `probe` is data to measure on."""
        return {}

    def diagnostics(self, probe: Stage | None) -> Mapping[str, Array]:
        """The same for signs of lost plasticity, which are recorded on request."""
        return {}


class Method(abc.ABC):
    """The settings of a learning method: what `corlbench_algorithms` registers. Subclass it with attrs."""

    version: ClassVar[int] = 1
    """Raise it when a change alters its results. Rows of different versions are kept apart."""
    continues: ClassVar[bool] = False
    """Whether its learners take no notice of `Setup.stages`, so that a finished run can go on to a new stage."""
    uses_gpu: ClassVar[bool] = True
    """Whether its learners train on `Setup.device`. If not, they get a core each even where there is a GPU."""
    takes_online_stages: ClassVar[bool] = False
    """Whether its learners can be given an `Online` stage."""
    reward_centre: ClassVar[float] = 0.0
    """Where the middle of the scaled rewards is put, while no episode terminates and so any offset will do."""
    search_space: ClassVar[Mapping[str, Any]] = {}
    """What `corlbench tune` varies unless the scenario says: lists of choices, or `log_range` and the like."""

    @abc.abstractmethod
    def learner(self, setup: Setup) -> Learner: ...

    def player(self, setup: Setup) -> Player | None:
        """What acts on the CPU just as its learner would. With one, spare cores evaluate while training goes on."""
        return None

    def check(self, setup: Setup) -> None:
        """Raise InputError if this method cannot work with the setup's spaces or strategies."""
        if any(strategy.does_anything for strategy in setup.strategies):
            raise InputError("it has a training loop of its own, which strategies cannot act on")
        if any(setup.spec.online_steps) and not self.takes_online_stages:
            raise InputError("its training loop has no way to take the steps of an `online` stage")

    def cost(self, setup: Setup) -> Cost:
        return Cost()

    def stage_weights(self, stages: int) -> Array | None:
        """For the figure weights.png: how much each stage counts once that many have passed."""
        return None
