"""Noticing a changed world, and forecasting its rewards."""

import attrs
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench_builtin.forecasters import Autoregressive, Constant, Linear
from corlbench_builtin.strategies.change import find_change
from helpers import STRATEGIES, algorithm, episodes, make_learner, train
from pool_helpers import mean_action, pool_of, remembered_stages


def log(seed, aim=0.0, steering=1.0, place=0.0, luck=0.0):
    """One-step episodes that pay 2·aim·a − a² for each entry of the action, so that the best action is `aim`."""
    random = np.random.default_rng(seed)
    starts, actions = place + random.normal(size=(600, 3)), random.uniform(-1, 1, (600, 2))
    ends = starts + steering * actions[:, :1]
    columns = {
        "observations": np.stack([starts, ends], 1).reshape(-1, 3),
        "actions": actions,
        "rewards": (2 * aim * actions - actions**2).sum(1) + np.cos(starts[:, 0]) + luck * random.normal(size=600),
    }
    return episodes([1] * 600, terminated=np.ones(600, bool), **{k: v.astype(np.float32) for k, v in columns.items()})


@pytest.mark.parametrize(
    ("old", "new", "is_current", "rewards_moved"),
    [
        ({}, {}, True, False),
        ({"luck": 3}, {"luck": 3}, True, False),
        ({}, {"place": 2}, True, False),
        ({}, {"place": 6}, True, False),
        ({}, {"aim": 0.5}, True, True),
        ({}, {"steering": -1}, False, False),
    ],
)
def test_only_a_changed_law_counts_as_change(old, new, is_current, rewards_moved):
    change = find_change(pool_of(log(0, **old), log(1, **new)))
    assert change.current.tolist() == [is_current] * 600 + [True] * 600 and change.rewards_moved == rewards_moved


@pytest.mark.parametrize(
    ("aims", "forecaster", "expected"),
    [
        ([-0.6, -0.2, 0.2], Linear(), 0.6),
        ([-0.6, -0.2, 0.2], Constant(), -0.2),
        ([-0.9, -0.6, -0.3, 0, 0.3], Autoregressive(), 0.6),
        ([0.6, -0.6, 0, 0.6, -0.6, 0], Autoregressive(), 0.6),
        ([-0.6, -0.6, -0.6, 0.6, 0.6], Autoregressive(), 0.6),
    ],
)
def test_every_row_gets_the_reward_of_the_next_stage(aims, forecaster, expected):
    pool = pool_of(*(log(seed, aim) for seed, aim in enumerate(aims)))
    true = np.concatenate([log(seed, expected).rewards for seed in range(len(aims))])
    assert np.abs(STRATEGIES["forecast"](forecaster=forecaster).rewards(pool) - true).mean() < 0.15 * true.std()


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 3], 2), ([1, 2, 3], 4), ([1, 5, 2, 1], 5), ([3, 5, 2], 10 / 3)],
    ids=["too few", "a line", "a cycle", "not quite a cycle"],
)
def test_the_first_forecasts(values, expected):
    series, count = torch.tensor(values, dtype=torch.float64)[:, None], len(values)
    assert (Autoregressive().weights_for(np.arange(count), count, series) @ series).item() == pytest.approx(expected)


def test_the_peak_of_a_reward_with_a_kink_is_moved():
    def distance_to(goal, seed):
        own = log(seed)
        return attrs.evolve(own, rewards=-np.linalg.norm(own.actions - np.float32([goal, 0]), axis=1))

    stages = [distance_to(goal, seed) for seed, goal in enumerate([-0.6, -0.2, 0.2])]
    rewards = STRATEGIES["forecast"]().rewards(pool_of(*stages))
    best = np.concatenate([stage.actions for stage in stages])[np.argsort(-rewards)[:20]]
    assert best.mean(0) == pytest.approx([0.6, 0], abs=0.1)


def test_the_memorys_own_batch_gets_the_new_rewards_too():
    @attrs.frozen
    class Unpaid(cb.Strategy):
        needs = ("memory_batch",)

        def priorities(self, pool):
            return pool.returns

        def rewards(self, pool):
            return np.full(pool.lengths.sum(), 7.0)

        def init(self, part):
            return {"seen": part.weights.new_zeros(())}

        def after_step(self, part, state, gradient, change):
            return {"seen": part.step.memory.batch.reward.mean()}

    assert train(make_learner("bc", Unpaid(), memory=3000), log(0), log(1))["actor/strategy0/seen"].item() == 7


def test_autoregression_finds_the_recurrence_of_a_sine():
    phases = torch.linspace(0, 6, 50, dtype=torch.float64)
    series = (0.5 * torch.arange(8)[:, None] + phases).sin() + phases
    # x[t] = c·x[t − 1] − c·x[t − 2] + x[t − 3] for a sine beside a constant, where c = 1 + 2 cos ω.
    c = 1 + 2 * np.cos(0.5)
    assert Autoregressive(lags=3).weights_for(np.arange(8), 8, series).tolist() == pytest.approx(
        [0] * 5 + [1, -c, c], abs=0.01
    )


def test_autoregression_does_not_extrapolate_a_random_walk():
    walks = torch.randn(100, 8, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).cumsum(1)
    weights = [Autoregressive().weights_for(np.arange(7), 7, walk[:7] * torch.linspace(1, 2, 20)) for walk in walks]
    errors = torch.stack([own @ walk[:7] - walk[7] for own, walk in zip(weights, walks, strict=True)])
    assert errors.square().mean() < 2 * (walks[:, 6] - walks[:, 7]).square().mean()


@pytest.mark.parametrize("name", ["forecast", "ratchet"])
def test_the_policy_goes_where_no_stage_has_yet_paid_best(name):
    method = algorithm("td3bc", learning_rate=0.01, hidden=(32,), batch_size=64, alpha=100)
    learner = make_learner(method, name, updates=300, memory=3000, mode="stacked")
    train(learner, *(log(seed, aim) for seed, aim in enumerate([-0.9, -0.6, -0.3, 0, 0.3])))
    assert mean_action(learner) == pytest.approx(0.6, abs=0.14)


@pytest.mark.parametrize("name", ["forecast", "ratchet"])
def test_data_whose_dynamics_are_gone_is_forgotten(name):
    learner = make_learner("bc", name, memory=3000)
    train(learner, log(0), log(1), log(2, steering=-1), log(3, steering=-1))
    assert remembered_stages(learner) == {3, 4}
