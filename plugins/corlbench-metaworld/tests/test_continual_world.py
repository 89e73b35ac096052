"""Run these where the plugin is pip-installed, as .ci/run does."""

import subprocess
import sys

import corlbench_metaworld  # noqa: F401 - registers the environment
import mujoco
import numpy as np
import pandas as pd
import pytest

import corlbench as cb

GOAL = slice(-3, None)


def task(name):
    return cb.EnvSettings(id="corlbench-metaworld/Task-v0", kwargs={"name": name}, max_episode_steps=2).register()


def evaluation_goals(env, seeds, episodes, evaluator=None):
    seen = []

    def act(observations):
        seen.append(observations[..., GOAL])
        return np.zeros((*observations.shape[:2], 4), np.float32)

    (evaluator or cb.Evaluator(env)).returns(cb.Policy(seeds, act), episodes)
    return seen[0]


def test_two_tasks_from_the_command_line(tmp_path):
    chosen = ["--set", "budget.updates_per_stage=400", "--seeds", "1"]
    stages = ", ".join(
        f'{{ task = "{name}", env = {{ id = "corlbench-metaworld/Task-v0", kwargs = {{ name = "{name}" }} }}, '
        'generate = "expert", transitions = 1500 }'
        for name in ("faucet-close", "window-close")
    )
    command = [sys.executable, "-m", "corlbench", "run", "cw10", "-s", "packnet", "--set", f"stream.stages=[{stages}]"]
    done = subprocess.run([*command, *chosen], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (row,) = pd.read_csv(tmp_path / "results/cw10/leaderboard.csv").itertuples()
    assert row.performance >= 0.7 and row.forgetting == 0
    assert f'"{mujoco.__version__}"' in (tmp_path / "results/cw10/run.json").read_text()


@pytest.mark.parametrize("name", ["cw10", "cw10-quality"])
def test_the_scenarios_can_run(name, tmp_path):
    command = [sys.executable, "-m", "corlbench", "run", name, "--dry-run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_goals_depend_on_the_seed_and_the_episode_alone():
    env = task("push")
    used = cb.Evaluator(env)
    evaluation_goals(env, (5, 6, 7), 2, used)
    together, alone = evaluation_goals(env, (0, 1), 3, used), evaluation_goals(env, (1,), 2)
    np.testing.assert_array_equal(together[1, :2], alone[0])
    assert len(np.unique(together.reshape(-1, 3), axis=0)) == 6


def test_evaluation_goals_are_not_in_the_data():
    env = task("push")
    logged = cb.data.GeneratedData(env, "expert", 40).episodes(lambda *_: None).observations[:, GOAL]
    scored = evaluation_goals(env, (0, 1), 5).reshape(-1, 1, 3)
    assert len(np.unique(logged, axis=0)) == 20 and np.abs(scored - logged).max(-1).min() > 1e-5


def test_a_misspelt_task_gets_a_suggestion():
    with pytest.raises(cb.InputError, match="hammer"):
        cb.make_env(task("hamer"))
