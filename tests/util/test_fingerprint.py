"""A user's code is keyed by what it says: every edit gives a fresh run's results, and nothing else retrains."""

import importlib
import os
import shutil
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import corlbench as cb
from commands import cold_command
from corlbench import api
from corlbench.util.fingerprint.code import UserCode
from helpers import PENDULUM
from log_helpers import pendulum

FILES = {
    "my_env.py": '''
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

import my_units

class Mine(PendulumEnv):
    """A pendulum."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 1 * my_units.BONUS + reward, *rest

gym.register("Mine-v0", "my_env:Mine", max_episode_steps=20, kwargs={"g": 10.0})
''',
    "my_units.py": "BONUS = 1\n",
    "my_helper.py": "import numpy as np\nSTRENGTH = 1.0\nTABLE = np.array([1.0, 2.0]) * 2\n",
    "my_late.py": "def power():\n    return 2\n",
    "my_plugin.py": '''
import attrs
import corlbench as cb
import my_env
import my_helper
from my_helper import STRENGTH

@attrs.frozen
class Decay(cb.Strategy):
    def penalty(self, part, state):
        """Shrinks the weights."""
        import my_late
        return 1 * STRENGTH * float(my_helper.TABLE[0]) * (part.weights.abs() ** my_late.power()).sum()

@cb.hookimpl
def corlbench_strategies():
    return {"decay": Decay}
''',
}
GENERATED = [{"generate": "random", "transitions": 40}]
EDITS = {
    "an environment's reward": ("my_env.py", "reward, *rest\n\n", "reward * 100, *rest\n\n"),
    "an environment's helper": ("my_units.py", "= 1", "= 9"),
    "an environment's limit": ("my_env.py", "steps=20", "steps=10"),
    "an environment's setting": ("my_env.py", "10.0", "5.0"),
    "an imported constant": ("my_helper.py", "STRENGTH = 1.0", "STRENGTH = 0.0"),
    "a computed constant": ("my_helper.py", "* 2", "* 0"),
    "a function's import": ("my_late.py", "return 2", "return 9"),
    "a method": ("my_plugin.py", "return 1 *", "return 0 *"),
    "a new method": (
        "my_plugin.py",
        "    def penalty",
        "    def gradient(self, p, s, g):\n        return -g\n\n    def penalty",
    ),
}


def forget():
    """As a new process would find things."""
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)
    gym.registry.pop("Mine-v0", None)
    importlib.invalidate_caches()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    forget()


def edit(folder, file, old, new):
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new))


def scenario(stages=GENERATED):
    changes = {
        "seeds": 1,
        "algorithms": ["bc"],
        "strategies": ["decay"],
        "stream": {"env": "Mine-v0", "stages": stages},
    }
    return tomllib.loads(PENDULUM) | changes | {"training": {"hidden": [8], "learning_rate": 0.05}}


def scores(out, stages=GENERATED, **options):
    plugins = [importlib.import_module("my_plugin")]
    results = cb.run(scenario(stages) | options.pop("changes", {}), out, plugins=plugins, **{"workers": 1} | options)
    assert results.failures.empty, results.failures["error"][0]
    return results.scores["return"].tolist()


def facts(**changes):
    plugins = [importlib.import_module("my_plugin")]
    plan = api.make_plan(scenario() | changes, (), (), None, None, "cpu", plugins)
    plan.prepare(lambda *_: None)
    return [(row.facts.key, row.facts.board) for row in plan.rows()]


@pytest.mark.parametrize(
    ("change", "from_a_file"), [*((name, False) for name in EDITS), ("an environment's limit", True)]
)
def test_after_an_edit_a_rerun_equals_a_fresh_run(folder, monkeypatch, change, from_a_file):
    np.savez(folder / "log.npz", **pendulum(2, steps=20))
    stages = [{"file": folder / "log.npz"}] if from_a_file else GENERATED
    before = scores(folder / "out", stages)
    edit(folder, *EDITS[change])
    forget()
    again = scores(folder / "out", stages)
    for variable in ("CORLBENCH_CACHE", "MINARI_DATASETS_PATH"):
        monkeypatch.setenv(variable, str(folder / variable))
    assert again == scores(folder / "fresh", stages) != before


@pytest.mark.parametrize("change", [name for name in EDITS if name != "a function's import"])
def test_code_that_was_edited_but_not_reloaded_is_not_stored_under_the_new_key(folder, change):
    importlib.import_module("my_plugin")
    edit(folder, *EDITS[change])
    as_loaded = facts()
    forget()
    assert facts() != as_loaded


def test_code_that_was_not_reloaded_runs_as_loaded_and_says_so(folder, caplog):
    two_rows = {"changes": {"strategies": ["decay", "decay+l2"]}, "workers": 2}
    before = scores(folder / "first", changes=two_rows["changes"])
    forget()
    importlib.import_module("my_plugin")
    edit(folder, *EDITS["a method"])
    assert scores(folder / "second", **two_rows) == before
    assert "my_plugin.py is not what was imported from it" in caplog.text


def test_workers_load_the_code_that_was_keyed_whatever_the_files_now_hold(folder):
    two_rows = {"changes": {"strategies": ["decay", "decay+l2"]}}
    before = scores(folder / "first", **two_rows)
    for change in ("a method", "an imported constant", "a function's import", "an environment's reward"):
        edit(folder, *EDITS[change])
    assert scores(folder / "second", workers=2, **two_rows) == before


def test_reloading_a_helper_alone_does_not_pass_for_reloading_the_plugin(folder):
    facts()
    edit(folder, *EDITS["an imported constant"])
    importlib.reload(sys.modules["my_helper"])
    half_reloaded = facts()
    forget()
    assert facts() != half_reloaded


def test_comments_docstrings_and_layout_change_no_key_and_no_board(folder):
    before = facts()
    for name in FILES:
        (folder / name).write_text(f'"""New prose."""\n# A comment\n\n{FILES[name]}'.replace("1 * ", "1*"))
    edit(folder, "my_plugin.py", "Shrinks", "Decays")
    edit(folder, "my_env.py", '    """A pendulum."""\n', "")
    assert facts() == before
    forget()
    assert facts() == before


CELL = """
import attrs
import corlbench as cb

FLOOR = {0.5, 2}

def scale():
    return min(FLOOR)

@attrs.frozen
class Decay(cb.Strategy):
    strength: float = attrs.field(default=1.0, validator=cb.positive)

    def penalty(self, part, state):
        return scale() * self.strength * part.weights.square().sum()
"""


def test_a_notebooks_cell_is_known_by_what_it_says():
    def key(cell, number):
        exec(compile(cell, f"<cell {number}>", "exec"), names := {"__name__": "__main__", "unrelated": number})
        return UserCode().hash(names["Decay"])

    commented = "# note\n" + CELL.replace("    return min", '    """Prose."""\n    return min')
    assert key(CELL, 1) == key(CELL, 2) == key(commented, 3)
    edits = [("0.5", "0.6"), ("min(", "max("), ("square", "abs")]
    assert len({key(CELL, 1), *(key(CELL.replace(*change), 1) for change in edits)}) == 4


def test_a_library_outside_site_packages_is_not_the_users_code(folder):
    (folder / "late-1.0.dist-info").mkdir()
    (folder / "late-1.0.dist-info/RECORD").write_text("my_late.py,,\n")
    before = facts()
    edit(folder, *EDITS["a function's import"])
    forget()
    assert facts() == before


def test_editing_or_moving_a_built_in_file_retrains_nothing_and_changes_no_board(tmp_path):
    copy = shutil.copytree(
        Path(importlib.import_module("corlbench_builtin").__file__).parent, tmp_path / "lib/corlbench_builtin"
    )
    (copy / "strategies/replay.py").rename(copy / "strategies/rehearsal.py")
    for path in copy.rglob("*.py"):
        path.write_text(
            path.read_text().replace("strategies.replay ", "strategies.rehearsal ") + "\n# A comment\nX = 1\n"
        )
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    first = cb.run(tmp_path / "tiny.toml", tmp_path / "out", workers=1)
    about = (tmp_path / "out/run.json").read_text()
    again = cold_command(
        "run", "tiny.toml", "--out", "out", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(copy.parent)}
    )
    assert again.returncode == 0 and "Ended" not in again.stderr
    assert (tmp_path / "out/run.json").read_text() == about
    assert pd.read_csv(tmp_path / "out/scores.csv", float_precision="round_trip")["return"].equals(
        first.scores["return"]
    )


def test_a_file_that_only_registers_an_environment_serves_workers(folder):
    (folder / "envs.py").write_text(FILES["my_env.py"].replace('"my_env:Mine"', 'f"{__name__}:Mine"'))
    changes = {"strategies": ["naive", "l2"]}
    assert cb.run(scenario() | changes, folder / "out", plugins=[folder / "envs.py"], workers=2).failures.empty


def test_a_new_version_or_simulator_is_a_new_key(monkeypatch):
    def known(env="Hopper-v5"):
        table = tomllib.loads(PENDULUM) | {"stream": {"env": env, "stages": GENERATED}, "strategies": ["naive"]}
        plan = api.make_plan(table, (), (), None, None, "cpu", ())
        plan.prepare(lambda *_: None)
        return plan.rows()[0].facts

    before, maze = known(), known("corlbench/PointMaze-v0")
    monkeypatch.setattr("corlbench_builtin.algorithms.iql.IQL.version", 99)
    assert known().key != before.key and known().board == before.board
    monkeypatch.setattr("mujoco.__version__", "0.0.1")
    assert known().board != before.board and known().simulators == ["mujoco==0.0.1"]
    monkeypatch.setattr("corlbench_builtin.worlds.maze.PointMaze.version", 99)
    assert known("corlbench/PointMaze-v0").board != maze.board
