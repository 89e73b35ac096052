"""The files that a run writes beside its store."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from corlbench.files import atomic, lock
from corlbench.report.tables import ROW, Tables, scores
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
    from corlbench.report.plot import plot_returns  # workers import this module, and never plot

    tables = Tables(scenario, cells)
    records = tables.records()
    failed = [
        (scenario.file.name, c.algorithm.name, c.strategy.name, c.params, cell.seed, cell.status, cell.error)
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
        with atomic(folder / "returns.png") as draft:
            plot_returns(records, results.leaderboard, draft)
    return results
