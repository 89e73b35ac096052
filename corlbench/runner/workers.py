"""Worker processes. One that dies costs only its own job, and none outlives the run."""

import contextlib
import functools
import gc
import logging
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import psutil
import tqdm
from loky.backend import get_context

from corlbench.engine.backend.hardware import gpu_ids
from corlbench.results.store import Store
from corlbench.runner.plan.jobs import Job
from corlbench.runner.plan.sizing import worker_count
from corlbench.runner.training import run_job

JobProgress = Callable[[Job, float], None]
WORKER_ENV = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {
    # Huge pages for an ensemble's activations, and a larger cache for oneDNN's many small allocations.
    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=500")
}


def run_jobs(
    jobs: Sequence[Job], store: Store, report: JobProgress, workers: int | None = None
) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job as it ends, with its traceback if it raised. One worker means this very process."""
    workers = worker_count([job.sizing for job in jobs], workers)
    gpus = gpu_ids() if jobs[0].setup.device == "cuda" else []
    if workers == 1 or jobs[0].code.stale:
        for job in jobs:
            yield job, run_job(job, store, functools.partial(report, job))
        return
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
                worker.connection.send_bytes(cloudpickle.dumps((job, store)))
                busy[worker.connection] = worker, job
            for connection in multiprocessing.connection.wait(list(busy)):
                worker, job = busy[connection]
                kind, content = worker.receive()
                if kind == "progress":
                    report(job, content)
                elif kind == "warning":
                    logging.getLogger("corlbench").warning("%s", content)
                elif kind == "out of room":
                    raise content
                else:
                    del busy[connection]
                    if kind == "done":  # as opposed to dead
                        idle.append(worker)
                    yield job, content
    finally:
        for worker in started:
            worker.stop()


class _Worker:
    def __init__(self, gpu: str | None) -> None:
        self.gpu = gpu
        env = WORKER_ENV | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        # loky's processes do not import the main script again, so a script needs no `if __name__` guard.
        context = get_context("loky")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, os.getpid()), env=env, daemon=True)
        with _interrupts_ignored():  # inherited: Ctrl-C reaches the whole group, but only this process reacts
            self._process.start()
        theirs.close()

    def receive(self) -> tuple[str, Any]:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            return "died", f"The worker process died with the status {self._process.exitcode}; out of memory?"

    def stop(self) -> None:
        if self._process.is_alive():
            _kill_tree(psutil.Process(self._process.pid))
        self._process.join()
        self.connection.close()


@contextlib.contextmanager
def _interrupts_ignored() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _kill_tree(root: psutil.Process) -> None:
    """Kill a worker and any compiler that it started. All files are written atomically, so nothing is torn."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class _Forward(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.send(("warning", record.getMessage()))


def _serve(connection: Connection, parent: int) -> None:
    gc.set_threshold(50_000)  # as in the command line
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    # The compiler uses tqdm, whose default lock is a named semaphore that a killed worker would leak.
    tqdm.tqdm.set_lock(threading.RLock())
    logging.getLogger("corlbench").handlers = [_Forward(connection)]
    try:
        while True:
            message = connection.recv_bytes()
            try:
                job, store = cloudpickle.loads(message)
            except Exception:
                connection.send(("done", traceback.format_exc()))
            else:
                connection.send(_outcome(job, store, connection))
    except (EOFError, ConnectionError):
        sys.exit()


def _outcome(job: Job, store: Store, connection: Connection) -> tuple[str, object]:
    try:
        return "done", run_job(job, store, lambda done: connection.send(("progress", done)))
    except OSError as error:  # the only kind that a job lets through
        return "out of room", error


def _die_with(parent: int) -> None:
    """After `kill -9`, an orphan would go on holding the lock that the next run needs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        watched = psutil.Process(parent)
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _kill_tree(psutil.Process())
