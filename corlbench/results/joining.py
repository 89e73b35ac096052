"""Reading several runs, and joining those that can be compared into one."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import pandas as pd

from corlbench.results.rows import Row
from corlbench.results.runs import About, Run, read_run
from corlbench.results.table_files import ROW
from corlbench.util.errors import InputError

Folder = str | os.PathLike[str]
_CELL = [*ROW, "seed"]


def read_runs(folders: Sequence[Folder]) -> dict[Path, Run]:
    if not folders:
        raise InputError("name at least one folder")
    paths = {Path(folder).expanduser().resolve(): Path(folder).expanduser() for folder in folders}
    return {path: read_run(path) for path in paths.values()}


def comparable(runs: Mapping[Path, Run]) -> list[dict[Path, Run]]:
    """The runs in groups that have the same boards."""
    groups: dict[frozenset[str], dict[Path, Run]] = defaultdict(dict)
    for folder, run in runs.items():
        groups[frozenset(row.facts.board for row in run.about.rows)][folder] = run
    return list(groups.values())


def join(runs: Mapping[Path, Run]) -> Run:
    """The union of the runs' rows and cells, in the order that one run of them all would have."""
    every = list(runs.values())
    if len(every) == 1:
        return every[0]
    about = attrs.evolve(every[0].about, scenario=_joined_scenario(every), rows=_distinct_rows(runs))
    cells = _in_order(_distinct_cells(every), about)
    records = [run.records.assign(source=number) for number, run in enumerate(every)]
    filled = [table for table in records if len(table)] or records[:1]  # an empty one would change the columns' types
    chosen = cells[[*_CELL, "source"]].merge(pd.concat(filled), on=[*_CELL, "source"])
    return Run(about, cells.drop(columns="source"), chosen.drop(columns="source"))


def _distinct_rows(runs: Mapping[Path, Run]) -> tuple[Row, ...]:
    first_seen: dict[tuple[str, str, str], tuple[Row, Path]] = {}
    for folder, run in runs.items():
        for row in run.about.rows:
            known, origin = first_seen.setdefault(row.names, (row, folder))
            if known.facts.key != row.facts.key:
                parts = [part for part, value in row.facts.identity.items() if known.facts.identity.get(part) != value]
                raise InputError(
                    f"{origin} and {folder}: both have {row.label}, "
                    f"but differ in the code or settings of its {', '.join(parts)}"
                )
    return tuple(row for row, _ in first_seen.values())


def _joined_scenario(runs: Sequence[Run]) -> dict[str, object]:
    """The first run's, with the seeds and metrics of all."""
    seeds = list(dict.fromkeys(seed for run in runs for seed in run.about.seeds))
    metrics = list(dict.fromkeys(name for run in runs for name in run.about.scenario["metrics"]))
    scenario = runs[0].about.scenario | {"metrics": metrics}
    if seeds != runs[0].about.seeds:
        scenario["seeds"] = seeds
    return scenario


def _distinct_cells(runs: Sequence[Run]) -> pd.DataFrame:
    """With the column "source": the number of the run that each comes from. A copy that raised gives way."""
    cells = pd.concat([run.cells.assign(source=number) for number, run in enumerate(runs)], ignore_index=True)
    raised_last = cells.sort_values("status", key=lambda status: status == "raised", kind="stable")
    return raised_last.drop_duplicates(_CELL)


def _in_order(cells: pd.DataFrame, about: About) -> pd.DataFrame:
    row_places = {row.names: place for place, row in enumerate(about.rows)}
    seed_places = {seed: place for place, seed in enumerate(about.seeds)}
    places = [
        (row_places[algorithm, strategy, params], seed_places[seed])
        for _, algorithm, strategy, params, seed in cells[_CELL].itertuples(index=False)
    ]
    order = sorted(range(len(cells)), key=lambda line: places[line])
    return cells.iloc[order].reset_index(drop=True)
