"""The buffer and the draws from it, against a plain list of all that was ever stored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corlbench.engine.batch import row_size
from corlbench.engine.buffer import Buffer
from corlbench.engine.collecting import Steps
from corlbench.engine.memory import Memory
from corlbench.engine.online_sources import ReplaySource, RolloutSource, with_span
from corlbench.engine.sampling import weight_runs
from helpers import SPEC

ACTION, NEXT_ACTION, REWARD = 3, 8, 10


def numbered(first, is_last):
    """Every entry of a row is its step's number."""
    numbers = first + np.arange(len(is_last), dtype=float)
    return Steps(np.tile(numbers[:, None], row_size(SPEC)), np.array(is_last, bool))


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=7), min_size=1, max_size=12), st.integers(1, 20))
def test_it_holds_the_latest_steps_with_their_episodes(rounds, capacity):
    buffer, flags = Buffer(2, SPEC, capacity), []
    buffer.make_room(sum(map(len, rounds)), 7)
    mirror = buffer.rows.copy()
    for is_last in rounds:
        changed = buffer.append(1, numbered(len(flags), is_last))
        mirror[changed] = buffer.rows[changed]
        flags += is_last
    steps = np.arange(len(flags))[-capacity:]
    held = mirror[buffer.row_of(1, steps)]
    assert buffer.held.tolist() == [0, len(steps)] and held[:, ACTION].tolist() == steps.tolist()
    assert held[:, NEXT_ACTION].tolist() == [step + (not flags[step] and step < steps[-1]) for step in steps]

    episodes = [e for e in np.split(np.arange(len(flags)), np.flatnonzero(flags) + 1) if len(e) and e[-1] >= steps[0]]
    counted = episodes if flags[-1] or len(episodes) == 1 else episodes[:-1]
    _, count, columns = buffer.trajectories(1)
    found = {name: column[:count] for name, column in columns.items()}
    assert found["returns"].tolist() == [episode.sum() for episode in counted]
    assert found["lengths"].tolist() == [(episode >= steps[0]).sum() for episode in counted]
    assert found["whole_lengths"].tolist() == list(map(len, counted))


def drawn_steps(source, buffer, shape, blocks=1):
    rows = np.concatenate([source.choose(0, 0, block, shape)["rows"] for block in range(blocks)])
    return buffer.rows[rows, REWARD].astype(int)


@pytest.mark.parametrize("capacity", [100, 45, 40, 8])
def test_steps_that_came_after_the_weighing_are_drawn_as_often_as_the_others(capacity):
    buffer = Buffer(1, SPEC, capacity)
    buffer.make_room(50, 40)
    buffer.append(0, numbered(0, [False] * 40))
    weights = with_span({"knots": weight_runs(np.ones(buffer.held[0]))}, buffer, 0, buffer.held[0])
    buffer.append(0, numbered(40, [False] * 10))
    steps = drawn_steps(ReplaySource((0,), Memory((0,), SPEC, "cpu"), buffer, [weights]), buffer, (400, 500))
    shares, held = np.bincount(steps.ravel(), minlength=50) / steps.size, min(capacity, 50)
    np.testing.assert_allclose(shares, (np.arange(50) >= 50 - held) / held, rtol=0.07)


@pytest.mark.parametrize("batch", [9, 75, 120])
def test_an_epoch_has_each_step_once_and_its_own_notes(batch):
    buffer = Buffer(1, SPEC, 30)
    buffer.make_room(30, 30)
    buffer.append(0, numbered(0, [False] * 30))
    source = RolloutSource((0,), Memory((0,), SPEC, "cpu"), buffer, [{"knots": weight_runs(np.ones(30))}])
    source.notes = [{"twice": 2 * np.arange(30)}]
    epochs = drawn_steps(source, buffer, (50, batch), blocks=2).reshape(-1, 30)
    assert (np.sort(epochs) == np.arange(30)).all() and len(np.unique(epochs, axis=0)) == len(epochs)
    drawn = source.choose(0, 0, 0, (50, batch))
    np.testing.assert_array_equal(drawn["notes/twice"], 2 * buffer.rows[drawn["rows"], REWARD])
