"""The files that a run writes beside its store."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from corlbench.files import atomic, lock
from corlbench.report.tables import ROW, Tables, ranking_metric, scores
from corlbench.scenario.combinations import Combination
from corlbench.scenario.loading import Scenario
from corlbench.store import Cell

RUN_FORMAT = 1


@attrs.frozen(eq=False)
class Results:
    """What `corlbench.run` returns. Each frame is also a CSV file in `folder`."""

    leaderboard: pd.DataFrame
    """A row per combination, best first."""
    scores: pd.DataFrame
    """A row per seed and stage."""
    records: pd.DataFrame
    """A row per evaluation episode."""
    failures: pd.DataFrame
    """A row per cell that raised or diverged."""
    folder: Path


def write_outputs(
    scenario: Scenario, cells: Mapping[Combination, list[Cell]], about: Mapping[str, Any], folder: Path
) -> Results:
    tables = Tables(scenario, cells)
    records = tables.records()
    failed = [
        (scenario.file.name, *c.row, cell.seed, cell.status, cell.error)
        for c in cells
        for cell in cells[c]
        if cell.status != "finished"
    ]
    failures = pd.DataFrame(failed, columns=[*ROW, "seed", "status", "error"])
    results = Results(tables.leaderboard(), scores(records), records, failures, folder)
    with lock(folder / "outputs"):  # so that two runs leave one run's set of files, not a mixture
        for name in ("leaderboard", "scores", "records", "failures"):
            with atomic(folder / f"{name}.csv") as draft:
                getattr(results, name).to_csv(draft, index=False)
        with atomic(folder / "run.json") as draft:
            draft.write_text(json.dumps({"format": RUN_FORMAT, **about}, indent=1, default=str), encoding="utf-8")
        _write_figures(scenario, results)
    return results


def ranked_combinations(scenario: Scenario, leaderboard: pd.DataFrame) -> list[Combination]:
    by_row = {combination.row: combination for combination in scenario.combinations}
    return [by_row[row] for row in leaderboard[ROW[1:]].itertuples(index=False, name=None)]


def _write_figures(scenario: Scenario, results: Results) -> None:
    from corlbench.report import curves, sweeps  # workers import this module, and never plot

    name, ranked = scenario.file.name, ranked_combinations(scenario, results.leaderboard)
    metric = ranking_metric(scenario) or next(iter(scenario.metrics))
    figures = {
        "returns.png": curves.plot_returns(name, results.records, ranked),
        "sweep.png": sweeps.plot_sweep(name, results.leaderboard, ranked, metric),
        "weights.png": sweeps.plot_weights(name, scenario.combinations),
    }
    for file, figure in figures.items():
        if figure is None:  # one from an earlier run would pass for this run's
            (results.folder / file).unlink(missing_ok=True)
        else:
            with atomic(results.folder / file) as draft:
                figure.savefig(draft, dpi=130, format="png")
