import tomllib

import attrs
import numpy as np
import pandas as pd
import pytest

import corlbench as cb
from corlbench.plugin.registry import Registry
from corlbench.scenario.loading import load
from corlbench.tuning.study import Study
from helpers import PENDULUM
from log_helpers import pendulum

TRAINED = []


@attrs.frozen(kw_only=True)
class Dial(cb.Method):
    """Its return is −(log10 x − 1)², so the best x is 10."""

    search_space = {"x": cb.log_range(0.01, 1000)}
    x: float = attrs.field(default=0.1, validator=cb.positive)

    def learner(self, setup):
        TRAINED.append((self.x, setup.seeds))
        return Setting(self.x)


class CostlyDial(Dial):
    def cost(self, setup):
        return cb.Cost(flops_per_update=1e6)


@attrs.frozen
class Setting(cb.Learner):
    x: float

    def learn(self, stage):
        return None

    def act(self, observations):
        return np.full((len(observations), 1), -((np.log10(self.x) - 1) ** 2))

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@attrs.frozen
class Echo(cb.Stream):
    factor: float = 1
    spec = cb.Spec(*[cb.make_env("Pendulum-v1").action_space] * 2)

    def __len__(self):
        return 1

    def stage(self, index, policy):
        return cb.Stage(index, None)

    def evaluate(self, index, policy, episodes):
        return {"return": self.factor * policy.act(np.zeros(len(policy.seeds)))}


class Plugin:
    @cb.hookimpl
    def corlbench_algorithms(self):
        return {"dial": Dial, "other": Dial, "costly": CostlyDial}

    @cb.hookimpl
    def corlbench_scenarios(self):
        return {"echo": Echo}


OPTIONS = {"plugins": [Plugin()], "workers": 1, "progress": False}
SCENARIO = {
    "seeds": [0, 1_000_000],
    "algorithms": ["dial", {"name": "other", "tune": {"x": [1, 2]}}],
    "stream": {"kind": "echo"},
}


def test_each_row_gets_the_same_trials_on_other_seeds_and_the_output_runs(tmp_path):
    TRAINED.clear()
    tuned = cb.tune(SCENARIO, tmp_path, trials=15, seeds=2, **OPTIONS)
    assert tuned.trials.groupby("row").size().tolist() == [15, 15]
    assert {seeds for _, seeds in TRAINED} == {(1_000_001, 1_000_002), (1_000_003, 1_000_004, 1_000_005, 1_000_006)}
    best = [pair["algorithm"]["x"] for pair in tomllib.loads(tuned.scenario.read_text())["pairs"]]
    assert 5 < best[0] < 20 and best[1] == 2
    results = cb.run(tuned.scenario, tmp_path / "final", **OPTIONS)
    assert results.leaderboard["params"].tolist() == [f"x={best[0]}", "x=2"]
    assert set(results.scores["seed"]) == {0, 1_000_000}


def test_more_fresh_seeds_train_only_the_finalists_again(tmp_path):
    cb.tune(SCENARIO, tmp_path, trials=6, seeds=1, finalists=2, algorithms=["dial"], **OPTIONS)
    TRAINED.clear()
    cb.tune(SCENARIO, tmp_path, trials=6, seeds=1, finalists=2, fresh_seeds=5, algorithms=["dial"], **OPTIONS)
    assert len({x for x, _ in TRAINED}) == 3
    assert {seed for _, seeds in TRAINED for seed in seeds} == {1_000_004, 1_000_005, 1_000_006}
    with pytest.raises(cb.InputError, match="fresh seeds must each be at least 1"):
        cb.tune(SCENARIO, tmp_path, fresh_seeds=0, **OPTIONS)


def test_the_first_trials_cover_every_range_evenly_and_alike_for_each_row():
    space = {"learning_rate": {"low": 1e-7, "high": 1, "log": True}, "batch_size": {"low": 10, "high": 150}}
    rows = [{"name": name, "tune": space | {"discount": [0.9, 0.99]}} for name in ("iql", "awac")]
    scenario, tried = tomllib.loads(PENDULUM) | {"algorithms": rows, "strategies": ["naive"]}, []
    for combination in load(scenario, Registry()).combinations:
        study = Study(combination)
        tried.append(pd.DataFrame([study.ask()["algorithm"] for _ in range(8)][1:]).drop(columns="name"))
    assert sorted(np.log10(tried[0]["learning_rate"])) == pytest.approx(np.arange(-6.5, 0), abs=1e-3)
    assert sorted(tried[0]["batch_size"]) == list(range(20, 150, 20))
    assert sorted(tried[0]["discount"].value_counts()) == [3, 4]
    assert tried[1].equals(tried[0])


def test_other_scenarios_have_an_equal_say_and_their_seeds_are_avoided(tmp_path):
    TRAINED.clear()
    contrary = {"seeds": [1_000_001], "algorithms": ["dial"], "stream": {"kind": "echo", "factor": -3}}
    tuned = cb.tune(SCENARIO, tmp_path, also=[contrary], trials=8, seeds=1, algorithms=["other"], **OPTIONS)
    # The mean of −1 and 3 times (log10 x − 1)² is highest at the x that is worst on the first scenario alone.
    assert tuned.trials.query("params == 'x=1'")["lst"].unique().tolist() == [1]
    assert tuned.trials.query("best")[["trial", "lst"]].to_numpy().tolist() == [[1, 4]]
    assert {seeds for _, seeds in TRAINED} == {(1_000_002,), (1_000_003, 1_000_004)}


def test_under_heavy_noise_the_choice_is_seldom_clearly_below_the_defaults():
    """The defaults are the best there is, a seed's noise is 1, and a third of the settings lose less than 1."""
    (combination,) = load(SCENARIO | {"algorithms": [{"name": "dial", "x": 10}]}, Registry([Plugin()])).combinations
    random, study, losses = np.random.default_rng(0), Study(combination), []
    for _ in range(1000):
        true = np.append(0, -3 * random.random(7))
        study.tried = [(merit + random.normal(0, 2**-0.5), {"x": number}) for number, merit in enumerate(true)]
        study.confirmed = {}
        unconfirmed = study.best
        study.confirmed = {number: true[number] + random.normal(0, 4**-0.5) for number in study.finalists(3)}
        losses.append((-true[unconfirmed], -true[study.best]))
    before, after = (np.array(losses) > 1).mean(0)
    assert after < 0.03 and before > 2 * after


def test_where_seeds_cost_time_only_trials_among_the_best_quarter_so_far_get_them_all(tmp_path):
    TRAINED.clear()
    trials = cb.tune(SCENARIO, tmp_path, trials=14, algorithms=["costly"], finalists=0, **OPTIONS).trials
    places = [(trials["lst"][:number] > merit).sum() + 1 for number, merit in enumerate(trials["lst"])]
    assert trials["seeds"].tolist() == [3 if 4 * place < number + 5 else 1 for number, place in enumerate(places)]
    assert sum(len(seeds) for _, seeds in TRAINED) == trials["seeds"].sum() < 3 * 14
    assert trials["lst"][trials["best"]].item() == trials["lst"].max()


def test_tuning_resumes_without_training_a_trial_again(tmp_path):
    cb.tune(SCENARIO, tmp_path / "resumed", trials=6, algorithms=["dial"], **OPTIONS)
    TRAINED.clear()
    resumed = cb.tune(SCENARIO, tmp_path / "resumed", trials=8, algorithms=["dial"], **OPTIONS)
    assert [seeds[0] for _, seeds in TRAINED].count(1_000_001) == 2
    assert resumed.trials.equals(
        cb.tune(SCENARIO, tmp_path / "unbroken", trials=8, algorithms=["dial"], **OPTIONS).trials
    )


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"x": {"low": -1, "high": 1}}, "x: must be above 0"),
        ({"y": [1]}, "unknown key 'y'"),
        ({"x": 3}, "a list of choices"),
    ],
)
def test_a_bad_space_is_refused_before_training(tmp_path, space, message):
    TRAINED.clear()
    with pytest.raises(cb.InputError, match=f"dial.*tune: .*{message}"):
        cb.tune(SCENARIO | {"algorithms": [{"name": "dial", "tune": space}]}, tmp_path, **OPTIONS)
    assert not TRAINED


def test_strategies_are_tuned_and_files_are_still_found_from_the_output(tmp_path):
    np.savez(tmp_path / "log.npz", **pendulum(4, steps=20))
    (tmp_path / "tiny.toml").write_text(PENDULUM.replace('generate = "random", transitions = 800', 'file = "log.npz"'))
    tuned = cb.tune(tmp_path / "tiny.toml", tmp_path / "a/b", trials=2, seeds=1, strategies=["replay+l2"], workers=1)
    assert {"learning_rate", "replay.share", "l2.strength"} < {
        p.partition("=")[0] for p in tuned.trials["params"][1].split()
    }
    assert cb.run(tuned.scenario, tmp_path / "final", workers=1).failures.empty
    with pytest.raises(cb.InputError, match="did not write it"):
        cb.tune(tmp_path / "tiny.toml", tmp_path / "tiny.toml")
