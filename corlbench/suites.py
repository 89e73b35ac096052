"""`corlbench.run_suite`: each of a suite's scenarios in turn, and one score for each method over all of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from corlbench import api
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.comparison import Across, across
from corlbench.report.outputs import Results
from corlbench.results.table_files import as_csv
from corlbench.runner.plan.jobs import Plan
from corlbench.scenario.loading import load
from corlbench.util.ownership import OwnedFolder

_TABLE = "suite.csv"


@attrs.frozen(eq=False)
class SuiteResults:
    """What `corlbench.run_suite` returns."""

    leaderboard: pd.DataFrame
    """A row for each method that finished every scenario, best first. It is also the folder's suite.csv."""
    runs: Mapping[str, Results]
    folder: Path
    across: Across | None = attrs.field(repr=False)


def run_suite(
    suite: str = "core",
    out: str | os.PathLike[str] | None = None,
    *,
    algorithms: api.Choices = (),
    strategies: api.Choices = (),
    seeds: int | Sequence[int] | None = None,
    set: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    plugins: Iterable[object] = (),
    slurm: bool | Mapping[str, Any] = False,
    progress: bool = True,
) -> SuiteResults:
    """Run each scenario as `corlbench.run` would, into a folder of its own under `out`. All are checked first."""
    runner, registry = api.choose_runner(workers, slurm), Registry(plugins)
    device = api.device_for(device, remote=slurm is not False)
    plans = [
        Plan(load(name, registry, algorithms=algorithms, strategies=strategies, seeds=seeds, settings=set), device)
        for name in registry.get("suite", suite).scenarios
    ]
    folder = Path(out or Path("results", registry.spelling("suite", suite))).expanduser()
    owned = OwnedFolder(folder, lambda _: (), [path for plan in plans for path in plan.scenario.inputs])
    owned.require([_TABLE])
    for plan in plans:
        api.claim(plan, folder / plan.scenario.file.name)
    runs = {
        plan.scenario.file.name: api.carry_out(plan, folder / plan.scenario.file.name, runner, progress, (1, 1))
        for plan in plans
    }
    compared = across([results.standings for results in runs.values()], most=None)
    table = _leaderboard(compared)
    with owned.lock():
        owned.replace({_TABLE: as_csv(table)})
    return SuiteResults(table, runs, folder, compared)


def _leaderboard(compared: Across | None) -> pd.DataFrame:
    headings = ["method", "seeds", "iqm", "iqm_low", "iqm_high"]
    if compared is None:
        return pd.DataFrame(columns=headings)
    lines = [(method.typed, len(own), *compared.iqm(method), *own.mean(0)) for method, own in compared.scores.items()]
    return pd.DataFrame(lines, columns=[*headings, *(column.standings.run.about.name for column in compared.columns)])
