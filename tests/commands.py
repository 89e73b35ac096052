"""The `corlbench` command, in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = [sys.executable, "-m", "corlbench"]
_TIMEOUT = 300

# Importing these is most of a short command. corlbench itself is left out, so that each command starts it afresh.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["torch._dynamo", "pandas", "scipy.stats", "matplotlib.figure", "gymnasium"])


def command(*arguments, cwd="."):
    """Forked from a process that has the large libraries loaded."""
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _FORKS.Process(target=_main, args=(arguments, cwd, dict(os.environ), outputs))
        process.start()
        try:
            process.join(_TIMEOUT)
            assert process.exitcode is not None, f"{arguments} did not end"
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))


def _main(arguments, cwd, environment, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = ["corlbench", *arguments]
    from corlbench.cli import main

    main()


def cold_command(*arguments, **options):
    """In a new interpreter, for tests of how it starts and ends. It takes the options of `subprocess.run`."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=_TIMEOUT, **options)
