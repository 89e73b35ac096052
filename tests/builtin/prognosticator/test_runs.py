import gc
import itertools
import math
import weakref

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import corlbench as cb
from corlbench.report.figures.sweeps import plot_weights
from corlbench.runner import training
from corlbench_builtin.metrics import drift
from corlbench_builtin.prognosticator import corlbench_algorithms
from corlbench_builtin.prognosticator import methods as prognosticator

METHODS = corlbench_algorithms()
CARTPOLE = {"kind": "drift", "env": "CartPole-v1", "drift": [{"parameter": "length", "to": 2, "period": 50}]}


def run(out, scenario="recommender", **options):
    return cb.run(scenario, out, workers=1, progress=False, **options)


def test_an_updates_arrays_do_not_wait_for_pythons_collector(tmp_path, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    class Counted(prognosticator.Likelihood):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.cycle = self
            alive.add(self)
            counts.append(len(alive))

    monkeypatch.setattr(prognosticator, "Likelihood", Counted)
    monkeypatch.setattr(training, "REPORT_SECONDS", 0)
    gc.disable()
    try:
        run(tmp_path, algorithms=["onpg"], seeds=1, set={"stream.episodes": 50})
    finally:
        gc.enable()
    assert counts == [1] * 10


@pytest.mark.slow
def test_prognosticator_beats_both_baselines_and_lands_near_the_published_regret(tmp_path):
    results = run(tmp_path, seeds=8)
    regret = results.leaderboard.set_index("algorithm")["regret"].to_dict()
    assert regret == pytest.approx({"pro-ols": 0.039, "pro-wls": 0.049, "onpg": 0.110, "ftrl-pg": 0.204}, abs=0.025)
    assert max(regret["pro-ols"], regret["pro-wls"]) < min(regret["onpg"], regret["ftrl-pg"])
    assert {path.name for path in tmp_path.glob("*.png")} == {"returns.png", "weights.png"}


@pytest.mark.parametrize(
    ("sweep", "panels"),
    [
        ({"speed": [1, 2], "episodes": [10]}, {"": 10}),
        ({"episodes": [5, 10]}, {"stream.episodes=5": 5, "stream.episodes=10": 10}),
    ],
)
def test_each_point_of_a_sweep_shows_its_own_weights_if_they_differ(tmp_path, sweep, panels):
    scenario = {"algorithms": ["ftrl-pg"], "stream": {"kind": "drift", "env": "recommender", "sweep": sweep}}
    figure = plot_weights(run(tmp_path, scenario, seeds=1).standings)
    drawn = {axes.get_title(): axes.lines[0].get_ydata() for axes in figure.axes}
    assert {title: own.tolist() for title, own in drawn.items()} == {
        title: pytest.approx([1 / episodes] * episodes) for title, episodes in panels.items()
    }


def test_the_weights_caption_says_when_points_are_left_out(tmp_path):
    stream = {"kind": "drift", "env": "recommender", "sweep": {"episodes": list(range(3, 10))}}
    figure = plot_weights(run(tmp_path, {"algorithms": ["ftrl-pg"], "stream": stream}, seeds=1).standings)
    assert len(figure.axes) == 6
    assert figure.get_label().endswith("The first 6 of the sweep's 7 points.")


def test_a_swept_stream_ranks_each_speed_apart_and_reuses_cells(tmp_path):
    options = {"algorithms": ["onpg", "ftrl-pg"], "seeds": 2}
    single = run(tmp_path, set={"stream.episodes": 20}, **options).leaderboard
    swept = run(tmp_path, "recommender-speeds", set={"stream.episodes": 20}, **options).leaderboard
    assert [params[-1] for params in swept["params"]] == list("0011223344")
    assert swept["regret"][4:6].tolist() == single["regret"].tolist()
    assert len(list(tmp_path.glob("cells/*"))) == 10 and (tmp_path / "sweep.png").exists()


@pytest.mark.parametrize("env", ["reacher", "diabetes"])
def test_an_interrupted_run_repeats_an_unbroken_one_and_seeds_are_independent(tmp_path, monkeypatch, env):
    monkeypatch.setattr("corlbench_builtin.worlds.world.World.has_oracle", False)
    methods = [{"name": name, "steps": 2, "width": 4 * (env == "reacher")} for name in ("pro-wls", "spin")]
    scenario = {"algorithms": methods, "stream": {"kind": "drift", "env": env, "episodes": 30}}
    unbroken = run(tmp_path / "unbroken", scenario, seeds=[0, 1]).records
    alone = run(tmp_path / "alone", scenario, seeds=[1]).records
    assert alone["return"].tolist() == pytest.approx(unbroken.query("seed == 1")["return"].tolist(), rel=1e-3)
    saves, save = itertools.count(1), training._Training._save

    def save_and_stop(self):
        save(self)
        if next(saves) % 23 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "CHECKPOINT_SPACING", 0)
    monkeypatch.setattr(training._Training, "_save", save_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "broken", scenario, seeds=[0, 1])
    pd.testing.assert_frame_equal(run(tmp_path / "broken", scenario, seeds=[0, 1]).records, unbroken)


@pytest.mark.slow
def test_a_policy_gradient_learns_any_gymnasium_environment_under_drift(tmp_path):
    method = {"name": "onpg", "learning_rate": 0.03, "steps": 1, "entropy": 0}
    scenario = {"algorithms": [method], "stream": CARTPOLE | {"episodes": 150}, "evaluation": {"episodes": 1}}
    returns = run(tmp_path, scenario, seeds=3).scores.groupby("stage")["return"].mean()
    assert returns[-20:].mean() > 1.5 * returns[:20].mean()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("log_behaviour", [0.0, -50.0])
def test_ratios_that_vanish_or_explode_over_a_long_horizon_give_no_nan(name, log_behaviour):
    spec, shape = cb.Spec(gym.spaces.Discrete(1), gym.spaces.Discrete(4), True, 2000), (2, 1, 2000)
    learner, random = METHODS[name](steps=2).learner(cb.Setup(spec=spec, seeds=(0, 1))), np.random.default_rng(0)
    start = learner.state["weights"].clone()
    for index in range(1, 26):
        columns = (random.integers(4, size=shape), random.random(shape), np.full(shape, log_behaviour))
        learner.learn(cb.Stage(index, cb.Rollouts(np.zeros(shape, int), *columns, np.ones(shape, bool))))
    assert not learner.diverged() and not torch.equal(learner.state["weights"], start)


def test_a_seed_with_nan_rewards_leaves_the_others_alone():
    def weights(poison):
        spec, shape = cb.Spec(gym.spaces.Discrete(1), gym.spaces.Discrete(2), True, 1), (2, 10, 1)
        learner, random = METHODS["pro-wls"]().learner(cb.Setup(spec=spec, seeds=(0, 1))), np.random.default_rng(0)
        columns = (random.integers(2, size=shape), random.random(shape) * [[[poison]], [[1]]], np.full(shape, -0.7))
        learner.learn(cb.Stage(1, cb.Rollouts(np.zeros(shape, int), *columns, np.ones(shape, bool))))
        return learner.diverged(), learner.state["weights"][1].tolist()

    assert weights(math.nan) == ([0], weights(1)[1])


@pytest.mark.slow
def test_spin_deploys_improvements_and_is_safer_than_its_stationary_baseline(tmp_path):
    results = run(tmp_path, "spin", seeds=6, set={"stream.speed": 3, "stream.episodes": 1000, "spin.steps": 8})
    unsafe = results.leaderboard.set_index("params")["unsafe"]
    assert unsafe.filter(like="fourier").item() < unsafe.filter(like="constant").item()
    deployed, margins = results.records["deployed"], results.records["safety_margin"]
    assert (margins[~deployed] == 0).all() and margins[deployed].max() > 0.1


def test_a_plugins_forecaster_is_used_and_keys_its_cells(tmp_path):
    class Latest(cb.Forecaster):
        def at(self, past, future):
            return lambda confidence: (confidence.log() + 1e4 * past).softmax(-1)

    class Plugin:
        @cb.hookimpl
        def corlbench_forecasters(self):
            return {"latest": Latest}

    methods = [{"name": "pro-wls", "steps": 2, "sweep": {"forecaster": ["latest", "linear", "constant"]}}]
    board = run(tmp_path, algorithms=methods, seeds=2, set={"stream.episodes": 40}, plugins=[Plugin()]).leaderboard
    assert board["forecast-error"].nunique() == len(list(tmp_path.glob("cells/*"))) == 3


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("maze-stitching", {"algorithms": ["pro-ols"], "strategies": ["naive"]}, "needs the behaviour probability"),
        ("hopper-online", {"algorithms": ["pro-ols"], "strategies": ["naive"]}, "a series of whole episodes"),
        ("recommender", {"strategies": ["ewc"]}, "no strategy can act on it"),
        ("recommender", {"set": {"stream.env": "recomender"}}, "Did you mean 'recommender'"),
        ("recommender", {"set": {"pro-ols.forecaster": "furier"}}, "forecaster: unknown.*Did you mean 'fourier'"),
        ("recommender", {"set": {"pro-ols.forecaster.terms": 0}}, "forecaster: terms: must be from 1"),
        ("recommender", {"set": {"stream": CARTPOLE}}, "regret needs the column 'oracle'"),
        ("spin", {"set": {"spin.forecaster": "exponential"}}, "must be a regression"),
        ("pendulum-drift", {"set": {"stream.drift.1.parameter": "max_torqe"}}, "Did you mean 'max_torque'"),
    ],
)
def test_what_cannot_work_is_refused_beforehand(tmp_path, scenario, options, message):
    with pytest.raises(cb.InputError, match=message):
        run(tmp_path / "out", scenario, **options)
    assert not (tmp_path / "out").exists()


def test_an_offline_stream_is_scored_on_the_next_mdp_and_on_those_before(tmp_path):
    settings = {"stream.datasets": 3, "stream.size": 400, "budget.updates_per_stage": 1, "evaluation.episodes": 1}
    settings |= {"training.learning_rate": 1e-12, "scaling.observation_mean": 0, "scaling.observation_std": 1}
    records = run(tmp_path, "pendulum-drift", strategies=[{"name": "forecast"}], seeds=1, set=settings).records
    # A policy that never changes scores the same in MDP j whenever it is scored there.
    assert records.iloc[-1].filter(like="return_on").tolist() == pytest.approx(records["return"][:3].tolist(), abs=1e-3)
    assert records["return"].round().nunique() == 4 and records["return_on_3"][:3].isna().all()


def test_metrics_have_their_worked_values():
    matrix = np.array([[np.nan] * 3, [0.8, 0.1, 0], [0.5, 0.9, 0.2], [0.4, 0.6, 0.7]])
    records = pd.DataFrame(matrix, columns=[f"return_on_{j}" for j in (1, 2, 3)]).assign(
        stage=range(4), stage_end=True, period=[0, 0, 1, 1], oracle=[2, 2, 4, 99], forecast=[1, 1, 5, 99]
    )
    records = records.assign(safety_margin=[-2, 1, 0, -99], **{"return": [1, 2, 2, 0]})
    assert (drift.matrix_forgetting(records), drift.matrix_mean(records)) == pytest.approx((0.35, 1.7 / 3))
    assert (drift.regret(records), drift.normalised_regret(records)) == pytest.approx((1, 3 / 8))
    assert (drift.forecast_error(records), drift.unsafe_rate(records)) == pytest.approx((1.75, 0.5))
