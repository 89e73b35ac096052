import gymnasium as gym
import numpy as np
import pytest

import corlbench as cb
from corlbench_builtin.streams.estimates import fitted_q, importance_sampling

TWO_CHOICES = cb.Spec(gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2))


def always(*actions):
    return cb.Policy(tuple(range(len(actions))), lambda seen: np.stack([np.full(seen.shape[1], a) for a in actions]))


def corridor(episodes=300, seed=0):
    """Five steps from 0. Action 1 moves right, and a step pays the position that it ends at. Position 3 is terminal."""
    random, pieces = np.random.default_rng(seed), []
    for _ in range(episodes):
        actions = random.integers(2, size=5)
        positions = np.append(0, np.cumsum(actions))
        steps = min(5, np.searchsorted(positions, 3))
        seen = positions[: steps + 1].astype(float)
        pieces.append(cb.Episodes.single(seen[:, None], actions[:steps], seen[1:], seen[-1] == 3))
    joined = cb.Episodes.join(pieces)
    return cb.Episodes(**joined.arrays(), log_probs=np.full(joined.transitions, np.log(0.5)))


def test_fitted_q_gives_the_exact_return_where_the_data_covers_the_policy():
    assert fitted_q(corridor(), TWO_CHOICES, always(1, 0)) == pytest.approx([1 + 2 + 3, 0])


def test_fitted_q_bootstraps_through_a_time_limit_for_as_long_as_the_longest_episode():
    lengths = np.array([2] * 30 + [7])
    held = cb.Episodes(np.zeros((98, 1)), np.ones(67, int), np.ones(67), lengths, np.zeros(31, bool))
    assert fitted_q(held, TWO_CHOICES, always(1)) == pytest.approx([7])


def test_importance_sampling_by_hand():
    """Two one-step episodes: the policy's action, logged with probability 0.8, and the other, with 0.2."""
    held = cb.Episodes(
        np.zeros((4, 1)), np.array([1, 0]), np.array([10.0, 2]), np.ones(2, int), np.ones(2, bool), np.log([0.8, 0.2])
    )
    weights = np.array([0.995 / 0.8, 0.005 / 0.2])
    estimate, effective = importance_sampling(held, TWO_CHOICES, always(1))
    assert estimate == pytest.approx([weights @ [10, 2] / weights.sum()])
    assert effective == pytest.approx([weights.sum() ** 2 / (weights**2).sum()])


def test_importance_sampling_of_continuous_actions_meets_its_closed_form():
    """The reward is a², and the smoothed policy is N(0.5, 0.4²)."""
    actions = np.random.default_rng(0).normal(0, 1, (50_000, 1))
    ones, log_probs = np.ones(len(actions), int), -0.5 * actions[:, 0] ** 2 - 0.5 * np.log(2 * np.pi)
    held = cb.Episodes(np.zeros((100_000, 1)), actions, actions[:, 0] ** 2, ones, ones > 0, log_probs)
    policy = cb.Policy((0,), lambda seen: np.full((*seen.shape[:2], 1), 0.5))
    estimate, _ = importance_sampling(held, cb.Spec(TWO_CHOICES.observation_space, gym.spaces.Box(-2, 2, (1,))), policy)
    assert estimate == pytest.approx([0.5**2 + 0.4**2], abs=0.01)


def test_a_run_without_an_environment_finds_the_best_policy_and_says_that_it_estimates(tmp_path):
    scenario = {
        "seeds": 2,
        "algorithms": ["iql", {"name": "iql", "learning_rate": 1e-9}],
        "metrics": ["lst", "wis", "ess"],
        "stream": {"stages": [{"data": corridor(1000)}]},
        "budget": {"updates_per_stage": 300},
        "training": {"hidden": [16], "batch_size": 64, "learning_rate": 1e-2, "polyak": 0.2, "discount": 0.5},
        "engine": {"precision": "fp32"},
    }
    board = cb.run(scenario, tmp_path, workers=1).leaderboard
    assert set(board["scored_by"]) == {"estimate (FQE)"}
    assert board["params"].tolist() == ["", "learning_rate=1e-09"]
    assert board["lst"][0] >= 6 and board["wis"][0] == pytest.approx(board["lst"][0], abs=1.5)
    assert "given from Python" in (tmp_path / "run.json").read_text()
