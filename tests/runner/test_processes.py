"""The command line, its workers, and what signals do to them."""

import functools
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import corlbench as cb
from commands import COMMAND, cold_command, command
from helpers import PENDULUM

# Saves at every block, in whichever process trains, and waits in stage 2 for as long as the file "hold" exists.
GATE = """
import os, pathlib, time
import attrs
import numpy as np
import corlbench as cb

@attrs.frozen
class Gate(cb.Strategy):
    def init(self, part):
        from corlbench.runner import training
        training.CHECKPOINT_SECONDS = training.CHECKPOINT_SPACING = 0
        return {}

    def end_stage(self, part, state, stage):
        while stage.index == 2 and os.path.exists("hold"):
            pathlib.Path("waiting").touch()
            time.sleep(0.05)
        with open("stages", "a") as log:
            log.write(str(stage.index))
        return {}

@attrs.frozen
class Crash(cb.Strategy):
    def end_stage(self, part, state, stage):
        os.kill(os.getpid(), 9)

@cb.hookimpl
def corlbench_strategies():
    return {"gate": Gate, "crash": Crash}
"""
SCENARIO = PENDULUM.replace('"naive", "replay"', '"gate", "replay+si+gate"').replace("stage = 10", "stage = 60")
RUN = ["run", "tiny.toml", "--plugin", "gate.py", "--workers", "2", "--out", "out"]


def lay_out(folder):
    (folder / "gate.py").write_text(GATE)
    (folder / "tiny.toml").write_text(SCENARIO)
    return folder


@pytest.fixture
def folder(tmp_path):
    return lay_out(tmp_path)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = lay_out(tmp_path_factory.mktemp("unbroken"))
    finished = command(*RUN, "--workers", 1, cwd=folder)
    assert finished.returncode == 0, finished.stderr
    return (folder / "out/scores.csv").read_text()


def start(folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell ignores Ctrl-C in what it runs in the background, and the command would inherit that.
    interruptible = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([*COMMAND, *RUN], cwd=folder, start_new_session=True, preexec_fn=interruptible, **pipes)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C"])
@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_scores(folder, unbroken, how):
    (folder / "hold").touch()
    running = start(folder)
    wait_until(lambda: (folder / "waiting").exists() and (folder / "stages").read_text().count("1") == 12)
    time.sleep(1)  # for the slower worker to save
    children = psutil.Process(running.pid).children(recursive=True)
    os.kill(running.pid, signal.SIGKILL) if how == "kill -9" else os.killpg(running.pid, signal.SIGINT)
    _, errors = running.communicate(timeout=60)
    wait_until(lambda: all(map(is_gone, children)))
    assert "Traceback" not in errors
    assert how == "kill -9" or (running.returncode, "resumes" in errors) == (130, True)
    (folder / "hold").unlink()
    (folder / "stages").unlink()
    assert command(*RUN, cwd=folder).returncode == 0
    assert set((folder / "stages").read_text()) == {"2"}
    assert (folder / "out/scores.csv").read_text() == unbroken


@pytest.mark.slow
def test_two_runs_sharing_a_folder_do_each_cell_once_and_corrupt_nothing(folder, unbroken):
    for running in [start(folder), start(folder)]:
        running.communicate(timeout=200)
        assert running.returncode == 0
    assert (folder / "out/scores.csv").read_text() == unbroken
    assert len((folder / "stages").read_text()) == 2 * 2 * 2 * 3  # combinations, seeds, stages, parts


@pytest.mark.slow
def test_a_worker_that_dies_fails_only_its_own_cells(folder):
    finished = command(*RUN, "-s", "crash", "-s", "naive", "-s", "l2", cwd=folder)
    assert finished.returncode == 1
    assert "Failed: iql + crash, seeds 0, 1: The worker process died" in finished.stderr
    assert "2 of 2 failed" in finished.stdout
    board = pd.read_csv(folder / "out/leaderboard.csv")
    assert dict(zip(board["strategy"], board["failed"], strict=True)) == {"crash": 2, "naive": 0, "l2": 0}


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_can_define_its_plugin_in_place(folder, unbroken):
    call = 'import sys; cb.run("tiny.toml", "out", workers=2, plugins=[sys.modules[__name__]])'
    (folder / "script.py").write_text(GATE + call)
    subprocess.run([sys.executable, "script.py"], cwd=folder, check=True, timeout=200)
    assert (folder / "out/scores.csv").read_text() == unbroken


def test_bad_input_is_one_line_and_exit_status_2(folder):
    finished = cold_command("run", "tiny.toml", "-a", "iqll", cwd=folder)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr == "Error: tiny.toml: algorithms: item 1: unknown algorithm 'iqll'. Did you mean 'iql'?\n"
    assert not (folder / "results").exists()


def test_a_dry_run_counts_what_is_cached_and_trains_nothing(folder):
    cb.run(folder / "tiny.toml", folder / "out", strategies=["naive"], workers=1, progress=False)
    stored = sorted(folder.rglob("*"))
    finished = command(
        "run", "tiny.toml", "--out", "out", "-s", "naive", "-s", "l2", "--seeds", 3, "--dry-run", cwd=folder
    )
    assert "4 of 6 cells to run" in finished.stdout and " GB" in finished.stdout
    assert sorted(folder.rglob("*")) == stored


def test_list_shows_every_kind(folder):
    listed = command("list", "--plugin", "gate.py", cwd=folder).stdout
    first_words = {line.split()[0] for line in listed.splitlines() if line.strip()}
    assert {"eiql", "replay", "gate", "halfcheetah-quick", "drop", "builtin-metrics"} <= first_words


def test_help_imports_nothing_heavy():
    code = "import sys, corlbench.cli; print(sorted({'torch', 'pandas', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.slow
def test_a_pipe_that_has_no_arrows_gets_the_tables(folder):
    for arguments in (["list", "metrics"], ["run", "tiny.toml", "--plugin", "gate.py", "-s", "naive", "--workers", 1]):
        done = cold_command(*arguments, cwd=folder, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")
        assert done.returncode == 0 and "lst" in done.stdout and "leaked" not in done.stderr
