"""Calling the strategies between updates, for one seed, and applying what they return."""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from corlbench.core.learner import Setup
from corlbench.engine.acting import first_actions
from corlbench.engine.batch import Batch
from corlbench.engine.executor import Executor, assign, of_seed
from corlbench.engine.nets import flatten
from corlbench.engine.strategy import Strategy, StrategyState, defining
from corlbench.engine.update import optimiser_at_rest, strategy_changes, with_prefix
from corlbench.engine.views import PartView, PastView, StageView
from corlbench.util.seeding import random_generator

StageOf = Callable[[str], StageView]
"""The stage as the strategies of the named part see it."""


class Interludes:
    def __init__(self, executor: Executor, setup: Setup, position: int) -> None:
        self._executor, self._program, self._setup = executor, executor.program, setup
        self.position, self.seed = position, setup.seeds[position]
        self._state = of_seed(executor.state, position)

    def made_up_rows(self, tasks: Sequence[int]) -> Iterator[Batch]:
        for strategy in defining("rows", self._setup.strategies):
            nets, random = self._executor.nets(self.position), random_generator(self.seed, "made-up rows", len(tasks))
            act = functools.partial(first_actions, self._program.algorithm, self._setup.spec, nets, random)
            with torch.no_grad():
                rows = strategy.rows(PastView(self._setup.spec, tuple(tasks), nets, act, self._setup.device, random))
            yield rows

    def switch_to(self, task: int) -> None:
        for name, prefix, strategy in self._acting("weights_for"):
            self._rewrite(name, strategy.weights_for(*self._arguments(name, prefix), task))

    def restart(self, stage: int) -> None:
        state = self._state
        for name, part in self._program.fresh_parts(self.seed, "weights", stage).items():
            for _, strategy in self._program.acting(name, "restart"):
                fresh = flatten(part.module).to(self._setup.device)
                weights = strategy.restart(self._view(name), fresh)
                copies = {key: weights for key in (f"{name}/weights", f"{name}/target") if key in state}
                assign(state, copies | optimiser_at_rest(name, weights))
                if f"{name}/snapshot" in state and torch.equal(weights, fresh):  # it has no previous stage
                    assign(state, {f"{name}/snapshot": fresh, "has_snapshot": fresh.new_zeros(())})

    def begin_stage(self, stage_of: StageOf) -> None:
        for name, prefix, strategy in self._acting("begin_stage"):
            self._keep(prefix, strategy.begin_stage(*self._arguments(name, prefix), stage_of(name)))

    def revise(self, stage_of: StageOf) -> None:
        for name, prefix, strategy in self._acting("revise"):
            changes = dict(strategy.revise(*self._arguments(name, prefix), stage_of(name)))
            weights = changes.pop("weights", None)
            self._keep(prefix, changes)
            if weights is not None:
                self._rewrite(name, weights)

    def end_stage(self, stage_of: StageOf) -> None:
        for name in self._program.parts:
            for prefix, strategy in self._program.acting(name, "settle"):
                weights = strategy.settle(*self._arguments(name, prefix), stage_of(name))
                assign(self._state, {f"{name}/weights": weights})
            for prefix, strategy in self._program.acting(name, "end_stage"):
                self._keep(prefix, strategy.end_stage(*self._arguments(name, prefix), stage_of(name)))
        for name, prefix, strategy in self._acting("weights_for"):
            for task, weights in enumerate(self._state.get(f"{name}/by_task", ())):
                weights.copy_(strategy.weights_for(*self._arguments(name, prefix), task))

    def _acting(self, method: str) -> Iterator[tuple[str, str, Strategy]]:
        for name in self._program.parts:
            yield from ((name, prefix, strategy) for prefix, strategy in self._program.acting(name, method))

    def _view(self, name: str) -> PartView:
        return self._program.view(name, self._state, nets=self._executor.nets(self.position))

    def _arguments(self, name: str, prefix: str) -> tuple[PartView, StrategyState]:
        return self._view(name), with_prefix(prefix, self._state)

    def _keep(self, prefix: str, changes: StrategyState) -> None:
        assign(self._state, strategy_changes(prefix, self._state, changes))

    def _rewrite(self, name: str, weights: Tensor) -> None:
        """The target and the optimiser start afresh for the weights that change, and Adam's count if most do."""
        state = self._state
        changed = weights != state[f"{name}/weights"]
        fresh = {key: weights for key in (f"{name}/weights", f"{name}/target") if key in state}
        fresh |= optimiser_at_rest(name, weights)
        where = {f"{name}/steps": changed.float().mean() > 0.5}
        assign(state, {key: torch.where(where.get(key, changed), value, state[key]) for key, value in fresh.items()})
