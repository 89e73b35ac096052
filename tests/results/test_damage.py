"""Damage is noticed. What can be made again is, and the rest names the right file."""

import gzip
import os
import resource
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
import torch

import corlbench as cb
from commands import cold_command, command
from corlbench.data.behaviour import SHIPPED, BehaviourPolicy
from corlbench.runner import training
from helpers import PENDULUM
from log_helpers import pendulum, read, table

SCENARIO = tomllib.loads(PENDULUM) | {"strategies": ["naive"], "training": {"hidden": [32, 32]}}
OBSERVATION = [1.0, 0.0, 0.5]


def run(out, **options):
    return cb.run(SCENARIO, out, workers=1, progress=False, **options)


def zeroed(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 1024] = bytes(1024)
    path.write_bytes(content)


def cut_off(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def last_line_lost(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("finished"))


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "out")


@pytest.mark.parametrize("name", ["records.csv", "cells.csv"])
@pytest.mark.parametrize("damage", [last_line_lost, cut_off])
def test_a_damaged_table_is_named_and_comes_back_from_the_store(out, finished, name, damage):
    damage(out / name)
    for action in (lambda: cb.make_report(out), lambda: cb.merge([out], out / "merged")):
        with pytest.raises(cb.InputError, match=f"{name} is damaged"):
            action()
    (out / name).unlink()
    run(out)
    assert (out / name).read_bytes() == (finished.folder / name).read_bytes()


def test_stale_packed_records_do_not_win(out, finished):
    (out / "records.csv.gz").write_bytes(gzip.compress((out / "records.csv").read_bytes()))
    newer = run(out, set={"budget.updates_per_stage": 30}).leaderboard["lst"]
    assert cb.make_report(out)["lst"].equals(newer) and not newer.equals(finished.leaderboard["lst"])


@pytest.mark.parametrize("damage", [zeroed, cut_off, os.unlink])
def test_a_bad_final_checkpoint_is_named_and_trained_again(out, finished, damage):
    (checkpoint,) = out.glob("cells/*/*.pt")
    damage(checkpoint)
    with pytest.raises(cb.InputError, match=rf"{checkpoint.name} is (damaged|missing)"):
        cb.load_policy(out)
    assert run(out).scores.equals(finished.scores)
    assert cb.load_policy(out)(OBSERVATION) == cb.load_policy(finished.folder)(OBSERVATION)


@pytest.mark.parametrize("damage", [zeroed, lambda path: torch.save({"format": 2, "learner": {}}, path)])
def test_a_bad_checkpoint_of_an_unfinished_run_is_passed_over(out, finished, damage, caplog):
    next(out.glob("cells/*/*.json")).unlink()
    damage(next(out.glob("cells/*/*.pt")))
    assert run(out).scores.equals(finished.scores) and "trained again" in caplog.text


def test_a_result_with_one_wrong_digit_is_made_again(out, finished):
    (result,) = out.glob("cells/*/*.json")
    result.write_text(result.read_text().replace('"return": [-', '"return": [-1', 1))
    assert run(out).scores.equals(finished.scores)


@pytest.mark.parametrize("damage", [zeroed, cut_off])
def test_a_damaged_cache_or_generated_dataset_is_made_again(tmp_path, monkeypatch, damage):
    for variable in ("CORLBENCH_CACHE", "MINARI_DATASETS_PATH"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    np.savez(tmp_path / "log.npz", **pendulum(2))
    generated = cb.data.GeneratedData("Pendulum-v1", "random", 1000)
    generated.prepare(lambda *_: None)

    def hashes():
        return read(tmp_path / "log.npz").episodes.content_hash(), generated.load().content_hash()

    before = hashes()
    for pattern in ("CORLBENCH_CACHE/datasets/*/*.npz", "MINARI_DATASETS_PATH/**/*.hdf5"):
        for path in (damaged := list(tmp_path.glob(pattern))):
            damage(path)
        assert damaged and hashes() == before


def test_what_cannot_be_made_again_is_named_and_left(tmp_path):
    dataset, env = cb.data.MinariData("mine/imported-v0"), cb.make_env("Pendulum-v1")
    dataset.write(read(pendulum(2)).episodes, cb.Spec(env.observation_space, env.action_space), {})
    zeroed(dataset.folder / "data/main_data.hdf5")
    with pytest.raises(cb.InputError, match=r"main_data\.hdf5 is damaged"):
        dataset.load()
    assert dataset.at_hand
    zeroed(policy := shutil.copyfile(SHIPPED / "Hopper-v5-medium.safetensors", tmp_path / "policy.safetensors"))
    with pytest.raises(cb.InputError, match=r"policy\.safetensors is damaged"):
        BehaviourPolicy.load(policy)


def with_little_room(limit, *arguments, **options):
    return cold_command(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)), **options
    )


@pytest.mark.parametrize(
    ("limit", "arguments"),
    [
        (4000, "run tiny.toml --out new --workers 2"),
        (30_000, "run tiny.toml --out out --workers 1 -s naive --seeds 3"),
        (4000, "merge out --out merged"),
        (1000, "leaderboard add out --name second"),
        (30_000, "leaderboard build"),
        (30_000, "data import log.csv mine/full-v0"),
    ],
)
@pytest.mark.slow
def test_a_full_disk_gives_one_message_and_the_same_command_then_works(tmp_path, limit, arguments):
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    table([3] * 40, [True] * 40).to_csv(tmp_path / "log.csv")
    before = cb.run(tmp_path / "tiny.toml", tmp_path / "out", workers=1, progress=False).leaderboard
    if arguments.startswith("leaderboard"):
        assert command("leaderboard", "add", "out", cwd=tmp_path).returncode == 0
    refused = with_little_room(limit, *arguments.split(), cwd=tmp_path)
    errors = [line for line in refused.stderr.splitlines() if not line.startswith("Ended")]
    assert refused.returncode == 2 and len(errors) == 1, refused.stderr
    assert errors[0].startswith("Error: cannot write ") and "File too large" in errors[0]
    assert pd.read_csv(tmp_path / "out/leaderboard.csv", float_precision="round_trip")["lst"].equals(before["lst"])
    assert not list(tmp_path.rglob(".draft-*"))
    assert command(*arguments.split(), cwd=tmp_path).returncode == 0


def test_a_column_that_comes_and_goes_is_empty_where_it_was_not_measured(tmp_path, monkeypatch):
    def measurements(self, probe):
        return {"late": np.array([7, 7])} if self._stage == 1 else {}

    monkeypatch.setattr("corlbench.engine.learner.EngineLearner.measurements", measurements)
    np.testing.assert_array_equal(run(tmp_path).records["late"], [np.nan, 7, np.nan] * 2)


def test_a_run_whose_cells_all_failed_is_refused_plainly_and_ties_with_nothing(tmp_path, monkeypatch):
    original = training._Training.run
    monkeypatch.setattr(training._Training, "run", lambda self: 1 / 0 if "l2" in self._job.label else original(self))
    run(tmp_path / "none", strategies=["l2"])
    for action in ("add", "verify"):
        refused = command("leaderboard", action, "none", cwd=tmp_path)
        assert refused.returncode and "it has no results" in refused.stderr and "Traceback" not in refused.stderr
    cb.make_report(run(tmp_path / "some", strategies=["l2", "naive"]).folder)
    lines = (tmp_path / "some/report/tables.md").read_text().splitlines()
    assert "2 of 2 failed" in lines[-1] and "ties" not in lines[-4]
