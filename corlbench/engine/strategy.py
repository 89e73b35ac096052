"""The base class of continual-learning strategies."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.core.stream import Spec
from corlbench.engine.batch import Batch
from corlbench.engine.pool import Pool
from corlbench.engine.schedule import Noise, Part, Role, Schedule
from corlbench.engine.views import PartView, PastView, StageView
from corlbench.util.errors import InputError, unknown

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm

StrategyState = dict[str, Tensor]
NEEDS = ("q", "memory", "memory_batch", "all_data", "fixed_scales", "tasks", "off_policy", "future")
_HOOKS: tuple[str, ...] = ("adapt", "restart", "penalty", "gradient", "step", "revise", "settle", "weights_for", "rows")
_HOOKS += ("priorities", "sampling_weights", "loss_weights", "rewards")


class Strategy:
    """Subclass it with attrs and override any of its methods. Each is written for one seed.

    `penalty`, `gradient`, `step` and `after_step` run inside the compiled update, so they must be pure tensor code.
    The others run between stages and can be any Python.
    """

    version: ClassVar[int] = 1
    """Raise it when a change alters its results. Rows of different versions are kept apart."""
    search_space: ClassVar[Mapping[str, Any]] = {}
    """What `corlbench tune` varies unless the scenario says: lists of choices, or `log_range` and the like."""

    @property
    def roles(self) -> tuple[Role, ...]:
        """The parts that this strategy is called for."""
        return ("actor", "critic", "value")

    @property
    def needs(self) -> tuple[str, ...]:
        """Any of "q" (a critic), "memory", "memory_batch" (in `part.step`), "all_data" (no budget),
        "fixed_scales" (the first stage's, so that nothing rewrites the weights between stages), "tasks" (their ids),
        "off_policy" (the algorithm's loss holds for rows that another policy collected) and "future" (under drift, the
        next stage's data in place of this one's).
        """
        return ()

    def adapt(self, part: Part, spec: Spec) -> Part:
        """The part to train in place of a fresh one of the algorithm's."""
        raise NotImplementedError

    def parts(self, spec: Spec) -> Mapping[str, Part]:
        """Networks of its own. With `schedule` and `noise`, the engine trains them as it does an algorithm's."""
        return {}

    def schedule(self) -> Schedule:
        return ()

    def noise(self, spec: Spec) -> Mapping[str, Noise]:
        return {}

    def init(self, part: PartView) -> StrategyState:
        """The tensors kept for a part. Their names and shapes never change.

        One that equals `part.weights` here or when a stage ends is a copy, and is rewritten when the scales change.
        """
        return {}

    def restart(self, part: PartView, fresh: Tensor) -> Tensor:
        """Weights to begin each later stage with. The part's target and optimiser start afresh from them."""
        raise NotImplementedError

    def begin_stage(self, part: PartView, state: StrategyState, stage: StageView) -> StrategyState:
        """Changes to the state when a stage begins."""
        return {}

    def penalty(self, part: PartView, state: StrategyState) -> Tensor:
        """A scalar added to the part's loss."""
        raise NotImplementedError

    def gradient(self, part: PartView, state: StrategyState, gradient: Tensor) -> Tensor:
        """The gradient that the optimiser gets instead."""
        raise NotImplementedError

    def step(self, part: PartView, state: StrategyState, change: Tensor) -> Tensor:
        """The change to the weights in place of the optimiser's, whose momentum outlasts a masked gradient."""
        raise NotImplementedError

    def after_step(self, part: PartView, state: StrategyState, gradient: Tensor, change: Tensor) -> StrategyState:
        """Changes to the state, given the unpenalised gradient and the step that the optimiser took."""
        raise NotImplementedError

    def revise(self, part: PartView, state: StrategyState, stage: StageView) -> StrategyState:
        """Changes to the state, before each block of 50 updates and after the last.

        The key "weights" sets the part's weights. For those that change, the target and the optimiser start afresh.
        """
        raise NotImplementedError

    def settle(self, part: PartView, state: StrategyState, stage: StageView) -> Tensor:
        """Weights to end the stage with, and so to be scored on. The part's target and optimiser carry on."""
        raise NotImplementedError

    def end_stage(self, part: PartView, state: StrategyState, stage: StageView) -> StrategyState:
        """Changes to the state when a stage ends."""
        return {}

    def weights_for(self, part: PartView, state: StrategyState, task: int) -> Tensor:
        """After a stage: the weights that a task is scored with, and that its next stage begins from."""
        raise NotImplementedError

    def rows(self, past: PastView) -> Batch:
        """Before each later stage: made-up rows, which count as remembered until it ends."""
        raise NotImplementedError

    def priorities(self, pool: Pool) -> Array:
        """A number per trajectory. The memory keeps each task's highest that fit its share, and none at -inf."""
        raise NotImplementedError

    def sampling_weights(self, pool: Pool) -> Array:
        """A weight per row for drawing batches. Unless a strategy gives these, the memory is not drawn from."""
        raise NotImplementedError

    def loss_weights(self, pool: Pool) -> Array:
        """A factor on each row's loss, of either sign."""
        raise NotImplementedError

    def rewards(self, pool: Pool) -> Array | None:
        """While a dataset is learned: a reward for each row in place of the logged one, in the units of `pool.batch`.

        None changes nothing. The memory keeps the logged rewards, and returns to go are made from those.
        """
        raise NotImplementedError

    def stage_weights(self, stages: int) -> Array | None:
        """For the figure weights.png: how much each stage counts once that many have passed."""
        return None

    def defines(self, method: str) -> bool:
        """A setting that shares a method's name, such as `noise`, does not count."""
        own = getattr(type(self), method)
        return callable(own) and own is not getattr(Strategy, method)

    @property
    def does_anything(self) -> bool:
        return "future" in self.needs or any(map(self.defines, _HOOKS))


def defining(method: str, strategies: Iterable[Strategy]) -> list[Strategy]:
    return [strategy for strategy in strategies if strategy.defines(method)]


def needs_of(strategies: Iterable[Strategy]) -> set[str]:
    """All that the strategies need, with what their needs and methods imply."""
    needs = {need for strategy in strategies for need in strategy.needs}
    if needs & {"memory_batch", "all_data"} or defining("priorities", strategies):
        needs.add("memory")
    if defining("weights_for", strategies):
        needs.add("tasks")
    if defining("rows", strategies) or ("memory" in needs and defining("sampling_weights", strategies)):
        needs.add("off_policy")
    return needs


def check_strategies(algorithm: Algorithm, setup: Setup) -> None:
    """Raise InputError unless the strategies can work with each other, the algorithm and the budget."""
    with torch.device("meta"):
        roles = {part.role for part in algorithm.parts(setup.spec).values()}
    needs, budget = needs_of(setup.strategies), setup.budget
    if strange := needs - set(NEEDS):
        raise unknown("need", min(strange), NEEDS)
    if "q" in needs and "critic" not in roles:
        raise InputError(
            "the strategy needs Q values, and the algorithm has no critic. "
            'If the strategy has a `rank` setting, choose another ranking, such as rank = "return"'
        )
    if "off_policy" in needs and algorithm.on_policy:
        raise InputError("the strategy trains on old rows, and the algorithm's loss holds only for its latest policy's")
    if defining("rows", setup.strategies) and algorithm.window and algorithm.window.before:
        raise InputError("the strategy makes up single steps, and the algorithm learns from the steps before each too")
    if "tasks" in needs and not setup.spec.tasks:
        raise InputError("the strategy must be told the task: give each stage a `task`, and leave `task_ids` on")
    if "future" in needs and not setup.spec.shows_future:
        raise InputError('the strategy trains on the next stage\'s data, which needs kind = "drifting-datasets"')
    if len(defining("weights_for", setup.strategies)) > 1:
        raise InputError("two of the strategies choose each task's weights")
    for strategy in setup.strategies:
        if not roles & set(strategy.roles):
            raise InputError(f"the strategy acts on {' and '.join(strategy.roles)}, and the algorithm has none")
    if len(defining("priorities", setup.strategies)) + ("all_data" in needs) > 1:
        raise InputError("two of the strategies choose what the memory keeps, and there is only one memory")
    unbudgeted = budget.memory_transitions is None and budget.memory_trajectories is None
    if "memory" in needs and "all_data" not in needs and unbudgeted:
        raise InputError("the strategy needs a memory: set memory_transitions or memory_trajectories in [budget]")
