"""Expanding algorithms × strategies × budgets, with their sweeps."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from corlbench.engine.strategy import Strategy
from corlbench.errors import InputError, at, unknown
from corlbench.protocols import Budget, Method
from corlbench.registry import Registry
from corlbench.scenario.schema import MAX_CELLS, ScenarioFile
from corlbench.settings import build, convert, format_settings, require_table, setting_names

Table = dict[str, Any]


@attrs.frozen(eq=False)
class Variant:
    """An algorithm, a strategy or a budget, with one choice of settings."""

    name: str
    value: Any
    params: Table
    """The settings that the user stated for it, as opposed to defaults."""


@attrs.frozen(eq=False)
class Combination:
    """A row of the leaderboard."""

    algorithm: Variant
    strategy: Variant
    allowance: Variant

    @property
    def method(self) -> Method:
        return self.algorithm.value

    @property
    def strategies(self) -> tuple[Strategy, ...]:
        return self.strategy.value

    @property
    def budget(self) -> Budget:
        return self.allowance.value

    @property
    def params(self) -> str:
        return format_settings(self.algorithm.params | self.strategy.params | self.allowance.params)

    @property
    def label(self) -> str:
        return f"{self.algorithm.name} + {self.strategy.name}" + (f" ({self.params})" if self.params else "")


def expand(file: ScenarioFile, registry: Registry) -> list[Combination]:
    with at("training"):
        _check_training(file.training, registry)
    algorithms = _variants("algorithms", file.algorithms, lambda e: _algorithms(e, file.training, registry))
    strategies = _variants("strategies", file.strategies, lambda entry: _strategies(entry, registry))
    with at("budget"):
        swept = _flatten(require_table(file.budget.get("sweep", {})))
        budgets = [
            Variant("budget", build(Budget, settings), {f"budget.{key}": settings[key] for key in swept})
            for settings in _sweep(file.budget)
        ]
    _limit(len(algorithms) * len(strategies) * len(budgets) * len(file.seed_list))
    return [Combination(a, s, budget) for budget, a, s in itertools.product(budgets, algorithms, strategies)]


def _variants(key: str, entries: tuple[Any, ...], expand_entry: Any) -> list[Variant]:
    variants: dict[str, Variant] = {}
    for position, entry in enumerate(entries, 1):
        with at(f"{key}: item {position}"):
            if not isinstance(entry, str | Mapping):
                raise InputError(f'expected a name in quotes or a table like {{ name = "…" }}, not {entry!r}')
            table = {"name": entry} if isinstance(entry, str) else dict(entry)
            if "name" not in table:
                raise InputError("the key 'name' is missing")
            with at("name"):
                convert(str, table["name"])
            for variant in expand_entry(table):
                if variants.setdefault(repr((variant.name, sorted(variant.params.items()))), variant) is not variant:
                    raise InputError(f"{variant.name!r} is listed twice with the same settings")
    return list(variants.values())


def _algorithms(entry: Table, training: Table, registry: Registry) -> Iterator[Variant]:
    name = entry.pop("name")
    cls = registry.get("algorithm", name)
    shared = {key: value for key, value in training.items() if key in setting_names(cls)}
    with at(name):
        for stated in _sweep(entry):
            try:
                yield Variant(name, build(cls, shared | stated), stated)
            except InputError as error:
                inherited = str(error).partition(":")[0] in shared.keys() - stated.keys()
                raise InputError(f"[training] {error}" if inherited else str(error)) from None


def _strategies(entry: Table, registry: Registry) -> Iterator[Variant]:
    names = [name.strip() for name in entry.pop("name").split("+")]
    classes = {name: registry.get("strategy", name) for name in names}
    if len(classes) < len(names):
        raise InputError(f"{'+'.join(names)} names a strategy twice")
    with at("+".join(names)):
        for stated in _sweep(entry):
            own: dict[str, Table] = {name: {} for name in names}
            for key, value in stated.items():
                owner, setting = _owner(key, classes)
                own[owner][setting] = value
            params = {f"{name}.{key}": value for name in names for key, value in own[name].items()}
            yield Variant("+".join(names), tuple(build(classes[name], own[name]) for name in names), params)


def _owner(key: str, classes: Mapping[str, type]) -> tuple[str, str]:
    """Which of the composed strategies a key is for. `ewc.strength` is explicit, and `strength` is looked up."""
    settings = [(name, setting) for name, cls in classes.items() for setting in setting_names(cls)]
    matches = [(name, setting) for name, setting in settings if key in (setting, f"{name}.{setting}")]
    if not matches:
        raise unknown("key", key, {f"{name}.{setting}" if "." in key else setting for name, setting in settings})
    if len(matches) > 1:
        raise InputError(f"{key!r} is ambiguous: write {' or '.join('.'.join(match) for match in matches)}")
    return matches[0]


def _sweep(entry: Table) -> Iterator[Table]:
    """The entry's settings, once for each point of the grid under its key `sweep`."""
    fixed = _flatten({key: value for key, value in entry.items() if key != "sweep"})
    with at("sweep"):
        grid = _flatten(require_table(entry.get("sweep", {})))
        for key, values in grid.items():
            if not (isinstance(values, list | tuple) and values):
                raise InputError(f"{key}: expected a list of values to try, not {values!r}")
            if key in fixed:
                raise InputError(f"{key} is both set and swept")
        _limit(math.prod(map(len, grid.values())))
    return (fixed | dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values()))


def _flatten(table: Table) -> Table:
    """TOML reads `ewc.strength = 1` as a table within a table."""
    flat: Table = {}
    for key, value in table.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, Mapping) else {key: value}
    return flat


def _check_training(training: Table, registry: Registry) -> None:
    known = {name for entry in registry.entries["algorithm"].values() for name in setting_names(entry.value)}
    for key in training.keys() - known:
        raise unknown("key", key, known)


def _limit(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"that makes {cells:,} cells or more, and a run is limited to {MAX_CELLS:,}")
