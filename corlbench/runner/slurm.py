"""Running jobs as a Slurm array, through submitit. The store is on the shared file system."""

import contextlib
import math
import os
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import attrs

from corlbench.results.store import Store
from corlbench.runner.plan.jobs import Job
from corlbench.runner.processes import WORKER_ENV
from corlbench.runner.training import Pause, run_job
from corlbench.runner.workers import Endings, JobProgress
from corlbench.util.errors import InputError, require_extra

_MINUTES, _REQUEUES = 60, 1000
"""A job that runs out of time saves a checkpoint and is requeued, so its limit need not fit it."""
_MAX_ARRAY = 1000
"""Slurm's default limit. Beyond it, a task runs several jobs."""
_SCORERS_BESIDE_A_GPU = 3
_PAUSE_SECONDS = 60
_POLL_SECONDS, _QUEUE_SECONDS = 0.5, 10


@attrs.frozen
class SlurmRunner:
    options: Mapping[str, Any]
    """For sbatch, such as {"partition": "gpu", "time": "2:00:00"}."""
    parallel: int | None
    """The most tasks to run at once."""

    def __attrs_post_init__(self) -> None:
        for program in ("sbatch", "srun", "squeue"):
            if shutil.which(program) is None:  # submitit would quietly run everything here, all at once
                raise InputError(f"--slurm: this machine has no Slurm ({program} is not on the PATH)")
        require_extra("submitit", "slurm")
        for key, value in self.options.items():
            if not key.replace("-", "").replace("_", "").isalnum() or "\n" in str(value):
                raise InputError(f"--sbatch: {key!r} = {value!r} is not an option of sbatch on one line")

    def __call__(self, jobs: Sequence[Job], store: Store, report: JobProgress) -> Endings:
        if stale := list(jobs[0].code.stale.values()):
            raise InputError(f"--slurm: {stale[0].path} is not what was imported from it. Reload it, or restart Python")
        groups = [jobs[first::_MAX_ARRAY] for first in range(min(len(jobs), _MAX_ARRAY))]
        where = [f"--clusters={value}" for key, value in self.options.items() if key in ("cluster", "clusters")]
        waiting = dict(zip(self._submit(groups, store), groups, strict=True))
        try:
            yield from _as_they_end(waiting, store, where)
        finally:
            if waiting:
                _slurm("scancel", *where, next(iter(waiting)).job_id.partition("_")[0])

    def _submit(self, groups: Sequence[Sequence[Job]], store: Store) -> list[Any]:
        import submitit

        jobs = [job for group in groups for job in group]
        given = {key.replace("_", "-"): value for key, value in self.options.items()}
        on_gpu = any(job.setup.device == "cuda" for job in jobs)
        defaults: dict[str, Any] = {"time": _MINUTES, "cpus-per-task": 1 + on_gpu * _SCORERS_BESIDE_A_GPU}
        cores = str((defaults | given)["cpus-per-task"])
        scorers = max(0, int(cores) - 1) if cores.isdecimal() else 0
        if not any(key.startswith("mem") for key in given):  # the compiler needs room too
            needed = max(job.sizing.host_bytes + scorers * job.sizing.scorer_bytes for job in jobs)
            defaults["mem"] = f"{math.ceil(needed / 2**30) + 2}G"
        if on_gpu and not any(key.startswith(("gres", "gpus")) for key in given):
            defaults["gpus-per-node"] = 1
        executor = submitit.SlurmExecutor(store.folder / "slurm", max_num_timeout=_REQUEUES)
        executor.update_parameters(
            job_name=given.pop("job-name", "corlbench"),
            additional_parameters=defaults | given,
            array_parallelism=self.parallel or _MAX_ARRAY,
            setup=[f"export {name}={shlex.quote(value)}" for name, value in WORKER_ENV.items()],
            stderr_to_stdout=True,
        )
        try:
            with _outside_any_allocation():
                return executor.submit_array([_Task(group, store, scorers) for group in groups])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"--slurm: sbatch refused the jobs: {str(error).strip()}") from None


@contextlib.contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """Tasks would inherit the limits of a job that submits them. They still need to find the cluster."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SLURM_CLUSTERS"))}
    with clean_env():
        os.environ.update(kept)
        yield


def _as_they_end(waiting: dict[Any, Sequence[Job]], store: Store, where: Sequence[str]) -> Endings:
    """submitit asks sacct, which a cluster without accounting lacks, so the queue tells which tasks were lost."""
    next_look, absent = time.monotonic() + _QUEUE_SECONDS, set[Any]()
    while waiting:
        time.sleep(_POLL_SECONDS)
        lost = set()
        if (
            time.monotonic() > next_look
            and (queued := _slurm("squeue", *where, "--me", "--all", "--array", "-h", "-o", "%i")) is not None
        ):
            # Absent twice, because a shared file system can be slow to show a result.
            now = {task for task in waiting if task.job_id not in queued.split()}
            next_look, lost, absent = time.monotonic() + _QUEUE_SECONDS, now & absent, now
        for task in [task for task in waiting if task in lost or task.paths.result_pickle.exists()]:
            for job in waiting.pop(task):
                finished = store.cells(job.key).keys() >= set(job.setup.seeds)
                yield job, None if finished else _cause(task)


def _cause(task: Any) -> str:
    """From the task's log. Its result is a pickle, and is never loaded."""
    log = Path(task.paths.stdout)
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    own = [line for line in lines if not line.startswith("submitit ")][-30:]
    return "\n".join([f"Slurm job {task.job_id} did not finish; its log is {log}", *own])


def _slurm(*command: str) -> str | None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else None


class _Task:
    """Trains in a thread, because submitit handles pre-emption in the main one, in the middle of an update."""

    def __init__(self, jobs: Sequence[Job], store: Store, scorers: int) -> None:
        self._jobs, self._store, self._scorers = jobs, store, scorers

    def __call__(self) -> None:
        self._pausing, self._ended = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._train).result()

    def _train(self) -> None:
        try:
            for job in self._jobs:
                if not self._pausing.is_set() and (error := run_job(job, self._store, self._report, self._scorers)):
                    print(f"Paused {job.title} at a checkpoint" if self._pausing.is_set() else error, flush=True)
        finally:
            self._ended.set()

    def _report(self, _fraction: float) -> None:
        if self._pausing.is_set():
            raise Pause

    def checkpoint(self) -> Any:
        """Called by submitit on pre-emption and before the time limit. It then requeues what this returns."""
        from submitit.helpers import DelayedSubmission

        self._pausing.set()
        self._ended.wait(_PAUSE_SECONDS)
        return DelayedSubmission(_Task(self._jobs, self._store, self._scorers))
