"""Streams of tasks, from a scenario to the matrix, the metrics and a policy."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import corlbench as cb
from corlbench import api
from corlbench.leaderboards.rerun import _code_names, _imports
from corlbench_builtin.metrics import tasks as metrics

HEAVY = {"id": "Pendulum-v1", "kwargs": {"g": 15}, "max_episode_steps": 20}
LIGHT = HEAVY | {"kwargs": {"g": 2}}
DATA = {"generate": "random", "transitions": 60}
STAGES = [{"task": "heavy", "env": HEAVY, **DATA}, {"task": "light", "env": LIGHT, **DATA}, {"task": "heavy", **DATA}]


def scenario(strategies=("naive",), stages=STAGES, **stream):
    return {
        "seeds": 2,
        "algorithms": [{"name": "bc", "hidden": [8], "batch_size": 8}],
        "strategies": list(strategies),
        "stream": {"stages": stages, **stream},
        "budget": {"updates_per_stage": 60, "memory_transitions": 30},
        "evaluation": {"episodes": 2},
    }


def run(table, folder):
    results = cb.run(table, folder, workers=1, progress=False)
    assert results.failures.empty, results.failures["error"][0]
    return results


@pytest.mark.parametrize(
    ("matrix", "scored"),
    [("full", ["hl", "hl", "hl", "hl"]), ("seen", ["h", "h", "hl", "hl"]), ("ends", ["h", "h", "l", "hl"])],
)
def test_the_matrix_holds_what_was_asked_for(tmp_path, matrix, scored):
    results = run(scenario(matrix=matrix) | {"evaluation": {"episodes": 2, "every": 50}}, tmp_path)
    table = pd.read_csv(tmp_path / "matrix.csv")
    assert " ".join(table) == "scenario algorithm strategy params seed stage task return success"
    assert table.query("seed == 0").groupby("stage")["task"].agg(lambda own: own.str[0].sum()).tolist() == scored
    within = results.records.query("not stage_end")
    assert len(within) == 12 and within["task"].equals(within["stage_task"])
    assert results.leaderboard["performance"][0] == pytest.approx(table.query("stage == 3")["return"].mean())
    assert cb.make_report(tmp_path)["forgetting"][0] == pytest.approx(results.leaderboard["forgetting"][0])


@pytest.mark.parametrize("strategy", ["packnet", "multi-head+replay", "separate"])
def test_a_loaded_and_an_exported_policy_earn_what_was_recorded(tmp_path, strategy):
    recorded = run(scenario([strategy]), tmp_path).matrix.query("seed == 1 and stage == 3").set_index("task")["return"]
    for task, env in {"heavy": HEAVY, "light": LIGHT}.items():
        policy = cb.load_policy(tmp_path, seed=1, task=task)
        playing = cb.Policy((1,), lambda seen, policy=policy: policy(seen[0])[None])
        assert cb.Evaluator(cb.EnvSettings(**env).register()).returns(playing, 2).mean() == pytest.approx(
            recorded[task]
        )
    rows = np.float32([[1, 0, 0.5], [0, 1, -2]])
    (exported,) = onnxruntime.InferenceSession(policy.serialised(".onnx")).run(None, {"observation": rows})
    np.testing.assert_allclose(exported, policy(rows), atol=1e-5)
    with pytest.raises(cb.InputError, match=r"must be told its task \(--task\): heavy, light"):
        cb.load_policy(tmp_path)


def test_hidden_ids_reach_neither_the_observations_nor_the_pool():
    (stream,) = api.make_plan(scenario(task_ids=False), (), (), None, None, "cpu", ()).scenario.streams
    stages = [stream.stage(index, None) for index in (1, 2, 3)]
    assert stream.spec.tasks == () and [stage.task for stage in stages] == [0, 1, 2]
    assert stages[0].episodes.observations.shape[1] == 3


def test_each_task_has_its_own_reference(tmp_path):
    stages = [STAGES[0] | {"reference": [-200, 0]}, STAGES[1] | {"reference": [-1000, 1000]}]
    results = run(scenario(["naive", "scratch"], stages) | {"metrics": ["performance", "nlst", "transfer"]}, tmp_path)
    last = results.matrix.query("strategy == 'naive' and stage == 2").groupby("task")["return"].mean()
    board = results.leaderboard.set_index("strategy")
    expected = ((last["heavy"] + 200) / 200 + (last["light"] + 1000) / 2000) / 2
    assert board.loc["naive", ["performance", "nlst"]].tolist() == pytest.approx([expected, 100 * expected])
    assert board["transfer"]["scratch"] == 0 != board["transfer"]["naive"]


def test_the_metrics_on_a_worked_matrix():
    success = {1: {"a": 0.8}, 2: {"a": 0.5, "b": 1.0}, 3: {"a": 0.6, "b": 0.4}}
    lines = [(stage, task, "aba"[stage - 1], p) for stage, own in success.items() for task, p in own.items()]
    records = pd.DataFrame(lines, columns=["stage", "task", "stage_task", "success"])
    records = records.assign(step=10, stage_end=True, reference_success=[0.6, 0, 1, 0.8, 0], **{"return": 7})
    assert metrics.performance(records) == pytest.approx(0.5)
    assert metrics.forgetting(records) == pytest.approx((0.2 + 0.6 + 0) / 3)
    assert metrics.transfer(records) == pytest.approx((0.2 / 0.4 - 0.2 / 0.2) / 2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            scenario(stages=[STAGES[0], {"task": "car", "env": "MountainCarContinuous-v0", **DATA}]),
            "same actions.* car has",
        ),
        (scenario(stages=[{"env": env, **DATA} for env in ("MountainCar-v0", "Acrobot-v1")]), "same observations"),
        (scenario(stages=[STAGES[0], {"env": LIGHT, **DATA}]), "item 2: the key 'task' is missing"),
        (scenario(stages=[STAGES[0], STAGES[1] | {"task": "heavy"}]), "item 2: env: an earlier stage gives"),
        (scenario(stages=[STAGES[0], STAGES[1] | {"task": "Heavy"}]), "differ only in letter case"),
        (scenario(stages=[STAGES[0] | {"task": "=1+1"}]), "must hold only letters"),
        (scenario(stages=[STAGES[0], STAGES[2] | {"task": "other"}]), "item 2: it needs an `env`"),
        (scenario(stages=[STAGES[0], STAGES[1] | {"generate": "expert"}]), "item 2: unknown behaviour"),
        (scenario(stages=[DATA], env="Pendulum-v1", matrix="ends"), "need stages with a `task`"),
        (scenario(["packnet"], task_ids=False), "must be told the task"),
    ],
)
def test_refusals_come_before_any_data_is_made(tmp_path, table, message, monkeypatch):
    monkeypatch.setattr(cb.data.GeneratedData, "episodes", None)
    with pytest.raises(cb.InputError, match=message):
        cb.run(table, tmp_path)


def test_a_behaviour_can_be_a_function():
    def damp(observation, env, random):
        return -observation[2] * env.g

    data = cb.data.GeneratedData("Pendulum-v1", damp, 200).episodes(lambda *_: None)
    np.testing.assert_allclose(data.actions[:, 0], (-10 * data.observations[:-1, 2]).clip(-2, 2), rtol=1e-6)
    with pytest.raises(cb.InputError, match=r"<lambda>\(observation, env, random\) raised TypeError"):
        cb.data.GeneratedData("Pendulum-v1", lambda observation: 0, 200).episodes(lambda *_: None)


@pytest.mark.parametrize("stage", [{"generate": "os:abort"}, {"env": {"id": "Pendulum-v1", "wrappers": ["os:abort"]}}])
def test_a_submission_cannot_name_code_in_a_stage(stage):
    assert any(map(_imports, _code_names({"stages": [STAGES[0], stage]})))
    assert any(map(_imports, _code_names({"sweep": {"stages": [[stage]]}})))
    assert not any(map(_imports, _code_names({"stages": STAGES})))
