"""Expanding algorithms × strategies × streams × budgets, with their sweeps."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from corlbench.core.forecasting import Forecaster
from corlbench.core.learner import Budget
from corlbench.core.stream import Stream
from corlbench.plugin.registry import Registry
from corlbench.scenario.combinations import Combination, Variant
from corlbench.scenario.schema import MAX_CELLS, ScenarioFile, TomlTable
from corlbench.util.errors import InputError, at, unknown
from corlbench.util.settings import build, convert, defaults, describe, require_table, setting_names


def expand(file: ScenarioFile, registry: Registry, folder: Path) -> list[Combination]:
    with at("training"):
        _check_training(file.training, registry)
    algorithms = _variants("algorithms", file.algorithms, lambda e: _algorithms(e, file.training, registry))
    strategies = _variants("strategies", file.strategies, lambda entry: _strategies(entry, registry))
    streams = _swept("stream", file.stream, lambda settings: _stream(settings, registry, folder))
    budgets = _swept("budget", file.budget, lambda settings: build(Budget, settings))
    _limit(len(algorithms) * len(strategies))
    pairs = _pairs(file, registry)
    taken = {(algorithm.name, strategy.name) for algorithm, strategy, _ in pairs}
    pairs = [(a, s, 0) for a, s in itertools.product(algorithms, strategies) if (a.name, s.name) not in taken] + pairs
    _limit(len(pairs) * len(streams) * len(budgets) * len(file.seed_list))
    conditions = [Variant("", (s.value, b.value), s.params | b.params) for s in streams for b in budgets]
    return [Combination(a, s, shared, trials) for shared in conditions for a, s, trials in pairs]


def _pairs(file: ScenarioFile, registry: Registry) -> list[tuple[Variant, Variant, int]]:
    pairs: dict[str, tuple[Variant, Variant, int]] = {}
    for position, pair in enumerate(file.pairs, 1):
        with at(f"pairs: item {position}"):
            algorithms = _algorithms(_entry(pair.algorithm), file.training, registry)
            for both in itertools.product(algorithms, _strategies(_entry(pair.strategy), registry)):
                if (signature := repr(list(map(_signature, both)))) in pairs:
                    raise InputError("it is listed twice with the same settings")
                pairs[signature] = (*both, pair.trials)
    return list(pairs.values())


def _swept(name: str, table: TomlTable, make: Callable[[TomlTable], object]) -> list[Variant]:
    with at(name):
        points = list(_sweep(table, arrange=dict))
        swept = table.get("sweep", {})
        return [Variant(name, make(point), {f"{name}.{key}": point[key] for key in swept}) for point in points]


def _stream(table: TomlTable, registry: Registry, folder: Path) -> Stream:
    settings = dict(table)
    with at("kind"):
        cls = registry.get("stream kind", convert(str, settings.pop("kind", "datasets")))
    return build(cls, settings).located(folder).with_readers(registry.all("reader"))


def _build(cls: type, settings: TomlTable, registry: Registry) -> Any:
    """Build an algorithm or a strategy. Its `forecaster` is a name, a table with a name, or changes to the default."""
    own = {key: value for key, value in settings.items() if key.partition(".")[0] != "forecaster"}
    default = defaults(cls).get("forecaster")
    if len(own) == len(settings) or not isinstance(default, Forecaster):
        return build(cls, settings)
    with at("forecaster"):
        table = {key.partition(".")[2] or "name": value for key, value in settings.items() if key not in own}
        kind = registry.get("forecaster", convert(str, table.pop("name"))) if "name" in table else type(default)
        forecaster = build(kind, (describe(default) if kind is type(default) else {}) | table)
    return build(cls, own | {"forecaster": forecaster})


def _variants(key: str, entries: tuple[Any, ...], expand_entry: Any) -> list[Variant]:
    variants: dict[str, Variant] = {}
    for position, entry in enumerate(entries, 1):
        with at(f"{key}: item {position}"):
            for variant in expand_entry(_entry(entry)):
                if variants.setdefault(_signature(variant), variant) is not variant:
                    raise InputError(f"{variant.name!r} is listed twice with the same settings")
    return list(variants.values())


def _signature(variant: Variant) -> str:
    return repr((variant.name, sorted(variant.params.items())))


def _entry(entry: object) -> TomlTable:
    if not isinstance(entry, str | Mapping):
        raise InputError(f'expected a name in quotes or a table like {{ name = "…" }}, not {entry!r}')
    table = {"name": entry} if isinstance(entry, str) else dict(entry)
    if "name" not in table:
        raise InputError("the key 'name' is missing")
    with at("name"):
        convert(str, table["name"])
    return table


def _algorithms(entry: TomlTable, training: TomlTable, registry: Registry) -> Iterator[Variant]:
    name, tune = entry.pop("name"), _tune(entry)
    cls = registry.get("algorithm", name)
    shared = {key: value for key, value in training.items() if key in setting_names(cls)}
    with at(name):
        for stated in _sweep(entry):
            try:
                method = _build(cls, shared | stated, registry)
            except InputError as error:
                if error.places and error.places[0] in shared.keys() - stated.keys():
                    raise InputError(f"[training] {error}") from None
                raise
            yield Variant(name, method, stated, tuple(_flatten(entry.get("sweep", {}))), tune)


def _strategies(entry: TomlTable, registry: Registry) -> Iterator[Variant]:
    names, tune = entry.pop("name").split("+"), _tune(entry)
    classes = {name: registry.get("strategy", name) for name in names}
    if len(classes) < len(names):
        raise InputError(f"{'+'.join(names)} names a strategy twice")
    with at("+".join(names)):
        tune = tune and {".".join(_owner(key, classes)): space for key, space in tune.items()}
        for stated in _sweep(entry):
            own: dict[str, TomlTable] = {name: {} for name in names}
            for key, value in stated.items():
                owner, setting = _owner(key, classes)
                own[owner][setting] = value
            params = {f"{name}.{key}": value for name in names for key, value in own[name].items()}
            swept = tuple(".".join(_owner(key, classes)) for key in _flatten(entry.get("sweep", {})))
            built = tuple(_build(classes[name], own[name], registry) for name in names)
            yield Variant("+".join(names), built, params, swept, tune)


def _tune(entry: TomlTable) -> TomlTable | None:
    """Take out the entry's `tune` table, with dotted keys for lists of choices and tables of a range."""
    if "tune" not in entry:
        return None
    with at("tune"):
        return _flatten(require_table(entry.pop("tune")), is_value=lambda table: bool({"low", "high"} & table.keys()))


def _owner(key: str, classes: Mapping[str, type]) -> tuple[str, str]:
    """Which of the composed strategies a key is for. `ewc.strength` is explicit, and `strength` is looked up."""
    settings = [(name, setting) for name, cls in classes.items() for setting in setting_names(cls)]
    readings = [(name, key.removeprefix(f"{name}.")) for name in classes]
    matches = [(name, setting) for name, setting in readings if (name, setting.partition(".")[0]) in settings]
    if not matches:
        raise unknown("key", key, {f"{name}.{setting}" if "." in key else setting for name, setting in settings})
    if len(matches) > 1:
        raise InputError(f"{key!r} is ambiguous: write {' or '.join('.'.join(match) for match in matches)}")
    return matches[0]


def _flatten(table: TomlTable, is_value: Callable[[TomlTable], bool] = lambda _: False) -> TomlTable:
    """TOML reads `ewc.strength = 1` as a table within a table."""
    flat: TomlTable = {}
    for key, value in table.items():
        if isinstance(value, dict) and not is_value(value):
            flat |= {f"{key}.{inner}": item for inner, item in _flatten(value, is_value).items()}
        else:
            flat[key] = value
    return flat


def _sweep(entry: TomlTable, arrange: Callable[[TomlTable], TomlTable] = _flatten) -> Iterator[TomlTable]:
    """The entry's settings, once for each point of the grid under its key `sweep`."""
    fixed = arrange({key: value for key, value in entry.items() if key != "sweep"})
    with at("sweep"):
        grid = arrange(require_table(entry.get("sweep", {})))
        for key, values in grid.items():
            if not (isinstance(values, list | tuple) and values):
                raise InputError(f"{key}: expected a list of values to try, not {values!r}")
            if key in fixed:
                raise InputError(f"{key} is both set and swept")
        _limit(math.prod(map(len, grid.values())))
    return (fixed | arrange(dict(zip(grid, point, strict=True))) for point in itertools.product(*grid.values()))


def _check_training(training: TomlTable, registry: Registry) -> None:
    known = {name for entry in registry.entries["algorithm"].values() for name in setting_names(entry.value)}
    if strange := training.keys() - known:
        raise unknown("key", min(strange), known)


def _limit(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"that makes {cells:,} cells or more, and a run is limited to {MAX_CELLS:,}")
