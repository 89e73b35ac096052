"""The base classes of algorithms."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import attrs
from torch import Tensor

from corlbench.core.learner import Cost, Learner, Method, Player, Setup
from corlbench.core.stream import Spec
from corlbench.engine.acting import Acting, Moment
from corlbench.engine.batch import Batch
from corlbench.engine.cost import estimate
from corlbench.engine.learner import EngineLearner
from corlbench.engine.nets import Nets
from corlbench.engine.online_learner import OnlineLearner
from corlbench.engine.online_plan import check_plan
from corlbench.engine.player import EnginePlayer
from corlbench.engine.scaling import check_spaces
from corlbench.engine.schedule import Noise, Part, Reach, Schedule
from corlbench.engine.strategy import check_strategies
from corlbench.nn.distributions import Distribution
from corlbench.util.settings import between, log_range, positive


@attrs.frozen(kw_only=True)
class Algorithm(Method):
    """The maths of an algorithm that can learn from any policy's data, for one seed.

    The engine owns sampling, gradients, optimisers, target updates, the seed axis, precision and compilation.
    """

    continues = takes_online_stages = True
    search_space = {"learning_rate": log_range(1e-4, 3e-3)}
    discrete_actions: ClassVar[bool] = False
    """Whether it also works with Discrete actions, which it gets and gives one-hot."""
    on_policy: ClassVar[bool] = False
    notes: ClassVar[tuple[str, ...]] = ()
    """These two are for `OnPolicyAlgorithm`."""

    hidden: tuple[int, ...] = attrs.field(default=(256, 256), validator=positive)
    batch_size: int = attrs.field(default=256, validator=positive)
    learning_rate: float = attrs.field(default=3e-4, validator=positive)
    updates_per_step: float = attrs.field(default=1.0, validator=positive)
    """Of the environment, while it collects its own data."""
    warm_up: int = attrs.field(default=100, validator=between(0))
    """The steps that it collects before its very first update. In an online stage it takes them at random."""
    buffer_steps: int | None = attrs.field(default=None, validator=positive, metadata={"added_later": True})
    """The most of its own steps that it keeps. None means all that the memory budget allows."""
    pretrains: bool = True
    """Whether it trains on the datasets of a stream that also has online stages."""

    @abc.abstractmethod
    def parts(self, spec: Spec) -> Mapping[str, Part]:
        """Fresh networks by name. The engine seeds torch's generator before each call."""

    @abc.abstractmethod
    def schedule(self) -> Schedule:
        """What one update does, in order."""

    def noise(self, spec: Spec) -> Mapping[str, Noise]:
        """The random numbers that the losses read from `batch.noise`."""
        return {}

    @property
    def window(self) -> Reach | None:
        """The steps around each row that the losses read from `batch.window`."""
        return None

    def prepare(self, batch: Batch) -> Batch:
        """The batch that each of its losses gets."""
        return batch

    def acting(self, spec: Spec) -> Acting | None:
        """What a policy that samples or remembers needs. `act_in_episode` then takes the place of `act`."""
        return None

    def act_in_episode(self, nets: Nets, observation: Tensor, moment: Moment) -> tuple[Tensor, Tensor]:
        """The action, and the carry for the next step."""
        raise NotImplementedError

    def act(self, nets: Nets, observation: Tensor) -> Tensor:
        """The action to evaluate, in ±1 or one-hot."""
        output = nets.actor(observation)
        return output.mode if isinstance(output, Distribution) else output

    def explore(self, nets: Nets, observation: Tensor) -> Tensor | Distribution:
        """To collect data with: a distribution to draw from, or an action that the engine adds a little noise to."""
        return nets.actor(observation) if type(self).act is Algorithm.act else self.act(nets, observation)

    @property
    def acts_by_actor_alone(self) -> bool:
        methods = ("act", "explore", "act_in_episode")
        return all(getattr(type(self), name) is getattr(Algorithm, name) for name in methods)

    def learner(self, setup: Setup) -> Learner:
        return (OnlineLearner if setup.spec.online else EngineLearner)(self, setup)

    def player(self, setup: Setup) -> Player:
        return EnginePlayer(self, setup)

    def check(self, setup: Setup) -> None:
        check_spaces(setup, self.discrete_actions)
        check_plan(self, setup)
        check_strategies(self, setup)

    def cost(self, setup: Setup) -> Cost:
        return estimate(self, setup)


@attrs.frozen(kw_only=True)
class OnPolicyAlgorithm(Algorithm):
    """One whose loss holds only for its latest policy's data. It collects a rollout, learns from it, and drops it.

    `notes` names what `annotate` gives.
    """

    on_policy = True

    rollout_steps: int = attrs.field(default=2048, validator=positive)
    rollout_episodes: int = attrs.field(default=16, validator=positive)
    """Under drift a rollout is whole episodes: enough to have room for `rollout_steps`, but at most this many."""
    epochs: int = attrs.field(default=10, validator=positive)
    updates_per_step: float = attrs.field(default=1.0, init=False)
    warm_up: int = attrs.field(default=0, init=False)
    buffer_steps: int | None = attrs.field(default=None, init=False)
    pretrains: bool = attrs.field(default=False, init=False)

    def annotate(self, nets: Nets, rollout: Batch, is_last: Tensor) -> Mapping[str, Tensor]:
        """A number per row for `batch.notes`, from a whole rollout in order and the networks that collected it.

        `is_last` marks the rows that the next does not follow from. This can be any Python.
        """
        return {}
