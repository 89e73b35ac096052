import numpy as np
import pytest

import corlbench as cb
from corlbench.engine.learner import EngineLearner
from log_helpers import pendulum

BASE = {
    "seeds": 2,
    "algorithms": ["iql"],
    "strategies": ["replay+si"],
    "budget": {"updates_per_stage": 10, "memory_transitions": 30},
    "training": {"hidden": [8], "batch_size": 16},
    "evaluation": {"episodes": 1},
}


@pytest.fixture
def learned(monkeypatch):
    stages, learn = [], EngineLearner.learn
    monkeypatch.setattr(EngineLearner, "learn", lambda self, stage: stages.append(stage.index) or learn(self, stage))
    return stages


@pytest.mark.parametrize("env", [{"env": "Pendulum-v1"}, {}])
@pytest.mark.slow
def test_an_appended_stage_alone_is_trained_and_scores_as_in_one_run(tmp_path, learned, env):
    def run(weeks, out):
        stages = [{"data": pendulum(5, seed=week, steps=40)} for week in weeks]
        return cb.run(BASE | {"stream": {"stages": stages, **env}}, tmp_path / out, workers=1).scores

    run([0, 1], "weekly")
    learned.clear()
    continued = run([0, 1, 2], "weekly")
    assert learned == [3]
    assert continued.equals(run([0, 1, 2], "at-once"))
    learned.clear()
    run([0, 3, 2, 4], "weekly")
    assert learned == [1, 2, 3, 4]


def test_a_growing_log_trains_from_the_stage_that_grew(tmp_path, learned):
    whole = pendulum(10, steps=20)
    stream = {"env": "Pendulum-v1", "stages": [{"file": tmp_path / "log.npz", "split": {"episodes": 3}}]}
    for episodes, expected in [(7, [1, 2, 3]), (10, [3, 4])]:
        np.savez(tmp_path / "log.npz", **{name: values[: 20 * episodes] for name, values in whole.items()})
        learned.clear()
        grown = cb.run(BASE | {"stream": stream}, tmp_path / "out", workers=1)
        assert learned == expected
    assert grown.scores.equals(cb.run(BASE | {"stream": stream}, tmp_path / "at-once", workers=1).scores)


def test_a_reader_plugin_in_a_file_serves_worker_processes(tmp_path):
    (tmp_path / "lines.py").write_text(
        "import pandas as pd\nimport corlbench as cb\n\n@cb.hookimpl\ndef corlbench_readers():\n"
        "    read = lambda path: pd.read_json(path, lines=True)\n"
        "    return {'jsonl': cb.Reader(read, lambda path: path.suffix == '.jsonl')}\n"
    )
    rows = [f'{{"obs": [{n}, 1], "action": {n % 2}, "reward": 1, "terminated": {int(n % 3 == 2)}}}' for n in range(30)]
    (tmp_path / "log.jsonl").write_text("\n".join(rows))
    scenario = BASE | {"strategies": ["naive", "replay"], "stream": {"stages": [{"file": tmp_path / "log.jsonl"}]}}
    results = cb.run(scenario, tmp_path / "out", workers=2, plugins=[tmp_path / "lines.py"])
    assert results.failures.empty and results.records["data_return"].max() == 3


def test_a_stage_of_wider_readings_rewards_and_actions_is_also_trained_alone(tmp_path, learned):
    weeks = [pendulum(5, seed=week, steps=40) for week in range(2)]
    weeks[1] |= {name: 5 * weeks[1][name] for name in ("observations", "next_observations", "actions", "rewards")}

    def run(count, out):
        stages = [{"data": week} for week in weeks[:count]]
        return cb.run(BASE | {"stream": {"stages": stages}}, tmp_path / out, workers=1).scores

    run(1, "weekly")
    learned.clear()
    continued = run(2, "weekly")
    assert learned == [2] and continued.equals(run(2, "at-once"))
