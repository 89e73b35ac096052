"""Ratchet, and the baselines that go by return."""

import attrs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import corlbench as cb
from corlbench.engine.memory import Memory
from corlbench.engine.scaling import Scaler
from corlbench_builtin.strategies.by_return import best_split
from corlbench_builtin.strategies.verdict import LEAST_NOVELTY, Verdict, judge, novelty, start_alike
from helpers import SPEC, STRATEGIES, UNSCALED, algorithm, episodes, make_learner, train


def data(reward=0.0, action=0.0, place=0.0, luck=0.1, count=30, seed=0):
    """Episodes of ten steps near a place, from a behaviour that acts near one action."""
    random = np.random.default_rng([seed, 1])
    columns = {
        "observations": place + 0.1 * random.normal(size=(11 * count, 3)),
        "actions": action + 0.1 * random.normal(size=(10 * count, 2)),
        "rewards": reward + luck * random.normal(size=10 * count),
    }
    return episodes([10] * count, **{name: column.astype(np.float32) for name, column in columns.items()})


def pool_of(*stages):
    """The last stage, after a memory of all the others."""
    memory = Memory((0,), SPEC, "cpu")
    for index, stage in enumerate(stages, 1):
        if index > 1:
            memory.close_stage([memory.pool(0, None).lottery()], cb.Budget())
        memory.open_stage(index, stage, Scaler(SPEC, UNSCALED))
    return memory.pool(0, None)


def remembered_stages(learner):
    return set(learner.state_dict()["memory"]["kept"][0]["stages"].tolist())


def mean_action(learner):
    return learner.act(np.zeros((1, 1, 3), np.float32)).mean()


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ({"reward": 1, "action": 0.5}, Verdict.BETTER),
        ({"reward": -1, "action": 0.5}, Verdict.WORSE),
        ({"reward": -1}, Verdict.DRIFTED),
        ({"reward": 1}, Verdict.DRIFTED),
        ({"action": 0.5}, Verdict.UNRANKED),
        ({"action": 0.5, "luck": 10}, Verdict.UNRANKED),
        ({"reward": -1, "action": 0.5, "place": 1}, Verdict.UNRANKED),
        ({"reward": 1, "action": 0.5, "count": 1}, Verdict.BETTER),
    ],
)
def test_verdicts(new, verdict):
    assert judge(pool_of(data(), data(**new, seed=1))) is verdict


def test_luck_alone_seldom_ranks_two_behaviours():
    pools = (pool_of(data(luck=5, seed=seed), data(action=0.5, luck=5, seed=100 + seed)) for seed in range(100))
    assert sum(judge(pool) is not Verdict.UNRANKED for pool in pools) <= 1


@pytest.mark.parametrize("dimensions", [1, 17])
def test_few_starts_from_one_distribution_are_alike(dimensions):
    starts = torch.randn(300, 25, dimensions, generator=torch.Generator().manual_seed(0))
    assert sum(not start_alike(own[:5], own[5:]) for own in starts) <= 9
    assert not any(start_alike(own[:5], own[5:] + 5) for own in starts)
    assert start_alike(torch.ones(1, dimensions), torch.ones(30, dimensions))


def test_novelty_by_hand():
    def batch(observations, actions):
        return cb.Batch(*(torch.tensor(column).float()[:, None] for column in (observations, actions, *[actions] * 4)))

    # The states 0 and 1 lie 10 and 9 from the other side's, and 2 and 1 from their own.
    assert novelty(batch([0, 1, 2, 3], [0] * 4), batch([10, 11, 12, 13], [0] * 4)) == pytest.approx(19 / 3)
    # The action 0 is guessed as 3 by the other side and as 1 by its own.
    assert novelty(batch([0, 1, 2, 3], [0, 0, 1, 1]), batch([0, 1, 2, 3], [3] * 4)) == pytest.approx(9)


def test_a_new_behaviour_shows_among_a_hundred_observations_of_noise():
    def batch(action):
        rows = torch.randn(500, 101, generator=torch.Generator().manual_seed(int(action)))
        return cb.Batch(rows[:, 1:], action + rows[:, :1] / 2, *[rows[:, 0]] * 4)

    assert novelty(batch(0), batch(1)) > LEAST_NOVELTY


@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=25), min_size=1, max_size=3), st.integers(-1, 1))
def test_ratchet_has_rows_to_draw_and_keep_whatever_their_number(stages, reward):
    paid = [np.full(sum(lengths), reward * index, np.float32) for index, lengths in enumerate(stages)]
    pool = pool_of(*(episodes(own, seed, rewards=paid[seed]) for seed, own in enumerate(stages)))
    weights, priorities = STRATEGIES["ratchet"]().sampling_weights(pool), STRATEGIES["ratchet"]().priorities(pool)
    assert weights.sum() > 0 and (pool.per_row(np.isfinite(priorities)) == (weights > 0)).all()


def test_ratchet_takes_up_better_data_at_once_and_is_unmoved_by_worse():
    learner = make_learner(algorithm("bc", learning_rate=0.02), "ratchet", updates=100, memory=1000)
    train(learner, data(0, -0.5))
    good = train(learner, data(1, 0.5, seed=1), first=2)
    assert mean_action(learner) == pytest.approx(0.5, abs=0.05)
    assert remembered_stages(learner) == {2}  # though there is room for the first
    held = train(learner, data(0, -0.5, seed=2), data(0.5, 0, seed=3), first=3)
    assert torch.equal(held["actor/weights"], good["actor/weights"]) and remembered_stages(learner) == {2}
    train(learner, data(2, -0.3, seed=4), first=5)
    assert mean_action(learner) == pytest.approx(-0.3, abs=0.05)


@pytest.mark.parametrize(("averaging", "shares"), [(0, [0, 0, 1]), (0.5, [1 / 6, 2 / 6, 3 / 6]), (1, [1 / 3] * 3)])
def test_a_stage_ends_on_a_mean_of_its_actors(averaging, shares):
    def trained(strategy, updates):
        learner = make_learner(algorithm("bc", learning_rate=0.1), strategy, updates=updates)
        return train(learner, data())["actor/weights"][0]

    path = torch.stack([trained("naive", updates) for updates in (1, 2, 3)])
    torch.testing.assert_close(
        trained(STRATEGIES["ratchet"](averaging=averaging), 3), torch.tensor(shares).float() @ path
    )


def test_ratchet_keeps_poor_data_from_elsewhere_and_the_latest_data_under_drift():
    learners = [make_learner("bc", "ratchet", memory=300) for _ in range(2)]
    train(learners[0], data(1), data(0, 0.5, place=1, seed=1))
    train(learners[1], data(1), data(0, seed=1))
    assert list(map(remembered_stages, learners)) == [{1, 2}, {2}]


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
