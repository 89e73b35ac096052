"""What each row of a leaderboard runs."""

import functools
from typing import Any

import attrs

from corlbench.core.learner import Budget, Method
from corlbench.core.stream import Stream
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.strategy import Strategy
from corlbench.results.rows import Row
from corlbench.scenario.schema import TomlTable


@attrs.frozen(eq=False)
class Variant:
    """An algorithm, a strategy or the conditions, with one choice of settings."""

    name: str
    value: Any
    params: TomlTable
    """The settings that the user stated for it, as opposed to defaults."""
    swept: tuple[str, ...] = ()
    tune: TomlTable | None = None
    """What `corlbench tune` may vary, if the user states it."""


@attrs.frozen(eq=False)
class Combination:
    """A row of the leaderboard."""

    algorithm: Variant
    strategy: Variant
    conditions: Variant
    """The stream and the budget. Only rows that share them are ranked together."""
    trials: int = 0

    @property
    def method(self) -> Method:
        return self.algorithm.value

    @property
    def strategies(self) -> tuple[Strategy, ...]:
        return self.strategy.value

    @property
    def stream(self) -> Stream:
        return self.conditions.value[0]

    @property
    def budget(self) -> Budget:
        return self.conditions.value[1]

    @functools.cached_property
    def row(self) -> Row:
        return Row(
            algorithm=self.algorithm.name,
            strategy=self.strategy.name,
            settings=self.algorithm.params | self.strategy.params | self.conditions.params,
            swept=(*self.algorithm.swept, *self.strategy.swept),
            conditions=tuple(self.conditions.params),
            own_loop=not isinstance(self.method, Algorithm),
            trials=self.trials,
        )
