"""Tuning with Optuna: the same number of trials for every row, on seeds that are never reported.

A study is not stored. Its sampler is seeded and its cells are, so a repeated command replays it and goes on.
"""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_type_hints

import attrs
import pandas as pd
import tomli_w

from corlbench import api
from corlbench.errors import InputError, at, require_extra
from corlbench.files import digest, require_writable, write_bytes
from corlbench.ownership import OwnedFolder, require_not_input, starts_with
from corlbench.plan.jobs import Plan
from corlbench.progress import progress_bars
from corlbench.registry import Registry
from corlbench.report.tables import Tables
from corlbench.scenario.combinations import Combination, Table, Variant
from corlbench.scenario.loading import Scenario, Source, copied, load
from corlbench.scenario.schema import ScenarioFile
from corlbench.settings import build, format_settings, setting_names
from corlbench.table_files import as_csv

FIRST_SEED = 1_000_000
"""Beyond the most seeds that `--seeds` can ask for."""
_HEADER = "# Written by corlbench tune"
_RANDOM_TRIALS = 5


@attrs.frozen(kw_only=True)
class Range:
    low: Any
    high: Any
    log: bool = False

    def __attrs_post_init__(self) -> None:
        if not (all(type(end) in (int, float) for end in (self.low, self.high)) and self.low < self.high):
            raise InputError("'low' and 'high' must be numbers, with 'low' the lower")
        if self.log and self.low <= 0:
            raise InputError("a range with log = true must lie above 0")


@attrs.frozen(eq=False)
class Tuning:
    """What `corlbench.tune` returns."""

    scenario: Path
    """The scenario file with the best settings."""
    trials: pd.DataFrame
    """A row per trial, also in the folder's trials.csv."""


class _Study:
    """One row's search. Its first trial is the row as the scenario has it."""

    def __init__(self, combination: Combination) -> None:
        import optuna

        self.label = combination.row.label
        self._variants = {"algorithm": combination.algorithm, "strategy": combination.strategy}
        with at(self.label):
            self.space = {
                (kind, key): choices for kind, own in self._variants.items() for key, choices in _space(own).items()
            }
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=int(digest(self.label)[:8], 16), n_startup_trials=_RANDOM_TRIALS)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self.tried: list[tuple[float, Table]] = []

    @property
    def best(self) -> int:
        return max(range(len(self.tried)), key=lambda number: self.tried[number][0])

    def pair(self, chosen: Mapping[tuple[str, str], object]) -> Table:
        return {
            kind: {"name": variant.name, **variant.params} | {key: v for (k, key), v in chosen.items() if k == kind}
            for kind, variant in self._variants.items()
        }

    def extremes(self) -> list[Table]:
        """Pairs that show, before any training, whether the whole space is allowed."""
        return [
            self.pair({key: value})
            for key, choices in self.space.items()
            for value in ((choices.low, choices.high) if isinstance(choices, Range) else choices)
        ]

    def ask(self) -> Table:
        self._trial = self._study.ask() if self.tried and self.space else None
        return self.pair({key: self._suggest(key) for key in self.space} if self._trial else {})

    def _suggest(self, key: tuple[str, str]) -> object:
        assert self._trial is not None
        name, choices = "/".join(key), self.space[key]
        if not isinstance(choices, Range):
            return choices[self._trial.suggest_categorical(name, range(len(choices)))]
        if isinstance(choices.low, int) and isinstance(choices.high, int):
            return self._trial.suggest_int(name, choices.low, choices.high, log=choices.log)
        value = self._trial.suggest_float(name, choices.low, choices.high, log=choices.log)
        return min(max(float(f"{value:.3g}"), choices.low), choices.high)

    def tell(self, pair: Table, merit: float) -> None:
        if self._trial is not None:
            self._study.tell(self._trial, merit)
        self.tried.append((merit, pair))


def _space(variant: Variant) -> dict[str, Range | list[Any]]:
    """The entry's `tune` table if it has one, and otherwise the plugin's own ranges, less any setting that is swept."""
    space, composed = variant.tune, isinstance(variant.value, tuple)
    parts = variant.value if composed else (variant.value,)
    prefixes = [f"{name}." for name in variant.name.split("+")] if composed else [""]
    hints = {
        p + key: hint
        for p, part in zip(prefixes, parts, strict=True)
        for key, hint in get_type_hints(type(part)).items()
    }
    if space is None:
        space = {
            p + key: own for p, part in zip(prefixes, parts, strict=True) for key, own in part.search_space.items()
        }
        space = {key: own for key, own in space.items() if key not in variant.swept}
    built: dict[str, Range | list[Any]] = {}
    for key, own in space.items():
        with at(f"tune: {key}"):
            if not (own and isinstance(own, list | tuple | Mapping)):
                raise InputError("expected a list of choices, or a range like { low = 1e-4, high = 1e-2, log = true }")
            built[key] = choices = build(Range, own) if isinstance(own, Mapping) else list(own)
            if isinstance(choices, Range) and float in (hints.get(key), *get_args(hints.get(key))):  # though typed as 1
                built[key] = attrs.evolve(choices, low=float(choices.low), high=float(choices.high))
    return built


def tune(
    scenario: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    also: Iterable[Source] = (),
    trials: int = 20,
    seeds: int = 3,
    algorithms: api.Entries = (),
    strategies: api.Entries = (),
    set: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    plugins: Iterable[object] = (),
    slurm: bool | Mapping[str, Any] = False,
    progress: bool = True,
) -> Tuning:
    """Tune every row of a scenario. `out` is a folder for the trials and tuned.toml, or a .toml file's own name.

    A trial's score is its mean over the scenario and those in `also`, whose own rows are ignored.
    """
    require_extra("optuna", "tune")
    if min(trials, seeds) < 1:
        raise InputError("trials and seeds must each be at least 1")
    runner, registry = api.choose_runner(workers, slurm), Registry(plugins)
    device = api.device_for(device, remote=slurm is not False)
    base = load(scenario, registry, algorithms=algorithms, strategies=strategies, settings=set)
    shared = {key: v for key, v in (set or {}).items() if key.partition(".")[0] in setting_names(ScenarioFile)}
    tasks = [base, *(load(other, registry, settings=shared) for other in also)]
    reported = {seed for task in tasks for seed in task.file.seed_list}
    target = Path(out or Path("results", f"{base.file.name}-tuning")).expanduser()
    named = target.suffix == ".toml"
    folder, target = (target.with_suffix(""), target) if named else (target, target / "tuned.toml")
    owned = OwnedFolder(folder, _of_first_release, [path for task in tasks for path in task.inputs])
    _check_output(base, owned, target if named else None)
    own_seeds = list(itertools.islice((s for s in itertools.count(FIRST_SEED) if s not in reported), seeds))
    rows = {
        (c.algorithm, c.strategy): attrs.evolve(c, conditions=attrs.evolve(c.conditions, params={}))
        for c in base.combinations
    }
    studies = [_Study(combination) for combination in rows.values()]
    ranking = [name for name, metric in base.metrics.items() if metric.ranks and metric.reference is None][:1]

    def scenario_of(task: Scenario, pairs: list[Table]) -> Scenario:
        distinct = list({digest(pair): pair for pair in pairs}.values())
        changes = {
            "algorithms": [],
            "pairs": distinct,
            "seeds": own_seeds,
            "metrics": ranking or ["lst"],
            "loggers": [],
        }
        return attrs.evolve(load(task.table | changes, registry, folder=task.folder), origin=task.origin)

    for task, study in itertools.product(tasks, studies):
        for pair in study.extremes():
            try:
                scenario_of(task, [pair])
            except InputError as error:
                cause = str(error).removeprefix("scenario: pairs: item 1: ")
                raise InputError(f"{task.origin}: {study.label}: tune: {cause}") from None
    history = []
    with progress_bars(progress) as report:
        for trial in range(1, trials + 1):
            report("Trials", trial - 1, trials)
            asked = [study.ask() for study in studies]
            plans = [Plan(scenario_of(task, asked), device, repeats=trials) for task in tasks]
            scored = [
                Tables(api.gather(plan, folder, api.train(plan, folder, runner, report)), plan.scenario.metrics)
                for plan in plans
            ]
            tables = scored[0]
            for study, pair in zip(studies, asked, strict=True):
                merit = sum(_merit(own, pair) for own in scored) / len(scored)
                study.tell(pair, merit)
                value = merit if tables.metrics[tables.ranking].higher_is_better else -merit
                history.append((study.label, trial, format_settings(_stated(pair)), value))
            frame = pd.DataFrame(history, columns=["row", "trial", "params", tables.ranking])
            frame["best"] = frame["trial"] == frame["row"].map({study.label: study.best + 1 for study in studies})
            with owned.lock():
                owned.replace({"trials.csv": as_csv(frame)})
        report("Trials", trials, trials)
    best = [study.tried[study.best][1] for study in studies]
    across = f" of {' and '.join(task.file.name for task in tasks)}" * (len(tasks) > 1)
    about = f"{_HEADER}: {trials} trials for each row, by {tables.ranking} on the seeds {own_seeds}{across}.\n"
    tuned = _relocated(base.table, base.folder, target.parent) | {"pairs": list({digest(p): p for p in best}.values())}
    content = (about + tomli_w.dumps(tuned)).encode()
    with owned.lock():
        if named:
            write_bytes(target, content)
        else:
            owned.replace({target.name: content})
    return Tuning(target, frame)


def _stated(pair: Table) -> Table:
    return {key: value for entry in pair.values() for key, value in entry.items() if key != "name"}


def _merit(tables: Tables, pair: Table) -> float:
    """The mean over seeds, and over any sweep of the stream or budget. Losing a seed is worse than any score."""
    names = (pair["algorithm"]["name"], pair["strategy"]["name"])
    rows = [
        row
        for row in tables.ranked
        if row.names[:2] == names
        and {k: v for k, v in row.settings.items() if k not in row.conditions} == _stated(pair)
    ]
    cells = tables.run.cells
    for error in cells.loc[cells["status"] == "raised", "error"]:  # it may pass, so the trial is not settled
        raise InputError(f"a trial failed, and the same command tries it again:\n{error}")
    merit = sum(tables.merit(row).mean() if not tables.failed(row) else -math.inf for row in rows) / len(rows)
    return -math.inf if math.isnan(merit) else merit


def _of_first_release(folder: Path) -> Iterator[Path]:
    if starts_with(folder / "trials.csv", "row,trial,params,"):
        yield folder / "trials.csv"
        if starts_with(folder / "tuned.toml", _HEADER):
            yield folder / "tuned.toml"


def _check_output(base: Scenario, folder: OwnedFolder, named: Path | None) -> None:
    """`named` is the scenario file to write, if the user named it."""
    if repr(copied(base.table["stream"], keep_data=False)) != repr(base.table["stream"]):
        raise InputError("a scenario file cannot hold data given from Python. Save the data, and name it with `file`")
    if named is not None:
        if named.exists() and not starts_with(named, _HEADER):
            raise InputError(f"{named} exists, and `corlbench tune` did not write it. Name another with --out")
        require_not_input(named, folder.inputs)
        require_writable(named.parent)
    folder.require(["trials.csv"] if named else ["trials.csv", "tuned.toml"])


def _relocated(value: Any, old: Path, new: Path, key: str = "") -> Any:
    """A table for a file in another folder, without the None that TOML lacks."""
    if isinstance(value, Mapping):
        return {name: _relocated(item, old, new, name) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_relocated(item, old, new, key) for item in value]
    if key == "file" or (key == "generate" and str(value).endswith(".safetensors")):
        path = Path(value).expanduser()
        return str(value) if path.is_absolute() else os.path.relpath(old / path, new.resolve())
    return value
