"""`corlbench.tune`: a round of trials at a time, as runs with several rows for each study."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from corlbench import api
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.standings import Standings
from corlbench.runner.plan.jobs import Plan
from corlbench.runner.progress import progress_bars
from corlbench.scenario.loading import Scenario, ScenarioSource, load
from corlbench.scenario.schema import ScenarioFile, TomlTable
from corlbench.tuning.output import Output
from corlbench.tuning.study import Study
from corlbench.util.errors import InputError, require_extra
from corlbench.util.files import digest
from corlbench.util.settings import format_settings, setting_names

FIRST_SEED = 1_000_000
"""Beyond the most seeds that `--seeds` can ask for."""
_FRESH_SEEDS_PER_SEED = 2
_ROUND = 4
"""The trials of each row that run together, so that they fill the cores and share the workers' start."""


@attrs.frozen(eq=False)
class Tuning:
    """What `corlbench.tune` returns."""

    scenario: Path
    """The scenario file with the best settings."""
    trials: pd.DataFrame
    """A row per trial, also in the folder's trials.csv."""


def tune(
    scenario: ScenarioSource,
    out: str | os.PathLike[str] | None = None,
    *,
    also: Iterable[ScenarioSource] = (),
    trials: int = 20,
    seeds: int = 3,
    finalists: int = 3,
    fresh_seeds: int | None = None,
    algorithms: api.Choices = (),
    strategies: api.Choices = (),
    set: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    plugins: Iterable[object] = (),
    slurm: bool | Mapping[str, Any] = False,
    progress: bool = True,
) -> Tuning:
    """Tune every row of a scenario. `out` is a folder for the trials and tuned.toml, or a .toml file's own name.

    A trial's score is its mean over the scenario and those in `also`, whose own rows are ignored. That many
    `finalists` and the row as it stands are then run on `fresh_seeds`, which alone decide: by default twice `seeds`.
    """
    require_extra("optuna", "tune")
    fresh_seeds = _FRESH_SEEDS_PER_SEED * seeds if fresh_seeds is None else fresh_seeds
    if min(trials, seeds, fresh_seeds, finalists + 1) < 1:
        raise InputError("trials, seeds and fresh seeds must each be at least 1, and finalists at least 0")
    runner, registry = api.choose_runner(workers, slurm), Registry(plugins)
    device = api.device_for(device, remote=slurm is not False)
    base = load(scenario, registry, algorithms=algorithms, strategies=strategies, settings=set)
    shared = {key: v for key, v in (set or {}).items() if key.partition(".")[0] in setting_names(ScenarioFile)}
    tasks = [base, *(load(other, registry, settings=shared) for other in also)]
    output = Output(Path(out or Path("results", f"{base.file.name}-tuning")).expanduser(), tasks)
    search = _Search(tasks, registry, seeds, fresh_seeds, stops_early=_pays_for_each_seed(Plan(base, device)))

    with progress_bars(progress) as report:

        def train(trial: Scenario) -> Standings:
            plan = Plan(trial, device, repeats=trials)
            raised = api.train(plan, output.folder, runner, report)
            standings = Standings(api.gather(plan, output.folder, raised), trial.metrics)
            for row in standings.ranked:
                if doubt := standings.doubt(row):
                    raise InputError(f"trials cannot be ranked, because the estimates failed their self-test: {doubt}")
            return standings

        for done in range(0, trials, _ROUND):
            report("Trials", done, trials)
            search.try_each_row(min(_ROUND, trials - done), train)
            output.write_trials(search.trials())
        report("Trials", trials, trials)
        search.confirm(finalists, train)
        output.write_trials(search.trials())

    comment = f"{trials} trials for each row, by {search.metric} on the seeds {search.seeds}"
    if finalists:
        comment += f" and then {search.fresh_seeds}"
    if len(tasks) > 1:
        comment += f" of {' and '.join(task.file.name for task in tasks)}"
    output.write_scenario(search.best_pairs(), f"{comment}.")
    return Tuning(output.scenario, search.trials())


def _pays_for_each_seed(plan: Plan) -> bool:
    """On a GPU, online and in the drift methods, a stack of seeds takes little longer than one."""
    sizings = plan.sizings.values()
    return all(s.cost.flops_per_update and s.setup.device == "cpu" and not s.setup.spec.online for s in sizings)


class _Search:
    """A study for each row of the first scenario, scored on all of them."""

    def __init__(
        self, tasks: list[Scenario], registry: Registry, seeds: int, fresh_seeds: int, stops_early: bool
    ) -> None:
        self._tasks, self._registry, self._stops_early = tasks, registry, stops_early and seeds > 1
        reported = {seed for task in tasks for seed in task.file.seed_list}
        unused = (seed for seed in itertools.count(FIRST_SEED) if seed not in reported)
        self.seeds = list(itertools.islice(unused, seeds))
        self.fresh_seeds = list(itertools.islice(unused, fresh_seeds))
        ranking = (name for name, metric in tasks[0].metrics.items() if metric.ranks and metric.reference is None)
        self.metric = next(ranking, "lst")
        # A sweep of the stream or the budget repeats each row, and one study serves all its copies.
        rows = {(combination.algorithm, combination.strategy): combination for combination in tasks[0].combinations}
        self._studies = [
            Study(attrs.evolve(c, conditions=attrs.evolve(c.conditions, params={}))) for c in rows.values()
        ]
        for task, study in itertools.product(tasks, self._studies):
            self._check_space(task, study)

    def try_each_row(self, count: int, train: Callable[[Scenario], Standings]) -> None:
        """Trials are cut short in seeds, never in updates: with fewer of those, other settings win."""
        studies = self._studies * count
        asked = [study.ask() for study in studies]
        merits, going_on = {}, list(range(len(asked)))
        if self._stops_early:
            merits = dict(enumerate(self._merits(asked, self.seeds[:1], train)))
            going_on = [place for place in going_on if studies[place].is_promising(merits[place])]
        merits |= zip(going_on, self._merits([asked[place] for place in going_on], self.seeds, train), strict=True)
        for place, study in enumerate(studies):
            study.tell(merits[place], stopped=place not in going_on)

    def confirm(self, finalists: int, train: Callable[[Scenario], Standings]) -> None:
        entries = [(study, number) for study in self._studies for number in study.finalists(finalists)]
        pairs = [study.tried[number][1] for study, number in entries]
        for (study, number), merit in zip(entries, self._merits(pairs, self.fresh_seeds, train), strict=True):
            study.confirmed[number] = merit

    def _merits(self, pairs: list[TomlTable], seeds: list[int], train: Callable[[Scenario], Standings]) -> list[float]:
        scored = [train(self._scenario_of(task, pairs, seeds)) for task in self._tasks if pairs]
        return [sum(_merit(standings, pair) for standings in scored) / len(scored) for pair in pairs]

    def trials(self) -> pd.DataFrame:
        sign = 1 if self._registry.get("metric", self.metric).higher_is_better else -1
        lines = []
        for number in range(len(self._studies[0].tried)):
            for study in self._studies:
                (merit, pair), confirmed = study.tried[number], study.confirmed.get(number, math.nan)
                names = study.label, number + 1, format_settings(_stated(pair))
                seeds = 1 if number in study.stopped else len(self.seeds)
                lines.append((*names, sign * merit, number == study.best, sign * confirmed, seeds))
        return pd.DataFrame(lines, columns=["row", "trial", "params", self.metric, "best", "confirmed", "seeds"])

    def best_pairs(self) -> list[TomlTable]:
        return _distinct([study.tried[study.best][1] | {"trials": len(study.tried)} for study in self._studies])

    def _scenario_of(self, task: Scenario, pairs: list[TomlTable], seeds: list[int]) -> Scenario:
        changes = {"algorithms": [], "pairs": _distinct(pairs), "seeds": seeds, "metrics": [self.metric]}
        scenario = load(task.table | changes | {"loggers": []}, self._registry, folder=task.folder)
        return attrs.evolve(scenario, origin=task.origin)

    def _check_space(self, task: Scenario, study: Study) -> None:
        for pair in study.extremes():
            try:
                self._scenario_of(task, [pair], self.seeds)
            except InputError as error:  # its first two places are in our scenario, not the user's
                raise InputError(f"{task.origin}: {study.label}: tune: {error.below(2)}") from None


def _distinct(pairs: list[TomlTable]) -> list[TomlTable]:
    return list({digest(pair): pair for pair in pairs}.values())


def _stated(pair: TomlTable) -> TomlTable:
    return {key: value for entry in pair.values() for key, value in entry.items() if key != "name"}


def _merit(standings: Standings, pair: TomlTable) -> float:
    """The mean over seeds, and over any sweep of the stream or budget. Losing a seed is worse than any score."""
    names = (pair["algorithm"]["name"], pair["strategy"]["name"])
    rows = [
        row
        for row in standings.ranked
        if row.names[:2] == names
        and {k: v for k, v in row.settings.items() if k not in row.conditions} == _stated(pair)
    ]
    cells = standings.run.cells
    if len(errors := cells.loc[cells["status"] == "raised", "error"]):  # they may pass, so the trial is not settled
        raise InputError(f"a trial failed, and the same command tries it again:\n{errors.iloc[0]}")
    merit = sum(standings.merit(row).mean() if not standings.failed(row) else -math.inf for row in rows) / len(rows)
    return -math.inf if math.isnan(merit) else merit
