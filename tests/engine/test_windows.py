"""Windows of steps, n-step returns and seeded dropout."""

import attrs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import corlbench as cb
from corlbench.engine.buffer import Buffer
from corlbench.engine.collecting import Steps
from corlbench.engine.dropout import SeededDropout
from corlbench.engine.memory import Memory
from corlbench.engine.scaling import Scaler
from corlbench.engine.windows import rows_around, windowed
from helpers import SPEC, algorithm, episodes, make_learner, train

LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=5)


def labelled(lengths, stage):
    """An observation is its stage, its episode and its time."""
    seen = [(stage, episode, time) for episode, length in enumerate(lengths) for time in range(length + 1)]
    data = episodes(lengths, stage, observations=np.float32(seen), terminated=np.zeros(len(lengths), bool))
    return attrs.evolve(data, rewards=data.rewards + 5)


def every_window(memory, rows, reach):
    places = memory.places(0, rows)
    return windowed(memory.table[rows_around(rows, places, reach)], torch.from_numpy(places), SPEC, reach, {})


def check(batch, reach, held, rewards_of):
    window, offsets = batch.window, range(-reach.before, reach.after + 1)
    for row, (stage, episode, time) in enumerate(batch.observation.int().tolist()):
        assert window.mask[row].tolist() == [(stage, episode, time + offset) in held for offset in offsets]
        for place in np.flatnonzero(window.mask[row]):
            then = time + offsets[place]
            assert (
                window.steps.observation[row, place].tolist() == [stage, episode, then]
                and window.time[row, place] == then
            )
            assert window.return_to_go[row, place] == pytest.approx(rewards_of(stage, episode)[then:].sum(), abs=1e-4)
        assert {tuple(seen) for seen in window.steps.observation[row, :, :2].tolist()} == {(stage, episode)}


@given(LENGTHS, LENGTHS, st.integers(0, 12), st.integers(0, 3), st.integers(0, 3))
def test_a_window_stays_within_what_is_held_of_its_episode(first, second, budget, before, after):
    stages, memory = {1: labelled(first, 1), 2: labelled(second, 2)}, Memory((0,), SPEC, "cpu")
    scaler = Scaler(SPEC, cb.Scaling(observation_mean=0, observation_std=1)).covering(stages[1])
    memory.open_stage(1, stages[1], scaler)
    memory.close_stage([stages[1].returns], cb.Budget(memory_transitions=budget))
    memory.open_stage(2, stages[2], scaler)
    batch = every_window(memory, memory.row_numbers(0), reach := cb.Reach(before, after))
    held = set(map(tuple, batch.observation.int().tolist()))
    check(batch, reach, held, lambda stage, episode: scaler.reward(stages[stage][episode : episode + 1].rewards))


@given(LENGTHS, st.integers(1, 12))
def test_a_buffer_that_has_dropped_an_episodes_start_still_knows_its_time(lengths, capacity):
    data, buffer, memory = labelled(lengths, 1), Buffer(1, SPEC, capacity), Memory((0,), SPEC, "cpu")
    rows = np.zeros((data.transitions, 12))
    rows[:, :3], rows[:, 10] = data.observations[data.observation_of_step], data.rewards
    buffer.make_room(len(rows), len(rows))
    buffer.append(0, Steps(rows, np.isin(np.arange(len(rows)) + 1, np.cumsum(lengths))))
    scaler = Scaler(SPEC, cb.Scaling(observation_mean=0, observation_std=1)).covering(data)
    memory.open_rows(1, buffer.rows, scaler, 0)
    memory.declare(0, *buffer.trajectories(0))
    batch = every_window(memory, np.array(memory.stage_rows(0)), reach := cb.Reach(2, 1))
    held = set(map(tuple, rows[-capacity:, :3].astype(int).tolist()))
    check(batch, reach, held, lambda _, episode: scaler.reward(data[episode : episode + 1].rewards))


def test_worked_three_step_targets():
    data = attrs.evolve(
        labelled([4, 2], 1), rewards=np.float32([1, 2, 4, 8, 16, 32]), terminated=np.array([True, False])
    )
    memory, iql = Memory((0,), SPEC, "cpu"), algorithm("iql", n_step=3, discount=0.5)
    memory.open_stage(1, data, Scaler(SPEC, cb.Scaling(observation_mean=0, observation_std=1, reward_scale=1)))
    batch = iql.prepare(every_window(memory, np.arange(6), iql.window))
    assert batch.next_observation[:, 2].tolist() == [3, 4, 4, 4, 2, 2]
    targets = iql.bellman_error(torch.zeros(1, 6), batch, torch.full((6,), 1000.0)).sqrt()
    assert targets.tolist() == [3 + 125, 6, 8, 8, 32 + 250, 32 + 500]


def test_n_steps_reach_the_loss_and_stack():
    one, plain, stacked = (
        train(make_learner(algorithm("td3bc", n_step=n), "agem", mode=mode))["critic/weights"]
        for n, mode in ((1, "plain"), (3, "plain"), (3, "stacked"))
    )
    torch.testing.assert_close(stacked, plain, rtol=0, atol=1e-5)
    assert (one - plain).abs().max() > 1e-4


def test_dropouts_masks_have_the_right_rate_and_are_unrelated():
    layer, ones = nn.Dropout(0.25), torch.ones(400, 256)
    dropout, masks = SeededDropout([layer]), []
    for number in (0.5, 0.5 + 2**-23, -0.1):
        dropout.seed(torch.tensor(number), 0)
        masks += [layer(ones), layer(ones)]
    assert masks[0].unique().tolist() == pytest.approx([0, 4 / 3]) and masks[0].mean() == pytest.approx(1, abs=0.01)
    shifted = [masks[0].roll(steps, axis) for steps in (1, 2) for axis in (0, 1)]
    correlations = np.corrcoef([mask.flatten() for mask in masks + shifted])
    assert np.abs(correlations - np.eye(10)).max() < 0.02
    assert layer.eval()(ones).equal(ones)
