"""Estimates against returns that are known in closed form."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import corlbench as cb
from corlbench_builtin.estimates import doubly_robust
from corlbench_builtin.estimates.evidence import Evidence, held_out
from corlbench_builtin.estimates.scoring import Scoring
from corlbench_builtin.estimates.weighting import importance_sampling

STATES = gym.spaces.Box(-9, 9, (1,))


def policies(*rules):
    return cb.Policy(
        tuple(range(len(rules))), lambda seen: np.stack([f(s[:, 0]) for f, s in zip(rules, seen, strict=True)])
    )


def always(action):
    return lambda seen: np.full(len(seen), action)


def one_step(contexts, actions, rewards, probabilities=None):
    ones = np.ones(len(contexts), int)
    log_probs = None if probabilities is None else np.log(probabilities)
    return cb.Episodes(contexts.repeat(2)[:, None], actions, rewards, ones, ones > 0, log_probs)


def scoring(log, actions):
    space = gym.spaces.Discrete(actions) if isinstance(actions, int) else actions
    return Scoring(Evidence.of(cb.Spec(STATES, space), [log], 0.2))


def confounded(seed, rows=1500, logged=True):
    """Action 1 pays x more than action 0, and is mostly taken where x is high. Taking it where x > 0 earns 1/4."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, rows)
    chance = np.where(x > 0.3, 0.8, 0.3)
    actions = (random.random(rows) < chance).astype(int)
    rewards = actions * x + 2 * x + random.normal(0, 0.5, rows)
    return one_step(x, actions, rewards, np.where(actions, chance, 1 - chance) if logged else None)


def corridor(episodes, steps, seed=0):
    """From 0, action 1 moves right, and a step pays the position that it ends at. Position 3 is terminal."""
    random, pieces = np.random.default_rng(seed), []
    for _ in range(episodes):
        actions = random.integers(2, size=steps)
        positions = np.append(0, np.cumsum(actions))
        taken = min(steps, np.searchsorted(positions, 3))
        seen = positions[: taken + 1].astype(float)
        pieces.append(cb.Episodes.single(seen[:, None], actions[:taken], seen[1:], seen[-1] == 3))
    joined = cb.Episodes.join(pieces)
    return cb.Episodes(**joined.arrays(), log_probs=np.full(joined.transitions, np.log(0.5)))


def test_held_out_episodes_span_the_returns():
    log = one_step(np.zeros(20), np.zeros(20, int), np.arange(20.0)[::-1].copy())
    assert sorted(log.returns[held_out(log, 0.2)]) == [2, 7, 12, 17]


def test_intervals_on_one_step_logs_cover_the_truth_95_times_in_100(monkeypatch):
    monkeypatch.setattr(doubly_robust, "_UPDATES", 40)  # a poor model must not matter
    logged_return, covered = 0.8 * (1 - 0.3**2) / 4 - 0.3 * (1 - 0.3**2) / 4, []
    for seed in range(50):
        found = scoring(confounded(seed), 2).columns(policies(lambda x: (x > 0).astype(int), always(1), always(0)))
        truths = {"estimate": np.array([0.25, 0, 0]), "gain_over_log": np.array([0.25, 0, 0]) - logged_return}
        covered.append([np.abs(found[name] - truth) < 1.96 * found[f"{name}_error"] for name, truth in truths.items()])
    assert all(0.9 <= share <= 0.99 for share in np.mean(covered, (0, 2)))


def test_without_logged_probabilities_they_are_fitted():
    found = scoring(confounded(0, 6000, logged=False), 2).columns(policies(lambda x: (x > 0).astype(int), always(1)))
    assert found["estimate"] == pytest.approx([0.25, 0], abs=0.06)


def test_a_continuous_action_meets_its_closed_form():
    random = np.random.default_rng(0)
    x, actions = random.uniform(-1, 1, (2, 6000))
    log = one_step(x, actions[:, None], -np.square(actions - x / 2) + random.normal(0, 0.1, 6000), np.full(6000, 0.5))
    found = scoring(log, gym.spaces.Box(-1, 1, (1,))).columns(
        policies(lambda x: x[:, None] / 2, lambda x: 0 * x[:, None])
    )
    assert found["estimate"] == pytest.approx([0, -1 / 12], abs=0.02)


def test_rare_rewards_are_not_lost():
    log = one_step(np.zeros(2000), np.zeros(2000, int), 1.0 * (np.arange(2000) >= 1960), np.ones(2000))
    assert scoring(log, 1).columns(policies(always(0)))["estimate"] == pytest.approx([0.02])


def test_an_action_that_was_never_logged_has_no_estimate():
    found = scoring(confounded(0), 3).columns(policies(always(2), lambda x: np.where(x > 0, 2, 0), always(0)))
    assert np.isnan(found["estimate"]).tolist() == np.isnan(found["wis"]).tolist() == [True, True, False]
    assert found["coverage"] == pytest.approx([0, 0.5, 1], abs=0.12)


def test_probabilities_that_cannot_be_right_fail_the_self_test():
    log = confounded(0)
    wrong = one_step(log.observations[::2, 0], log.actions, log.rewards, np.full(len(log), 0.1))
    assert [bool(scoring(own, 2).estimator.doubt()) for own in (log, wrong)] == [False, True]


def test_importance_sampling_by_hand():
    held = one_step(np.zeros(3), np.array([1, 1, 0]), np.array([10.0, 2, 7]), [0.8, 0.2, 0.5])
    evidence = Evidence(cb.Spec(STATES, gym.spaces.Discrete(2)), held, held, np.zeros(3), np.zeros(3), 1)
    assert importance_sampling(evidence, np.ones(3)) == pytest.approx(
        [(1.25 * 10 + 5 * 2) / 6.25, 6.25**2 / (1.25**2 + 25)]
    )


@pytest.mark.parametrize(("steps", "episodes", "name"), [(4, 2500, "doubly robust"), (12, 600, "model")])
def test_several_steps_with_a_terminal_state(steps, episodes, name):
    chosen = scoring(corridor(episodes, steps), 2)
    found = chosen.columns(policies(always(1), always(0), lambda x: (x < 1.5).astype(int)))
    assert (chosen.estimator.name, chosen.estimator.doubt()) == (name, "")
    assert found["estimate"] == pytest.approx([1 + 2 + 3, 0, 1 + 2 * (steps - 1)], abs=0.6, rel=0.1)


TINY = {"seeds": 2, "budget": {"updates_per_stage": 5}, "training": {"hidden": [8]}, "engine": {"precision": "fp32"}}


def run(folder, *stages, **changes):
    scenario = TINY | {"algorithms": ["bc"], "stream": {"stages": list(stages)}} | changes
    return cb.run(scenario, folder, workers=1, progress=False)


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_where_every_policy_earns_ten(tmp_path, flag):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"obs": random.normal(size=800), "action": random.normal(size=800), "reward": 1})
    board = run(tmp_path, {"data": log.assign(**{flag: np.arange(800) % 10 == 9})}).leaderboard
    assert board["lst"].tolist() == pytest.approx([10, 10]) and set(board["self_test"]) == {"passed"}


def test_a_frozen_policy_does_not_drop_as_poorer_stages_arrive(tmp_path):
    stages = [confounded(seed) for seed in range(3)]
    stages = [{"data": cb.Episodes(**own.arrays() | {"rewards": own.rewards - 5 * n})} for n, own in enumerate(stages)]
    frozen = {
        "algorithms": [{"name": "bc", "learning_rate": 1e-12}],
        "scaling": {"observation_mean": 0, "observation_std": 1},
    }
    run(tmp_path / "grown", *stages[:2], **frozen)
    grown, fresh = (run(tmp_path / name, *stages, **frozen) for name in ("grown", "fresh"))
    assert fresh.leaderboard["drop"][0] == 0
    pd.testing.assert_frame_equal(grown.records, fresh.records)


def test_the_board_ends_with_the_logging_policy_and_its_intervals_hold_the_estimates_error(tmp_path):
    log, learner = confounded(0, 5000), {"name": "iql", "learning_rate": 0.02, "polyak": 0.2, "inverse_temperature": 10}
    results = run(tmp_path, {"data": log}, algorithms=[learner], budget={"updates_per_stage": 200}, seeds=1)
    trained, logged = results.leaderboard.to_dict("records")
    assert (logged["algorithm"], logged["lst"]) == ("logging-policy", pytest.approx(log.returns.mean(), abs=0.01))
    assert trained["gain_over_log"] == pytest.approx(trained["lst"] - logged["lst"])
    x = np.linspace(-1, 1, 1001)
    true_gain = (cb.load_policy(tmp_path)(x[:, None]) * x).mean() - (0.8 - 0.3) * (1 - 0.3**2) / 4
    half = trained["gain_over_log_high"] - trained["gain_over_log"]
    assert trained["gain_over_log"] == pytest.approx(true_gain, abs=1.7 * half) and half < 0.05 < true_gain  # at 99.9%
    assert trained["lst_high"] - trained["lst"] == pytest.approx(
        1.96 * results.records["estimate_error"].iloc[-1], rel=1e-3
    )
    pd.testing.assert_frame_equal(cb.make_report(tmp_path), results.leaderboard)
    with pytest.raises(cb.InputError, match="wis needs held-out episodes with the probability of each logged action"):
        run(tmp_path, {"data": confounded(0, logged=False)}, metrics=["wis"])


def test_a_failed_self_test_leaves_no_ranking_and_no_best_policy(tmp_path):
    """The reward follows a clock that the log does not show, and that differs between its two stages."""
    stages = []
    for level in (0, 1):
        random = np.random.default_rng(level)
        log = {"obs": random.normal(size=600), "action": random.normal(size=600), "reward": np.full(600, level)}
        stages.append({"data": log, "episodes": 20})
    results = run(tmp_path, *stages, algorithms=["iql", "bc"])
    assert results.leaderboard["algorithm"].tolist() == ["iql", "bc", "logging-policy"]
    assert results.leaderboard["self_test"].str.contains("failed: the model gives .* for a logging policy").all()
    cb.make_report(tmp_path)
    table = (tmp_path / "report/tables.md").read_text()
    assert "Not ranked" in table and "**" not in table and "| # |" not in table
    with pytest.raises(cb.InputError, match="no row is known to be the best"):
        cb.load_policy(tmp_path)
    assert cb.load_policy(tmp_path, "bc").label == "bc + naive"
