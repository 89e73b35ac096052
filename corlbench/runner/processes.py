"""Child processes that each use one core, pass on their warnings, and never outlive their parent."""

import contextlib
import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

import psutil
import tqdm
from loky.backend import get_context

WORKER_ENV = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {
    # Huge pages for an ensemble's activations, and a larger cache for oneDNN's many small allocations.
    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=500")
}


class Child:
    """Runs `serve` on its end of a pipe, through which it sends pairs of a kind and a content."""

    def __init__(self, serve: Callable[[Connection], None], env: Mapping[str, str]) -> None:
        # loky's processes do not import the main script again, so a script needs no `if __name__` guard.
        context = get_context("loky")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_start, args=(serve, theirs, os.getpid()), env={**WORKER_ENV, **env})
        with _interrupts_ignored():  # inherited: Ctrl-C reaches the whole group, but only this process reacts
            self._process.start()
        theirs.close()

    def receive(self) -> tuple[str, Any]:
        """A message of the kind "warning" has been logged. "died" comes with its cause."""
        try:
            kind, content = self.connection.recv()
        except EOFError, ConnectionError:
            self._process.join()
            return "died", f"The worker process died with the status {self._process.exitcode}; out of memory?"
        if kind == "warning":
            logging.getLogger("corlbench").warning("%s", content)
        return kind, content

    def kill(self) -> None:
        if self._process.is_alive():
            _kill_tree(self._process.pid)

    def close(self) -> None:
        self.kill()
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


def _kill_tree(pid: int) -> None:
    """Kill a process and all that it started. Files are written atomically, so nothing is torn."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class _Forward(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.send(("warning", record.getMessage()))


def _start(serve: Callable[[Connection], None], connection: Connection, parent: int) -> None:
    gc.set_threshold(50_000)  # as in the command line
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    # The compiler uses tqdm, whose default lock is a named semaphore that a killed worker would leak.
    tqdm.tqdm.set_lock(threading.RLock())
    logging.getLogger("corlbench").handlers = [_Forward(connection)]
    with contextlib.suppress(EOFError, ConnectionError):
        serve(connection)


def _die_with(parent: int) -> None:
    """After `kill -9`, an orphan would go on holding the lock that the next run needs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        watched = psutil.Process(parent)
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _kill_tree(os.getpid())
