"""Suites, and the core suite's own data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corlbench as cb
from commands import command
from corlbench.plugin.registry import Registry
from corlbench.scenario.loading import load
from helpers import PENDULUM

PLUGIN = """
from pathlib import Path
import corlbench as cb

@cb.hookimpl
def corlbench_suites():
    return {"pair": cb.Suite("Two pendulums.", [Path(__file__).with_name(f"{name}.toml") for name in ("a", "b")])}
"""


@pytest.fixture
def plugin(tmp_path):
    for name, metric, low in (("a", "nlst", -2000), ("b", "nper", -3000)):
        text = PENDULUM.replace('"tiny"', f'"{name}"\nmetrics = ["{metric}"]')
        (tmp_path / f"{name}.toml").write_text(text.replace("[stream]", f"[stream]\nreference = [{low}, 0]"))
    (tmp_path / "pair.py").write_text(PLUGIN)
    return tmp_path / "pair.py"


def test_the_score_is_the_interquartile_mean_of_each_streams_own_metric(tmp_path, plugin):
    results = cb.run_suite("pair", tmp_path / "out", seeds=3, plugins=[plugin], workers=1, progress=False)
    a, b = (results.runs[name].scores.query("strategy == 'replay' and stage > 0") for name in "ab")
    scores = [100 + a.query("stage == 2")["return"] / 20, 100 + b.groupby("seed")["return"].mean() / 30]
    line = results.leaderboard.set_index("method").loc["iql + replay"]
    assert line["iqm"] == pytest.approx(stats.trim_mean(np.concatenate(scores), 0.25))
    assert line[["a", "b"]].tolist() == pytest.approx([own.mean() for own in scores])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/suite.csv"), results.leaderboard)


@pytest.mark.slow
def test_the_command_checks_every_stream_before_it_trains_any(tmp_path, plugin):
    arguments = ["suite", "pair", "--plugin", plugin, "--workers", 1, "-s", "naive", "--out", tmp_path / "out"]
    whole = (tmp_path / "b.toml").read_text()
    (tmp_path / "b.toml").write_text(whole.replace("Pendulum", "Pendulun"))
    refused = command(*arguments)
    assert refused.returncode == 2 and "b.toml" in refused.stderr and not (tmp_path / "out/a").exists()
    (tmp_path / "b.toml").write_text(whole)
    assert "Across 2 boards" in command(*arguments).stdout


def test_the_core_streams_share_their_training_and_rank_by_a_normalised_score():
    registry = Registry()
    scenarios = [load(name, registry) for name in registry.get("suite", "core").scenarios]
    assert len({repr(scenario.file.training) for scenario in scenarios}) == 1
    assert all(next(iter(scenario.metrics.values())).normalised for scenario in scenarios)


def test_a_users_file_in_a_later_streams_folder_stops_it_before_any_training(tmp_path, plugin):
    (tmp_path / "out/b").mkdir(parents=True)
    (tmp_path / "out/b/scores.csv").write_text("mine")
    with pytest.raises(cb.InputError, match=r"scores\.csv was not written by corlbench"):
        cb.run_suite("pair", tmp_path / "out", plugins=[plugin], workers=1, progress=False)
    assert not (tmp_path / "out/a/cells").exists()
