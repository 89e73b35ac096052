"""From a name or a file to a checked scenario."""

import functools
import glob
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from corlbench.core.logger import Logger
from corlbench.core.look import Look
from corlbench.core.metric import Metric
from corlbench.core.stream import Stream
from corlbench.plugin.registry import Registry
from corlbench.scenario import overrides
from corlbench.scenario.combinations import Combination
from corlbench.scenario.expansion import expand
from corlbench.scenario.schema import ScenarioFile
from corlbench.util.errors import InputError, at, did_you_mean, unknown
from corlbench.util.settings import build, convert, describe

ScenarioSource = str | os.PathLike[str] | Mapping[str, Any]
_METRICS_OF_TASKS = ("performance", "forgetting")
_KINDS = {"algorithms": "algorithm", "strategies": "strategy", "metrics": "metric"}


@attrs.frozen
class Scenario:
    origin: str
    """What errors call it."""
    file: ScenarioFile
    combinations: list[Combination]
    metrics: dict[str, Metric]
    loggers: list[type[Logger]]
    table: dict[str, Any]
    """As written, with what it extends and any overrides worked in."""
    folder: Path
    """Where its relative paths start."""
    files: tuple[Path, ...] = ()
    """Its own, and those that it extends."""
    looks: dict[str, Look] = attrs.field(factory=dict)

    @property
    def inputs(self) -> list[Path]:
        """The files that running it reads."""
        return [*self.files, *(path for stream in self.streams for path in _paths_in(describe(stream)))]

    @property
    def streams(self) -> list[Stream]:
        """One, unless [stream] has a sweep."""
        return list({id(combination.stream): combination.stream for combination in self.combinations}.values())


def load(
    source: ScenarioSource,
    registry: Registry,
    *,
    algorithms: Sequence[Any] = (),
    strategies: Sequence[Any] = (),
    seeds: int | Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    folder: Path | None = None,
) -> Scenario:
    """`folder` is where the relative paths of a scenario given as a table start."""
    files: list[Path] = []
    if isinstance(source, Mapping):
        origin, folder, table = "scenario", folder or Path.cwd(), {"name": "scenario"} | copied(source)
    else:
        origin, path = os.fspath(source), _locate(os.fspath(source), registry)
        table, folder, files = read(path, registry)
    _respell(table, registry)
    for key, wanted in {"algorithms": algorithms, "strategies": strategies}.items():
        if wanted:
            entries = [wanted] if isinstance(wanted, str) else wanted
            overrides.select(table, key, [_respelt(entry, _KINDS[key], registry) for entry in entries])
    if seeds is not None:
        table["seeds"] = seeds if isinstance(seeds, int) else list(seeds)
    for key, value in (settings or {}).items():
        overrides.assign(table, key, value)
        _respell(table, registry)  # the next setting may be for a name that this one brought
    with at(origin):
        file = build(ScenarioFile, table)
        with at("metrics"):
            metrics = {name: registry.get("metric", name) for name in file.metrics}
        with at("loggers"):
            loggers = [registry.get("logger", name) for name in file.loggers]
            for logger in loggers:
                logger.check()
        scenario = Scenario(origin, file, expand(file, registry, folder), metrics, loggers, table, folder, tuple(files))
        for stream in scenario.streams:
            _check_together(scenario, stream)
    if "metrics" not in table and any(stream.stage_tasks for stream in scenario.streams):
        metrics = {name: registry.get("metric", name) for name in _METRICS_OF_TASKS}
    metrics |= {name: registry.get("metric", name) for stream in scenario.streams for name in stream.own_metrics}
    file = attrs.evolve(file, metrics=tuple(metrics))
    return attrs.evolve(scenario, file=file, metrics=metrics, looks=registry.all("look"))


def read(path: Path, registry: Registry, descendants: tuple[Path, ...] = ()) -> tuple[dict[str, Any], Path, list[Path]]:
    """A file's table laid over those that it `extends`, the folder that its paths start from, and all the files."""
    with at(path):
        if path.resolve() in descendants:
            raise InputError("it extends itself")
        own = parse_toml(path)
        with at("extends"):
            names = convert(str | tuple[str, ...], own.pop("extends", ()))
            names = [names] if isinstance(names, str) else names
            lineage = (*descendants, path.resolve())
            bases = [read(_locate(name, registry, path.parent), registry, lineage) for name in names]
    own.setdefault("name", _name_from(path))
    layers = [*bases, (own, path.resolve().parent, [path])]
    folders = [
        folder
        for table, folder, _ in layers
        if isinstance(table.get("stream"), dict) and table["stream"].keys() & {"stages", "generate"}
    ]
    merged = functools.reduce(_merged, (table for table, _, _ in layers))
    return merged, (folders or [path.resolve().parent])[-1], [file for _, _, files in layers for file in files]


def _name_from(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", path.stem)
    return name if name[:1].isalpha() else f"scenario-{name}"


def _paths_in(settings: object) -> Iterator[Path]:
    if isinstance(settings, Path):
        yield settings
        if "*" in str(settings):
            yield from map(Path, glob.glob(str(settings), recursive=True))  # noqa: PTH207 - it may be absolute
        elif settings.is_dir():
            yield from settings.rglob("*")
    elif isinstance(settings, dict):
        yield from _paths_in([value for key, value in settings.items() if key != "data"])
    elif isinstance(settings, list):
        for item in settings:
            yield from _paths_in(item)


def copied(value: Any, keep_data: bool = True) -> Any:
    """A copy of a scenario's tables and lists. Data given from Python is shared, or left out."""
    if isinstance(value, Mapping):
        data = {"data": value["data"] if keep_data else "(given from Python)"} if "data" in value else {}
        return {key: copied(item, keep_data) for key, item in value.items() if key != "data"} | data
    return [copied(item, keep_data) for item in value] if isinstance(value, list | tuple) else value


def _respell(table: dict[str, Any], registry: Registry) -> None:
    """Write names as they are registered, so that "IQL" gives the same row as "iql"."""
    for key, kind in _KINDS.items():
        if isinstance(table.get(key), list | tuple):
            table[key] = [_respelt(entry, kind, registry) for entry in table[key]]
    for pair in overrides.pairs_of(table):
        pair |= {kind: _respelt(pair[kind], kind, registry) for kind in pair.keys() & {"algorithm", "strategy"}}


def _respelt(entry: Any, kind: str, registry: Registry) -> Any:
    if isinstance(entry, Mapping) and "name" in entry:
        return {**entry, "name": _respelt(entry["name"], kind, registry)}
    if isinstance(entry, str):
        return "+".join(registry.spelling(kind, name.strip()) for name in entry.split("+"))
    return entry


def parse_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"invalid TOML: {error}") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. Anything else, lists included, is replaced."""
    tables = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    return base | changes | {key: _unswept(base[key], changes[key]) | changes[key] for key in tables}


def _unswept(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A sweep replaces an inherited value of the same key, and a value replaces an inherited sweep."""
    sweeps: list[dict[str, Any]] = [t["sweep"] if isinstance(t.get("sweep"), dict) else {} for t in (base, changes)]
    inherited, own = sweeps
    kept = {key: value for key, value in base.items() if key not in own}
    return kept | ({"sweep": {key: v for key, v in inherited.items() if key not in changes}} if inherited else {})


def _locate(name: str, registry: Registry, folder: Path = Path()) -> Path:
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    if registry.spelling("scenario", name) in registry.entries["scenario"]:
        return registry.get("scenario", name)
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a scenario file")
    if path.suffix or os.sep in name:
        nearby = [str(neighbour) for neighbour in path.parent.glob("*.toml")]
        raise InputError(f"{path}: no such file.{did_you_mean(str(path), nearby)}")
    raise unknown("scenario", name, [*registry.entries["scenario"], *(p.name for p in folder.glob("*.toml"))])


def _check_together(scenario: Scenario, stream: Stream) -> None:
    probe = scenario.file.evaluation.probe_stage
    if probe is not None and probe > len(stream):
        raise InputError(f"evaluation: probe_stage: the stream has only {len(stream)} stages, not {probe}")
    with at("stream"):
        columns = stream.columns
    strategies = {combination.strategy.name for combination in scenario.combinations}
    for name, metric in scenario.metrics.items():
        if metric.normalised and stream.reference_returns() is None and "score" not in (columns or ()):
            raise InputError(f"metrics: {name} needs normalised scores: give the stream its `reference` returns")
        if columns is not None and (missing := set(metric.needs) - set(columns)):
            lack = metric.hint or f"the column {min(missing)!r}, which this stream does not record"
            raise InputError(f"metrics: {name} needs {lack}")
        if metric.reference not in (None, *strategies):
            raise InputError(f"metrics: {name} compares with the strategy {metric.reference!r}: add it to the run")
