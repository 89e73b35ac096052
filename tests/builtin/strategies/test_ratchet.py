"""Ratchet's choice of episodes, and its trust in advantages."""

import attrs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import corlbench as cb
from corlbench_builtin.strategies.groups import exploration, luck, start_alike
from helpers import STRATEGIES, algorithm, episodes, make_learner, train
from pool_helpers import data, mean_action, pool_of, remembered_stages


def wanted(*stages, **settings):
    return STRATEGIES["ratchet"](**settings).wanted(pool_of(*stages)).tolist()


@pytest.mark.parametrize(
    ("new", "old_is_wanted", "new_is_wanted"),
    [
        ({"reward": 1, "action": 0.5}, False, True),
        ({"reward": -1, "action": 0.5}, True, False),
        ({"action": 0.5}, True, True),
        ({"action": 0.5, "luck": 10}, True, True),
        ({"reward": -1, "action": 0.5, "place": 1}, True, True),  # it starts elsewhere
        ({"reward": 1, "action": 0.5, "count": 1}, False, True),
        ({"reward": -1}, True, True),  # the same behaviour, so the world has changed
    ],
)
def test_new_data_against_the_memory(new, old_is_wanted, new_is_wanted):
    assert wanted(data(), data(**new, seed=1)) == [old_is_wanted] * 30 + [new_is_wanted] * new.get("count", 30)


def test_the_best_of_three_behaviours_is_found_within_a_log():
    log = cb.Episodes.join([data(0, -0.5, count=60), data(2, 0.5, count=6, seed=1), data(1, 0, seed=2)])
    assert wanted(log) == [False] * 60 + [True] * 6 + [False] * 30
    assert all(wanted(log, groups=False))


def test_a_jackpot_that_falls_at_random_is_not_taken_for_skill():
    for seed in range(20):
        log = data(seed=seed)
        log.rewards[:80] += 5
        assert all(wanted(log))


def test_luck_alone_seldom_ranks_two_behaviours():
    pairs = ((data(luck=5, seed=seed), data(action=0.5, luck=5, seed=100 + seed)) for seed in range(50))
    assert sum(not all(wanted(*pair)) for pair in pairs) <= 1


@pytest.mark.parametrize("dimensions", [1, 17])
def test_few_starts_from_one_distribution_are_alike(dimensions):
    starts = torch.randn(300, 25, dimensions, generator=torch.Generator().manual_seed(0))
    assert sum(not start_alike(own[:5], own[5:]) for own in starts) <= 9
    assert not any(start_alike(own[:5], own[5:] + 5) for own in starts)
    assert start_alike(torch.ones(1, dimensions), torch.ones(30, dimensions))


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


def steered(noise, at_random=0.0):
    """Actions of variance 0.09 that follow the state, with normal noise or with a share replaced at random."""
    log, random = episodes([100] * 40), np.random.default_rng(1)
    actions = 0.3 * log.observations[log.observation_of_step, :2] + noise * random.normal(size=(4000, 2))
    actions = np.where(random.random((4000, 1)) < at_random, log.actions, actions)
    return attrs.evolve(log, actions=actions.astype(np.float32), terminated=np.zeros(40, bool))


@pytest.mark.parametrize(
    ("log", "unexplained", "has_departures", "cloning"),
    [
        (steered(0.1), 0.01 / 0.1, False, 300),
        (steered(0, 1), 1, False, 0),
        # The best guess is 0.8 of the steered action, which explains 0.64 × 0.09 of 0.8 × 0.09 + 0.2 / 3.
        (steered(0, 0.2), 1 - 0.0576 / 0.1387, True, 0),
    ],
)
def test_advantages_are_trusted_where_the_log_explores(log, unexplained, has_departures, cloning):
    measured = exploration(pool_of(log), np.ones(40, bool))
    assert measured[0] == pytest.approx(unexplained, rel=0.12) and (measured[1] > 0.16) == has_departures
    assert train(make_learner("iql", "ratchet"), log)["actor/strategy0/cloning"].item() == cloning


def test_cloning_does_not_swell_the_gradients_that_adam_remembers():
    cloned, plain = (train(make_learner("iql", name, updates=30), steered(0.05)) for name in ("ratchet", "naive"))
    assert cloned["actor/strategy0/cloning"].item() == 300
    assert cloned["actor/variance"].max() < 10 * plain["actor/variance"].max()


@pytest.mark.parametrize(("spread", "share", "factor"), [(0, 0, 1), (0.3, 0.21, 1), (3, 0.96, 3)])
def test_rewards_are_scaled_up_where_they_are_mostly_luck(spread, share, factor):
    log = steered(0, 1)  # uniform actions, whose variance is 1/3
    rewards = log.actions[:, 0] + spread * np.random.default_rng(1).normal(size=4000).astype(np.float32)
    pool = attrs.evolve(pool_of(attrs.evolve(log, rewards=rewards)), q_of_rows=lambda: np.zeros(4000))
    assert luck(pool, np.ones(40, bool)) == pytest.approx(share, abs=0.08)
    given = STRATEGIES["ratchet"]().rewards(pool)
    assert (rewards if given is None else given) == pytest.approx(factor * rewards)


def test_cloning_keeps_an_actor_that_chases_q_near_a_clean_log():
    def error(cloning):
        learner = make_learner(
            algorithm("sac-n", learning_rate=0.01), STRATEGIES["ratchet"](cloning=cloning), updates=200, mode="stacked"
        )
        train(learner, log := steered(0.05))
        seen = log.observations[None, :200]
        return np.abs(learner.act(seen) - 0.3 * seen[..., :2]).mean()

    assert error(300) < 0.07 and error(0) > 0.15
