"""Whole runs through `corlbench.run`."""

import importlib.metadata
import json
import pickle
import shutil
import tomllib

import attrs
import numpy as np
import pandas as pd
import pytest

import corlbench as cb
from corlbench.runner import training
from helpers import ALGORITHMS, PENDULUM

SCENARIO = tomllib.loads(PENDULUM)
STRATEGY_FILE = """
import attrs
import corlbench as cb

@attrs.frozen
class Decay(cb.Strategy):
    def penalty(self, part, state):
        return 1.0 * part.weights.square().sum()

@cb.hookimpl
def corlbench_strategies():
    return {"decay": Decay}
"""


def run(out, scenario=SCENARIO, **options):
    return cb.run(scenario, out, **{"workers": 1, "progress": False} | options)


def plugin(hook, **offered):
    return type("Plugin", (), {hook: cb.hookimpl(lambda self: offered)})()


@pytest.fixture
def trained(monkeypatch):
    """The cells that have been trained since it was last cleared."""
    cells, original = [], training._Training.run

    def spy(self):
        cells.extend((self._job.label, seed) for seed in self._seeds)
        original(self)

    monkeypatch.setattr(training._Training, "run", spy)
    return cells


def test_the_files_of_a_run(tmp_path):
    results = run(tmp_path, set={"evaluation.episodes": 2})
    board, scores = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("leaderboard", "scores"))
    metrics = [f"{name}{end}" for name in ("lst", "per", "drop") for end in ("", "_low", "_high")]
    costs = ["wall_seconds", "peak_memory_mb", "memory_transitions"]
    assert list(board) == [
        "scenario",
        "algorithm",
        "strategy",
        "params",
        "seeds",
        "failed",
        *metrics,
        *costs,
        "scored_by",
        "weights",
        "stored_bytes",
    ]
    assert list(scores) == ["scenario", "algorithm", "strategy", "params", "seed", "stage", "return"]
    assert (len(scores), len(results.records), sorted(set(scores["stage"]))) == (12, 24, [0, 1, 2])
    assert board["lst"].is_monotonic_decreasing
    assert dict(zip(board["strategy"], board["memory_transitions"], strict=True)) == {"naive": 0, "replay": 300}
    for row in board.itertuples():  # the interval is over the two seeds, not the four episodes
        final = scores.query("stage == 2 and strategy == @row.strategy")["return"]
        assert (row.lst, row.lst_high) == pytest.approx((final.mean(), final.mean() + 12.7062 * final.sem()))
    by_strategy = scores.pivot(index=["stage", "seed"], columns="strategy", values="return")
    assert by_strategy.loc[:1, "naive"].equals(by_strategy.loc[:1, "replay"])  # the same start, data and evaluation
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")
    about = json.loads((tmp_path / "run.json").read_text())
    assert about["versions"]["torch"] == importlib.metadata.version("torch") and about["hardware"]["name"]
    assert about["rows"][0]["facts"]["identity"]["algorithm"]["settings"]["expectile"] == 0.7


def test_a_rerun_does_only_what_is_missing_or_changed(tmp_path, trained):
    def newly_trained(**options):
        trained.clear()
        run(tmp_path, **{"strategies": ["naive"]} | options)
        return trained.copy()

    both = [("iql + naive", 0), ("iql + naive", 1)]
    assert newly_trained() == both
    assert newly_trained(set={"metrics": ["drop"], "name": "renamed", "iql.expectile": 0.7}) == []
    assert newly_trained(seeds=3) == [("iql + naive", 2)]
    assert newly_trained(strategies=["naive", "l2"], seeds=1) == [("iql + l2", 0)]
    changes = {"scaling.reward_scale": 2, "stream.stages.1.seed": 1, "engine.precision": "bf16", "training.polyak": 1}
    for key, value in changes.items():
        assert newly_trained(set={key: value}) == both, key
    assert newly_trained() == []


def test_editing_a_plugin_reruns_only_its_cells_and_moving_things_reruns_none(tmp_path, trained):
    options = {"strategies": ["naive", "decay"], "seeds": 1}
    (tmp_path / "mine.py").write_text(STRATEGY_FILE)
    run(tmp_path / "out", plugins=[tmp_path / "mine.py"], **options)
    trained.clear()
    moved, out = (shutil.move(tmp_path / old, tmp_path / new) for old, new in [("mine.py", "b.py"), ("out", "c")])
    run(out, plugins=[moved], **options)
    assert trained == []
    moved.write_text(STRATEGY_FILE.replace("1.0", "2.0"))
    run(out, plugins=[moved], **options)
    assert trained == [("iql + decay", 0)]


def test_cells_that_raise_or_diverge_fail_alone(tmp_path, trained):
    @attrs.frozen
    class Raises(cb.Strategy):
        def priorities(self, pool):
            raise RuntimeError("a bug")

    @attrs.frozen
    class Poisons(cb.Strategy):
        def loss_weights(self, pool):
            return np.full(pool.lengths.sum(), np.nan if (pool.seed, pool.current_stage) == (1, 2) else 1)

    plugins = [plugin("corlbench_strategies", raises=Raises, poisons=Poisons)]
    results = run(tmp_path, strategies=["raises", "poisons", "naive"], plugins=plugins)
    assert results.leaderboard[["strategy", "failed"]].to_numpy().tolist() == [
        ["naive", 0],
        ["poisons", 1],
        ["raises", 2],
    ]
    failures = results.failures.set_index(["strategy", "seed"])["error"]
    assert "diverged in stage 2" in failures["poisons", 1] and "RuntimeError: a bug" in failures["raises", 0]
    final = results.scores.query("stage == 2").set_index(["strategy", "seed"])["return"]
    assert sorted(final.index) == [("naive", 0), ("naive", 1), ("poisons", 0)]
    assert results.leaderboard["lst"][1] == final["naive", 0]
    trained.clear()
    run(tmp_path, strategies=["raises", "poisons", "naive"], plugins=plugins)
    assert {label for label, _ in trained} == {"iql + raises"}


def test_an_algorithm_that_cannot_even_be_built_fails_alone(tmp_path):
    @attrs.frozen(kw_only=True)
    class Unbuildable(ALGORITHMS["bc"]):
        def parts(self, spec):
            raise RuntimeError("a bug")

    plugins = [plugin("corlbench_algorithms", unbuildable=Unbuildable)]
    results = run(tmp_path, algorithms=["unbuildable", "bc"], strategies=["naive"], plugins=plugins)
    assert results.leaderboard[["algorithm", "failed"]].to_numpy().tolist() == [["bc", 0], ["unbuildable", 2]]
    assert "RuntimeError: a bug" in results.failures["error"][0]


def test_a_run_in_which_everything_fails_still_writes_its_tables(tmp_path):
    @attrs.frozen(kw_only=True)
    class Broken(ALGORITHMS["bc"]):
        def act(self, nets, observation):
            raise KeyError("a bug")

    results = run(
        tmp_path, algorithms=["broken"], strategies=["naive"], plugins=[plugin("corlbench_algorithms", broken=Broken)]
    )
    assert (results.leaderboard["failed"].tolist(), len(results.scores)) == ([2], 0)


def test_interrupting_at_every_point_gives_the_records_of_an_unbroken_run(tmp_path, monkeypatch):
    settings = {"budget.updates_per_stage": 101, "evaluation.every": 50, "evaluation.probe_stage": 1}
    options = {"algorithms": ["td3bc"], "strategies": ["replay+si"], "seeds": 1, "set": settings}
    unbroken = run(tmp_path / "unbroken", **options).records
    assert unbroken["step"].tolist() == [0, 50, 100, 101, 50, 100, 101]
    save, attempts = training._Training._save, 0

    def save_and_stop(self):
        save(self)
        if self._state.next_stage <= 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training._Training, "_save", save_and_stop)
    while (attempts := attempts + 1) < 20:
        try:
            resumed = run(tmp_path / "resumed", **options).records
            break
        except KeyboardInterrupt:
            pass
    assert attempts == 9
    pd.testing.assert_frame_equal(resumed, unbroken, check_exact=True)


def test_damaged_files_are_redone_and_never_run_code(tmp_path, caplog):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    first = run(tmp_path, strategies=["naive"])
    (result,), (checkpoint,) = tmp_path.glob("cells/*/*.json"), tmp_path.glob("cells/*/*.pt")
    result.write_text(result.read_text()[:100])
    checkpoint.write_bytes(pickle.dumps(Trap(), 2))
    pd.testing.assert_frame_equal(run(tmp_path, strategies=["naive"]).scores, first.scores)
    assert "is damaged" in caplog.text and not (tmp_path / "ran").exists()
    result.write_text(json.dumps({"format": 99}))
    with pytest.raises(cb.InputError, match="newer corlbench"):
        run(tmp_path, strategies=["naive"])


def test_forgetting_never_ranks_and_budgets_are_ranked_apart(tmp_path):
    strategies = ["naive", {"name": "l2", "strength": 1e9}]
    settings = {
        "metrics": ["drop"],
        "budget": {"sweep": {"updates_per_stage": [20, 3]}},
        "training.learning_rate": 0.05,
    }
    results = run(tmp_path, strategies=strategies, seeds=1, set=settings)
    final = results.leaderboard.merge(results.scores.query("stage == 2"))
    assert final["params"].str[-2:].tolist() == ["20", "20", "=3", "=3"]
    assert final["return"][0] > final["return"][1] and final["return"][2] > final["return"][3]


def test_plugin_metrics_normalised_scores_and_references(tmp_path, caplog):
    extra = {
        "episodes": cb.Metric(len, higher_is_better=True),
        "broken": cb.Metric(lambda rows: rows["nothing"], higher_is_better=True),
    }
    settings = {"metrics": ["nlst", "lst", "fwt", *extra], "stream.reference": [-2000, 0]}
    results = run(
        tmp_path, strategies=["naive", "scratch"], set=settings, plugins=[plugin("corlbench_metrics", **extra)]
    )
    board = results.leaderboard.set_index("strategy")
    np.testing.assert_allclose(board["nlst"], 100 + board["lst"] / 20)
    assert board["fwt"]["scratch"] == 0 != board["fwt"]["naive"]
    assert board["episodes"].tolist() == [3, 3] and board["broken"].isna().all()
    assert caplog.text.count("The metric broken is left empty") == 1


@pytest.mark.slow
def test_iql_learns_pendulum_from_random_data(tmp_path):
    settings = {
        "stream.stages": [{"generate": "random", "transitions": 20_000}],
        "training": {"hidden": [64, 64], "learning_rate": 1e-3, "polyak": 0.01},
        "budget.updates_per_stage": 8000,
        "evaluation.episodes": 10,
        "engine.mode": "compiled",
    }
    returns = run(tmp_path, strategies=["naive"], seeds=1, set=settings).scores["return"]
    assert returns[0] < -1000 and returns[1] > -600
