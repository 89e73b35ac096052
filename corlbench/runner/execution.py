"""Carrying out a plan."""

import contextlib
import logging
from collections.abc import Iterator

from corlbench.plan.jobs import Job, Plan
from corlbench.plan.sizing import worker_count
from corlbench.protocols import Progress
from corlbench.runner.workers import run_jobs
from corlbench.scenario.combinations import Combination
from corlbench.store import Cell, Store

OVERALL = "All cells"
_TICKS = 10_000


def execute(plan: Plan, store: Store, workers: int | None, progress: Progress) -> dict[Combination, list[Cell]]:
    """Train what the store lacks, and return every combination's cells in the order of the seeds."""
    jobs = plan.jobs({key: store.cells(key).keys() for key in plan.keys.values()})
    total = sum(job.estimated_seconds for job in jobs)
    fractions: dict[Job, float] = {}
    done = 0.0

    def report(job: Job, fraction: float) -> None:
        nonlocal done
        done += (fraction - fractions.get(job, 0)) * job.estimated_seconds
        fractions[job] = fraction
        progress(OVERALL, min(round(_TICKS * done / total), _TICKS - 1), _TICKS)
        progress(job.title, min(round(_TICKS * fraction), _TICKS - 1), _TICKS)

    # An exception may be a passing one, so it is not stored: the next run tries again from the checkpoint.
    raised: dict[tuple[str, int], Cell] = {}
    if jobs:
        progress(OVERALL, 0, _TICKS)
        ending = run_jobs(jobs, store, worker_count([job.sizing for job in jobs], workers), report)
        with _each_warning_once(), contextlib.closing(ending):
            for job, error in ending:
                report(job, 1)
                progress(job.title, _TICKS, _TICKS)
                if error is not None:
                    raised |= {(job.key, s): Cell(seed=s, status="raised", error=error) for s in job.setup.seeds}
        progress(OVERALL, _TICKS, _TICKS)
    stored = {key: store.cells(key) for key in plan.keys.values()}
    return {
        combination: [stored[key].get(seed) or raised[key, seed] for seed in plan.scenario.file.seed_list]
        for combination, key in plan.keys.items()
    }


@contextlib.contextmanager
def _each_warning_once() -> Iterator[None]:
    """Every job would otherwise repeat that there is no compiler."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(seen)
        seen.add(record.getMessage())
        return len(seen) > before

    logger = logging.getLogger("corlbench")
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
