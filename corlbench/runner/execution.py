"""Carrying out jobs, with progress."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from corlbench.core.stream import Progress
from corlbench.results.store import Cell, Store
from corlbench.runner.plan.jobs import Job
from corlbench.runner.workers import Endings, JobProgress

OVERALL = "All cells"
_TICKS = 10_000


Runner = Callable[[Sequence[Job], Store, JobProgress], Endings]
"""Runs jobs somewhere."""
Raised = Mapping[str, dict[int, Cell]]


def execute(jobs: Sequence[Job], store: Store, runner: Runner, progress: Progress) -> Raised:
    """Train the jobs into the store. Return the cells that raised, by key and seed."""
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
    raised: dict[str, dict[int, Cell]] = defaultdict(dict)
    if jobs:
        progress(OVERALL, 0, _TICKS)
        ending = runner(jobs, store, report)
        with _each_warning_once(), contextlib.closing(ending):
            for job, error in ending:
                report(job, 1)
                progress(job.title, _TICKS, _TICKS)
                if error is not None:
                    raised[job.key] |= {s: Cell(seed=s, status="raised", error=error) for s in job.setup.seeds}
        progress(OVERALL, _TICKS, _TICKS)
    return raised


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
