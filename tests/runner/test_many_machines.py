import os
import subprocess
import time

import pandas as pd
import pytest
import torch

import corlbench as cb
from commands import COMMAND, cold_command, command
from corlbench import api
from corlbench.engine.backend import hardware
from corlbench.runner.plan import sizing, staffing
from helpers import PENDULUM

SWEEP = PENDULUM.replace('["iql"]', '[{ name = "iql", sweep = { expectile = [0.7, 0.9] } }]') + "stack_width = 1\n"


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    return tmp_path / "sweep.toml"


def same_results(first, second):
    boards = [
        pd.read_csv(f / "leaderboard.csv").drop(columns=["wall_seconds", "peak_memory_mb"]) for f in (first, second)
    ]
    files = [(first / name).read_bytes() == (second / name).read_bytes() for name in ("scores.csv", "records.csv")]
    return all(files) and boards[0].equals(boards[1])


@pytest.mark.slow
def test_shards_merged_equal_one_run(tmp_path, scenario, monkeypatch):
    cb.run(scenario, tmp_path / "whole", workers=1)
    shards = [cb.run(scenario, tmp_path / f"shard{i}", workers=1, shard=f"{i}/3") for i in (1, 2, 3)]
    assert [shard.leaderboard["seeds"].sum() for shard in shards] == [3, 3, 2]
    assert len(cb.merge([tmp_path / "shard1"], tmp_path / "merged").standings.run.missing()) == 5
    assert command("merge", tmp_path / "shard3", tmp_path / "shard2", "--out", tmp_path / "merged").returncode == 0
    assert same_results(tmp_path / "merged", tmp_path / "whole")
    monkeypatch.setattr("corlbench.runner.workers.run_job", None)  # the merged store lacks nothing
    cb.run(scenario, tmp_path / "merged", workers=1)
    assert cb.load_policy(tmp_path / "merged", seed=1).seed == 1


def test_a_merge_replaces_a_checkpoint_from_the_middle_of_training(tmp_path, scenario):
    options = {"workers": 1, "seeds": 1, "algorithms": ["bc"], "strategies": ["naive"]}
    for name in ("done", "stopped"):
        cb.run(scenario, tmp_path / name, **options)
    (result,) = tmp_path.glob("stopped/cells/*/*.json")
    saved = torch.load(result.with_suffix(".pt"))
    torch.save(saved | {"progress": saved["progress"] | {"next_stage": 1}}, result.with_suffix(".pt"))
    result.unlink()
    with pytest.raises(cb.InputError, match="its final checkpoint is not in"):
        cb.load_policy(tmp_path / "stopped")
    cb.merge([tmp_path / "done"], tmp_path / "stopped")
    assert cb.load_policy(tmp_path / "stopped")([1, 0, 0]) == cb.load_policy(tmp_path / "done")([1, 0, 0])


def test_shards_may_share_a_folder_and_outnumber_the_work(tmp_path, scenario):
    options = {"workers": 1, "seeds": 1, "strategies": ["naive"]}
    for shard in ("3/3", "1/3", "2/3"):
        cb.run(scenario, tmp_path / "shared", shard=shard, **options)
    cb.run(scenario, tmp_path / "whole", **options)
    assert same_results(tmp_path / "shared", tmp_path / "whole")
    with pytest.raises(cb.InputError, match="i from 1 to n"):
        cb.run(scenario, tmp_path, shard="0/3")


def test_runs_that_differ_are_not_merged(tmp_path, scenario):
    changes = {"a": {}, "b": {"budget.updates_per_stage": 5}, "c": {"engine.mode": "stacked"}}
    for name, settings in changes.items():
        cb.run(scenario, tmp_path / name, workers=1, seeds=1, algorithms=["bc"], strategies=["naive"], set=settings)
    with pytest.raises(cb.InputError, match="differ in scenario, stream or budget"):
        cb.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    with pytest.raises(cb.InputError, match=r"both have bc \+ naive, but differ in the code or settings of its engine"):
        cb.merge([tmp_path / "a", tmp_path / "c"], tmp_path / "out")


@pytest.mark.parametrize(
    ("device", "cores", "jobs", "requested", "workers", "scorers"),
    [
        ("cuda", 6, 8, None, 3, 1),
        ("cuda", 24, 8, None, 6, 3),
        ("cuda", 24, 8, 1, 1, 8),
        ("cpu", 8, 20, None, 8, 0),
        ("cpu", 8, 2, None, 2, 3),
        ("cpu", 8, 2, 1, 1, 0),
    ],
)
def test_cores_go_to_workers_and_then_to_scorers(monkeypatch, device, cores, jobs, requested, workers, scorers):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    monkeypatch.setattr("loky.cpu_count", lambda: cores)
    monkeypatch.setattr(hardware, "memory_bytes", lambda device: 2**40)
    sizings = [sizing.Sizing(cb.Setup(spec=None, seeds=(0,), device=device), 1, 10**9, cb.Cost(), 1, 1)] * jobs
    assert hardware.gpu_ids() == ["4", "5", "7"]
    assert (staffing.worker_count(sizings, requested), staffing.scorer_count(sizings, workers, requested)) == (
        workers,
        scorers,
    )


def test_methods_that_use_no_gpu_are_planned_for_the_cpu():
    plan = api.make_plan("recommender", (), (), 2, None, "cuda", (), remote=True)
    assert {plan.device, *(own.setup.device for own in plan.sizings.values())} == {"cpu"}


def test_a_login_node_plans_for_the_stated_gpu(scenario, monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda device: 2**40 if device == "cpu" else 2**29)
    with pytest.raises(cb.InputError, match=r"set engine\.gpu_memory_gb"):
        api.make_plan(scenario, (), (), 2, None, "cuda", (), remote=True)
    plan = api.make_plan(scenario, (), (), 2, {"engine.gpu_memory_gb": 80}, "cuda", (), remote=True)
    assert {own.setup.device for own in plan.sizings.values()} == {"cuda"}


def test_slurm_is_refused_where_there_is_none(tmp_path, scenario):
    done = cold_command("run", scenario, "--slurm", "--out", tmp_path / "out", env=os.environ | {"PATH": str(tmp_path)})
    assert (done.returncode, "this machine has no Slurm" in done.stderr) == (2, True)


@pytest.mark.skipif("CORLBENCH_TEST_SLURM" not in os.environ, reason="needs the cluster that .ci/slurm starts")
def test_a_sweep_on_slurm_survives_a_requeue(tmp_path, scenario):
    options = [scenario, "-s", "replay", "--seeds", "1", "--set", "budget.updates_per_stage=1500"]
    run = subprocess.Popen(
        [*COMMAND, "run", *options, "--slurm", "--out", tmp_path / "cluster"], stderr=subprocess.PIPE, text=True
    )

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert run.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        return found

    def queued(state):
        return subprocess.check_output(["squeue", "-h", "-r", "-t", state, "-o", "%i"], text=True).split()

    wait_for(lambda: len(list(tmp_path.glob("cluster/cells/*/.seeds-*.lock"))) == 2)
    task = queued("RUNNING")[0]
    subprocess.run(["scancel", "--signal", "USR2", task], check=True)  # what Slurm sends before it pre-empts
    wait_for(lambda: task in queued("PENDING"))
    assert "at a checkpoint" in next(tmp_path.glob(f"cluster/slurm/{task}_*.out")).read_text()
    subprocess.run(["scontrol", "update", f"JobId={task}", "StartTime=now+3"], check=True)  # skip the two-minute wait
    assert run.wait(120) == 0, run.stderr.read()
    assert command("run", *options, "--out", tmp_path / "local").returncode == 0
    assert same_results(tmp_path / "cluster", tmp_path / "local")


def test_shards_planned_on_different_machines_cover_each_cell_once(tmp_path):
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    cells = []
    for share, device in enumerate(["cpu", "cuda", "cpu"], 1):
        plan = api.make_plan(tmp_path / "tiny.toml", (), (), 10, None, device, (), remote=True)
        plan.prepare(lambda *_: None)
        cells += [(own.row.strategy, seed) for own, stack in plan.stacks((share, 3)) for seed in stack]
    assert sorted(cells) == [(strategy, seed) for strategy in ("naive", "replay") for seed in range(10)]
