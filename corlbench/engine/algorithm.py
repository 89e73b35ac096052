"""The base class of offline algorithms."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import attrs
from torch import Tensor

from corlbench.core.learner import Cost, Learner, Method, Player, Setup
from corlbench.core.stream import Spec
from corlbench.engine.cost import estimate
from corlbench.engine.learner import EngineLearner
from corlbench.engine.nets import Nets
from corlbench.engine.player import EnginePlayer
from corlbench.engine.scaling import check_offline
from corlbench.engine.schedule import Noise, Part, Schedule
from corlbench.engine.strategy import check_strategies
from corlbench.nn.distributions import Distribution
from corlbench.util.settings import log_range, positive


@attrs.frozen(kw_only=True)
class Algorithm(Method):
    """The maths of an offline algorithm, for one seed.

    The engine owns sampling, gradients, optimisers, target updates, the seed axis, precision and compilation.
    """

    continues = True
    search_space = {"learning_rate": log_range(1e-4, 3e-3)}
    discrete_actions: ClassVar[bool] = False
    """Whether it also works with Discrete actions, which it gets and gives one-hot."""

    hidden: tuple[int, ...] = attrs.field(default=(256, 256), validator=positive)
    batch_size: int = attrs.field(default=256, validator=positive)
    learning_rate: float = attrs.field(default=3e-4, validator=positive)

    @abc.abstractmethod
    def parts(self, spec: Spec) -> Mapping[str, Part]:
        """Fresh networks by name. The engine seeds torch's generator before each call."""

    @abc.abstractmethod
    def schedule(self) -> Schedule:
        """What one update does, in order."""

    def noise(self, spec: Spec) -> Mapping[str, Noise]:
        """The random numbers that the losses read from `batch.noise`."""
        return {}

    def act(self, nets: Nets, observation: Tensor) -> Tensor:
        """The action to evaluate, in ±1 or one-hot."""
        output = nets.actor(observation)
        return output.mode if isinstance(output, Distribution) else output

    @property
    def acts_by_actor_alone(self) -> bool:
        return type(self).act is Algorithm.act

    def learner(self, setup: Setup) -> Learner:
        return EngineLearner(self, setup)

    def player(self, setup: Setup) -> Player:
        return EnginePlayer(self, setup)

    def check(self, setup: Setup) -> None:
        check_offline(setup, self.discrete_actions)
        check_strategies(self, setup)

    def cost(self, setup: Setup) -> Cost:
        return estimate(self, setup)
