"""The simple strategies that choose among data, and the hook for other rewards."""

import attrs
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench_builtin.strategies.by_return import best_split
from helpers import SPEC, STRATEGIES, algorithm, episodes, make_learner, train
from pool_helpers import data, mean_action, pool_of


@pytest.mark.parametrize("name", ["average", "ratchet"])
@pytest.mark.parametrize(("averaging", "shares"), [(0, [0, 0, 1]), (0.5, [1 / 6, 2 / 6, 3 / 6]), (1, [1 / 3] * 3)])
def test_a_stage_ends_on_a_mean_of_its_actors(name, averaging, shares):
    def trained(strategy, updates):
        learner = make_learner(algorithm("bc", learning_rate=0.01), strategy, updates=updates)
        return train(learner, data())["actor/weights"][0]

    path = torch.stack([trained("naive", updates) for updates in (50, 100, 150)])
    torch.testing.assert_close(trained(STRATEGIES[name](averaging=averaging), 150), torch.tensor(shares).float() @ path)


def paying(*returns):
    return episodes([1] * len(returns), rewards=np.array(returns, np.float32))


def test_return_weights_by_hand():
    weights = STRATEGIES["return-weighted"]().sampling_weights(pool_of(paying(-30, 70), paying(60, 20)))
    np.testing.assert_allclose(weights, np.exp([-10, 0, -1, -5]))
    assert STRATEGIES["return-weighted"]().sampling_weights(pool_of(paying(3, 3))).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("returns", "chosen"), [((1, 9, 3, 7), [0, 1, 0, 1]), ((1, 9, 9, 9), [0, 1, 1, 1]), ((5,), [1])]
)
def test_the_top_half_of_episodes(returns, chosen):
    assert STRATEGIES["top-episodes"](share=0.5).sampling_weights(pool_of(paying(*returns))).tolist() == chosen


def test_the_best_split_by_hand():
    # The groups' means are 1 and 10, so the split explains 20.25 of the variance 20.75.
    upper, explained = best_split(np.array([0.0, 10, 2, 10]), np.ones(4))
    assert upper.tolist() == [0, 1, 0, 1] and explained == pytest.approx(20.25 / 20.75)
    assert best_split(np.random.default_rng(0).normal(size=20_000), np.ones(20_000))[1] == pytest.approx(
        2 / np.pi, 0.02
    )


@pytest.mark.parametrize(("returns", "chosen"), [((0, 10, 2, 10), [0, 1, 0, 1]), ((1, 2, 3, 4), [1] * 4), ((5,), [1])])
def test_the_upper_group_counts_only_if_it_stands_apart(returns, chosen):
    pool, strategy = pool_of(paying(*returns)), STRATEGIES["upper-group"]()
    assert strategy.sampling_weights(pool).tolist() == np.isfinite(strategy.priorities(pool)).tolist() == chosen


@pytest.mark.parametrize(("decay", "shares"), [(0.5, [0.25, 0.5, 1]), (0, [0, 0, 1]), (1, [1, 1, 1])])
def test_recency_shares_batches_by_stage_whatever_their_sizes(decay, shares):
    pool = pool_of(data(count=2), data(count=7), data(count=3))
    weights = STRATEGIES["recency"](decay=decay).sampling_weights(pool)
    assert np.bincount(pool.per_row(pool.stages), weights)[1:].tolist() == pytest.approx(shares)


def test_foresight_learns_the_next_stages_data_and_needs_a_stream_that_has_it():
    learner = make_learner(algorithm("bc", learning_rate=0.02), "foresight", updates=100)
    list(learner.learn(cb.Stage(1, data(action=-0.5), future=lambda: data(action=0.5))))
    assert mean_action(learner) == pytest.approx(0.5, abs=0.05)
    with pytest.raises(cb.InputError, match="drifting-datasets"):
        make_learner("bc", "foresight", spec=SPEC)


@pytest.mark.parametrize("n_step", [1, 3])
def test_other_rewards_train_as_if_they_had_been_logged_and_are_not_remembered(n_step):
    class Negated(STRATEGIES["joint"]):
        def rewards(self, pool):
            return -pool.batch(np.arange(pool.lengths.sum())).reward.numpy() if pool.seed else None

    def critics(strategy, sign):
        learner = make_learner(algorithm("iql", n_step=n_step), strategy, seeds=(0, 1))
        stages = [attrs.evolve(own, rewards=sign * own.rewards) for own in (data(1), data(2, seed=1))]
        return train(learner, *stages)["critic/weights"]

    relabelled = critics(Negated(), 1)
    assert torch.equal(relabelled[0], critics("joint", 1)[0]) and torch.equal(relabelled[1], critics("joint", -1)[1])
