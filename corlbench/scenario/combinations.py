"""The rows of a leaderboard, and what to call them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

from corlbench.engine.algorithm import Algorithm
from corlbench.engine.strategy import Strategy
from corlbench.protocols import Budget, Method, Stream
from corlbench.settings import format_settings

Table = dict[str, Any]


@attrs.frozen(eq=False)
class Variant:
    """An algorithm, a strategy or the conditions, with one choice of settings."""

    name: str
    value: Any
    params: Table
    """The settings that the user stated for it, as opposed to defaults."""
    swept: tuple[str, ...] = ()


@attrs.frozen(eq=False)
class Combination:
    """A row of the leaderboard."""

    algorithm: Variant
    strategy: Variant
    conditions: Variant
    """The stream and the budget. Only rows that share them are ranked together."""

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

    @property
    def settings(self) -> Table:
        return self.algorithm.params | self.strategy.params | self.conditions.params

    @property
    def swept(self) -> tuple[str, ...]:
        return (*self.algorithm.swept, *self.strategy.swept, *self.conditions.params)

    @property
    def params(self) -> str:
        return format_settings(self.settings)

    @property
    def row(self) -> tuple[str, str, str]:
        return self.algorithm.name, self.strategy.name, self.params

    @property
    def label(self) -> str:
        return self.titled(self.params)

    def titled(self, params: str) -> str:
        own_loop = not isinstance(self.method, Algorithm) and self.strategy.name == "naive"
        names = self.algorithm.name if own_loop else f"{self.algorithm.name} + {self.strategy.name}"
        return f"{names} ({params})" if params else names


def telling_params(combinations: Sequence[Combination], without: Sequence[str] = ()) -> dict[Combination, str]:
    """For each combination, only the settings that tell it from others of the same names."""
    namesakes = defaultdict(list)
    for combination in combinations:
        namesakes[combination.row[:2]].append(combination)
    told: dict[Combination, str] = {}
    for group in namesakes.values():
        stated = [combination.settings for combination in group]
        keys = {key for own in stated for key in own} - set(without)
        varying = {key for key in keys if any(own.get(key) != stated[0].get(key) for own in stated)}
        told |= {c: format_settings({k: v for k, v in c.settings.items() if k in varying}) for c in group}
    return {combination: told[combination] for combination in combinations}


def short_labels(combinations: Sequence[Combination], without: Sequence[str] = ()) -> dict[Combination, str]:
    return {
        combination: combination.titled(params) for combination, params in telling_params(combinations, without).items()
    }
