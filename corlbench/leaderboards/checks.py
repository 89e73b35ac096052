"""Whether a submission's numbers follow from its records, and its records from its settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corlbench.core.learner import Budget
from corlbench.leaderboards.submissions import Submission, cell_name, checksums
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.metrics import find_metrics
from corlbench.report.analysis.standings import Standings, scores
from corlbench.results.rows import Row, board_of
from corlbench.results.runs import Run, changed_files
from corlbench.results.table_files import ROW, read_table
from corlbench.util.errors import InputError
from corlbench.util.files import digest
from corlbench.util.settings import defaults


def problems(submission: Submission, registry: Registry) -> Iterator[str]:
    run, folder = submission.run, submission.folder
    yield from changed_files(folder, run.about)
    yield from _of_seeds(run)
    if run.records.empty:  # nothing else can be checked
        yield "it has no results"
        return
    standings = Standings(run, find_metrics(run.about.scenario["metrics"], registry))
    for row in run.about.rows:
        yield from (f"{row.label}: {problem}" for problem in (*_of_settings(run, row), *_of_records(standings, row)))
    if submission.manifest is not None:
        stated, found = submission.manifest.checksums, checksums(run)
        for cell in sorted(stated.keys() | found.keys()):
            if stated.get(cell) != found.get(cell):
                change = "are missing" if cell not in found else "were edited" if cell in stated else "were added later"
                yield f"{cell}: its records {change}"
    yield from differences(folder / "leaderboard.csv", standings.leaderboard, ROW)
    if (folder / "scores.csv").exists():
        yield from differences(folder / "scores.csv", scores(run.records), [*ROW, "seed", "stage"])


def _of_seeds(run: Run) -> Iterator[str]:
    for row, seed in run.missing():
        yield f"{cell_name(*row.names, seed)} is missing"
    recorded = set(run.records[[*ROW[1:], "seed"]].drop_duplicates().itertuples(index=False, name=None))
    planned = set(run.about.seeds)
    for *cell, status in run.cells[[*ROW[1:], "seed", "status"]].itertuples(index=False):
        if status not in ("finished", "diverged"):
            yield f"{cell_name(*cell)} did not finish ({status}). Run it again"
        elif status == "finished" and tuple(cell) not in recorded:
            yield f"{cell_name(*cell)} is missing from the records"
        if cell[-1] not in planned:
            yield f"{cell_name(*cell)} is not among the scenario's seeds"


def _of_settings(run: Run, row: Row) -> Iterator[str]:
    scenario, identity = run.about.scenario, row.facts.identity
    swept = {key.removeprefix("budget."): row.settings[key] for key in row.conditions if key.startswith("budget.")}
    stated: dict[str, dict[str, Any]] = {
        "budget": defaults(Budget) | {key: v for key, v in scenario["budget"].items() if key != "sweep"} | swept,
        "evaluation": scenario["evaluation"],
        "scaling": scenario["scaling"],
    }
    for table, values in stated.items():
        for key, value in values.items():
            if (used := identity[table].get(key)) != value:
                yield f"the {table} was changed: {key} is {value} in the scenario, but {used} in the row's settings"
    if digest(identity) != row.facts.key:
        yield "its settings (budget, algorithm, strategies or stream) do not give its key, so they were changed"
    elif board_of(scenario, identity, row.facts.reference) != row.facts.board:
        yield "its scenario's name, budget or [training] do not give its board, so they were changed"


def _of_records(standings: Standings, row: Row) -> Iterator[str]:
    updates, stages = row.facts.identity["budget"]["updates_per_stage"], row.facts.stages
    records = standings.records_of(row)
    ends = records[records["stage_end"] & records["seed"].isin(standings.seeds(row))]
    for seed, own in ends.groupby("seed")["stage"].unique().items():
        if lacking := set(range(stages + 1)).symmetric_difference(own):
            yield f"seed {seed}: its records do not match the stream's {stages} stages at stage {min(lacking)}"
    if row.own_loop or row.facts.on_policy:
        return
    online_steps = row.facts.online_steps or (0,) * stages
    skipped = any(online_steps) and not row.facts.identity["algorithm"]["settings"].get("pretrains", True)
    for stage, step in ends.loc[ends["stage"].between(1, stages), ["stage", "step"]].drop_duplicates().to_numpy():
        if (steps := online_steps[stage - 1]) and step != steps:
            yield f"the budget was changed: stage {stage} has {steps} online steps, but its records show {step}"
        elif not steps and step != (0 if skipped else updates):
            yield f"the budget was changed: updates_per_stage is {updates}, but its records show {step} updates"
            return


def differences(path: Path, expected: pd.DataFrame, keys: list[str]) -> Iterator[str]:
    """Each number and text in a CSV file that is not what the records give."""
    try:
        stated = read_table(path, {})
    except InputError as error:
        yield str(error)
        return
    if unshared := set(expected.columns).symmetric_difference(stated.columns):
        column = min(unshared)
        yield f"{path.name}: the column {column} is {'missing' if column in expected else 'not from the records'}"
        return
    both = stated.merge(expected, "outer", keys, suffixes=("", " expected"), indicator=True, sort=False)
    places = [" ".join(filter(None, map(str, names))) for names in both[keys[1:]].itertuples(index=False)]
    for place, side in zip(places, both["_merge"], strict=True):
        if side != "both":
            yield f"{path.name}: the row {place} is {'missing' if side == 'right_only' else 'not in the records'}"
    for column in expected.columns.drop(keys):
        said, found = both[column], both[f"{column} expected"]
        if pd.api.types.is_numeric_dtype(found):
            same = np.isclose(pd.to_numeric(said, errors="coerce"), found, rtol=1e-9, atol=1e-9, equal_nan=True)
        else:
            same = (said.astype(str) == found.astype(str)).to_numpy()
        for line in np.flatnonzero(~same & (both["_merge"] == "both")):
            yield f"{path.name}: {places[line]}: {column} is {said[line]}, but the records give {found[line]}"
    if (
        len(stated) == len(expected) == len(both)
        and stated[keys].to_numpy().tolist() != expected[keys].to_numpy().tolist()
    ):
        yield f"{path.name}: its rows are not in the order that the records give"
