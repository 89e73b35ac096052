"""Training one of a submission's cells again, to see whether its records are real."""

import itertools
import random
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
from scipy.special import stdtrit

from corlbench import api
from corlbench.core.episodes import Array
from corlbench.core.stream import Progress
from corlbench.leaderboards.submissions import Submission, cell_name
from corlbench.report.analysis.standings import Standings
from corlbench.results.rows import Row
from corlbench.results.runs import Run
from corlbench.results.store import Store
from corlbench.results.table_files import ROW
from corlbench.runner.execution import execute
from corlbench.runner.plan.jobs import Job, Plan
from corlbench.runner.progress import progress_bars
from corlbench.scenario.combinations import Combination
from corlbench.util.errors import InputError, at

_LEAST_SEEDS = 10
"""Rerun where the last bits differ, since fewer would say too little about the noise."""
_CONFIDENCE = 0.99
_ROUNDING = 1e-3
"""As a share of the score, for a row whose seeds all score the same."""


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
    title, stack = cell_name(*row.names, seed), list(map(int, cell["stack"].split()))
    with at(submission.folder):
        plan, combination = _plan(run, row, plugins)
    stated = Standings(run, plan.scenario.metrics)
    with progress_bars() as progress, tempfile.TemporaryDirectory() as scratch:
        plan.prepare(progress)
        plan.assess(progress)
        job = plan.job(combination, stack, row.label)
        job = attrs.evolve(job, sizing=attrs.evolve(job.sizing, setup=attrs.evolve(job.setup, mode=cell["mode"])))
        found = _trained(plan, [job], Path(scratch), progress)
        own = found.run.cells[found.run.cells["seed"] == seed].iloc[0]
        if own["status"] != "finished":
            return False, f"{title}: the rerun failed: {own['error'].strip().splitlines()[-1]}"
        before, after = (t.frames(r)[seed]["return"].to_numpy() for t, r in [(stated, row), (found, found.ranked[0])])
        if before.shape == after.shape and np.allclose(before, after, rtol=1e-6, atol=0, equal_nan=True):
            return True, f"{title}: the rerun gave the same {len(after):,} returns"
        if not (causes := _differences(row, cell, found.ranked[0], own)):
            return False, f"{title}: with the same code, data and hardware the returns differ"
        jobs = plan.jobs({key: stack if key == job.key else plan.scenario.file.seed_list for key in plan.keys.values()})
        found = _trained(plan, jobs, Path(scratch), progress)
    said, got = stated.values[row][stated.ranking], found.values[found.ranked[0]][stated.ranking]
    allowed = allowed_gap(len(said), got)
    close = bool(abs(said.mean() - got.mean()) <= allowed)
    return close, (
        f"{row.label}: the rerun differs in its {' and '.join(causes)}. The mean {stated.ranking} is "
        f"{said.mean():.6g} in the records and {got.mean():.6g} over {len(got)} seeds here, which is "
        f"{'within' if close else 'beyond'} the {allowed:.3g} that the noise of seeds allows"
    )


def allowed_gap(stated_seeds: int, rerun_scores: Array) -> float:
    """Between the two means. The spread is the rerun's alone: forged records could claim any."""
    count = len(rerun_scores)
    if count < 2:
        return 0.0
    error = rerun_scores.std(ddof=1) * np.sqrt(1 / stated_seeds + 1 / count)
    return float(max(stdtrit(count - 1, (1 + _CONFIDENCE) / 2) * error, _ROUNDING * abs(rerun_scores.mean())))


def _plan(run: Run, row: Row, plugins: Iterable[object]) -> tuple[Plan, Combination]:
    stream, seeds = run.about.scenario["stream"], run.about.seeds
    if any(map(_imports, _code_names(stream))):
        raise InputError(
            "its stream names a module to import. Register the environment or behaviour in a plugin instead"
        )
    further = (seed for seed in itertools.count() if seed not in seeds)
    seeds = [*seeds, *itertools.islice(further, max(0, _LEAST_SEEDS - len(seeds)))]
    settings = {"engine.precision": row.facts.identity["engine"]["precision"], "loggers": []}
    plan = api.make_plan(run.about.scenario, (), (), seeds, settings, "auto", plugins)
    for combination in plan.sizings:
        if combination.row.names == row.names:
            return plan, combination
    raise InputError(f"its scenario does not have the row {row.label}")


def _code_names(table: object) -> Iterator[object]:
    """Every `env` and `generate`, be it the stream's, a stage's or a sweep's."""
    if isinstance(table, dict):
        for key in table.keys() & {"env", "generate"}:
            yield from table[key] if isinstance(table[key], list) else [table[key]]
        table = list(table.values())
    for inner in table if isinstance(table, list) else ():
        yield from _code_names(inner)


def _imports(env: object) -> bool:
    """Gymnasium imports what precedes a colon in an id. Wrappers and keyword arguments can name any code or file."""
    if isinstance(env, dict):
        return _imports(env.get("id")) or bool(env.get("wrappers")) or ":" in repr(list(env.get("kwargs", {}).values()))
    return ":" in str(env)


def _trained(plan: Plan, jobs: Sequence[Job], folder: Path, progress: Progress) -> Standings:
    raised = execute(jobs, Store(folder), api.choose_runner(None), progress)
    return Standings(api.gather(plan, folder, raised), plan.scenario.metrics)


def _differences(stated: Row, stated_cell: pd.Series, found: Row, found_cell: pd.Series) -> list[str]:
    """Why two runs of a cell need not be equal to the last bit."""
    causes = [name for name in ("hardware", "versions") if stated_cell[name] != found_cell[name]]
    if stated.facts.protocol != found.facts.protocol:
        return ["protocol", *causes]
    return ["code or data", *causes] if stated.facts.key != found.facts.key else causes
