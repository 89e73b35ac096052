"""Training one of a submission's cells again, to see whether its records are real."""

import random
import tempfile
from collections.abc import Iterable
from pathlib import Path

import attrs
import numpy as np

from corlbench import api
from corlbench.errors import InputError, at
from corlbench.leaderboards.submissions import Submission, cell_name
from corlbench.progress import progress_bars
from corlbench.report.intervals import margin
from corlbench.report.tables import Tables
from corlbench.runner.execution import execute
from corlbench.runs import ROW
from corlbench.store import Store

_TOLERANCE = 2
"""On other hardware a cell may differ by this many times the 95% range of the gap between two seeds."""


def rerun(
    submission: Submission, algorithm: str | None, strategy: str | None, seed: int | None, plugins: Iterable[object]
) -> tuple[bool, str]:
    """Rerun a cell drawn from those that match, beside the seeds that it had. Say whether it agrees, and how."""
    run = submission.run
    cells = run.cells[run.cells["status"] == "finished"]
    for column, wanted in {"algorithm": algorithm, "strategy": strategy, "seed": seed}.items():
        cells = cells if wanted is None else cells[cells[column] == wanted]
    if cells.empty:
        raise InputError(f"{submission.folder} has no such cell that finished")
    cell = cells.iloc[random.randrange(len(cells))]
    names, seed = tuple(cell[ROW[1:]]), int(cell["seed"])
    row = next(row for row in run.about.rows if row.names == names)
    with at(submission.folder):
        stream = run.about.scenario["stream"]
        if ":" in repr([stream.get("env"), stream.get("sweep", {}).get("env")]):  # Gymnasium imports what precedes it
            raise InputError("its env names a module to import. Register the environment in a plugin instead")
        settings = {"engine.precision": row.facts.identity["engine"]["precision"], "loggers": []}
        plan = api.make_plan(run.about.scenario, (), (), None, settings, "auto", plugins)
        combination = next((c for c in plan.sizings if c.row.names == names), None)
        if combination is None:
            raise InputError(f"its scenario does not have the row {row.label}")
    with progress_bars() as progress, tempfile.TemporaryDirectory() as scratch:
        plan.prepare(progress)
        job = plan.job(combination, list(map(int, cell["stack"].split())), row.label)
        job = attrs.evolve(job, sizing=attrs.evolve(job.sizing, setup=attrs.evolve(job.setup, mode=cell["mode"])))
        again = api.gather(plan, Path(scratch), execute([job], Store(Path(scratch)), api.choose_runner(1), progress))
    own = again.cells[again.cells["seed"] == seed].iloc[0]
    title = cell_name(*row.names, seed)
    if own["status"] != "finished":
        return False, f"{title}: the rerun failed: {own['error'].strip().splitlines()[-1]}"
    stated, found = Tables(run, plan.scenario.metrics), Tables(again, plan.scenario.metrics)
    pairs = [(stated, row), (found, found.ranked[0])]
    before, after = (tables.frames(which)[seed]["return"].to_numpy() for tables, which in pairs)
    if before.shape == after.shape and np.allclose(before, after, rtol=1e-6):
        return True, f"{title}: the rerun gave the same {len(after):,} returns"
    said, got = (t.values[which][stated.ranking][t.seeds(which) == seed].item() for t, which in pairs)
    figures = f"{stated.ranking} is {said:.6g} in the records and {got:.6g} in the rerun"
    if job.key == row.facts.key and (own[["hardware", "versions"]] == cell[["hardware", "versions"]]).all():
        return False, f"{title}: with the same code, data and hardware the returns differ; {figures}"
    values = stated.values[row][stated.ranking]
    allowed = _TOLERANCE * margin(values.std(ddof=1), len(values)) * np.sqrt(2 * len(values)) if len(values) > 1 else 0
    close = bool(abs(said - got) <= allowed)
    return (
        close,
        f"{title}: code, data or hardware differ; {figures}, {'within' if close else 'beyond'} the noise of seeds",
    )
