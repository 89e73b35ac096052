"""Sharing jobs out among worker processes. One that dies costs only its own job."""

import functools
import multiprocessing.connection
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from corlbench.engine.backend.hardware import gpu_ids
from corlbench.results.store import Store
from corlbench.runner.plan.jobs import Job
from corlbench.runner.plan.staffing import scorer_count, worker_count
from corlbench.runner.processes import Child
from corlbench.runner.training import run_job

JobProgress = Callable[[Job, float], None]
Endings = Generator[tuple[Job, str | None]]
"""Each job as it ends, with its traceback if it raised."""


def run_jobs(jobs: Sequence[Job], store: Store, report: JobProgress, workers: int | None = None) -> Endings:
    """One worker means this very process."""
    for device in ("cuda", "cpu"):
        if not (own := [job for job in jobs if job.setup.device == device]):
            continue
        sizings = [job.sizing for job in own]
        count = worker_count(sizings, workers)
        scorers = 0 if own[0].code.stale else scorer_count(sizings, count, workers)
        if count == 1 or own[0].code.stale:
            yield from ((job, run_job(job, store, functools.partial(report, job), scorers)) for job in own)
        else:
            yield from _in_workers(own, store, report, count, scorers)


def _in_workers(jobs: Sequence[Job], store: Store, report: JobProgress, workers: int, scorers: int) -> Endings:
    gpus = gpu_ids() if jobs[0].setup.device == "cuda" else []
    waiting, started = list(reversed(jobs)), []
    busy: dict[Any, tuple[_Worker, Job]] = {}
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while len(busy) + len(idle) < min(workers, len(busy) + len(waiting)):
                in_use = Counter(worker.gpu for worker in [*idle, *(worker for worker, _ in busy.values())])
                idle.append(_Worker(min(gpus, key=in_use.__getitem__, default=None)))
                started.append(idle[-1])
            while waiting and idle:
                worker, job = idle.pop(), waiting.pop()
                worker.connection.send_bytes(cloudpickle.dumps((job, store, scorers)))
                busy[worker.connection] = worker, job
            for connection in multiprocessing.connection.wait(list(busy)):
                worker, job = busy[connection]
                kind, content = worker.receive()
                if kind == "progress":
                    report(job, content)
                elif kind == "out of room":
                    raise content
                elif kind in ("done", "died"):
                    del busy[connection]
                    if kind == "done":
                        idle.append(worker)
                    yield job, content
    finally:
        for worker in started:
            worker.close()


class _Worker(Child):
    def __init__(self, gpu: str | None) -> None:
        super().__init__(_serve, {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        self.gpu = gpu


def _serve(connection: Connection) -> None:
    while True:
        message = connection.recv_bytes()
        try:
            job, store, scorers = cloudpickle.loads(message)
        except Exception:
            connection.send(("done", traceback.format_exc()))
        else:
            connection.send(_outcome(job, store, scorers, connection))


def _outcome(job: Job, store: Store, scorers: int, connection: Connection) -> tuple[str, object]:
    try:
        return "done", run_job(job, store, lambda done: connection.send(("progress", done)), scorers)
    except OSError as error:  # the only kind that a job lets through
        return "out of room", error
