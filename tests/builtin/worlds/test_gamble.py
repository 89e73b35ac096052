import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import corlbench as cb
from corlbench.plugin.registry import Registry
from corlbench.scenario.loading import load
from corlbench_builtin.worlds import gamble


def test_it_passes_gymnasiums_checker():
    check_env(cb.make_env(gamble.ID).unwrapped, skip_render_check=True)


def test_the_references_are_the_returns_of_random_stakes_and_of_the_best(monkeypatch):
    monkeypatch.setattr(gamble, "LUCK", 0)
    random = cb.data.GeneratedData(gamble.ID, "random", 10_000, seed=77).episodes(lambda *_: None).returns
    best = cb.Evaluator(gamble.ID).returns(cb.Policy((0,), lambda edges: edges / 2), 300)
    low, high = load("gamble-luck", Registry()).streams[0].reference_returns()
    assert random.mean() == pytest.approx(low, abs=0.15) and best.mean() == pytest.approx(high, abs=0.05)


def test_the_best_episodes_stake_too_much():
    data = cb.data.GeneratedData(gamble.ID, "random", 10_000).episodes(lambda *_: None)
    top = data.take(np.argsort(data.returns)[-50:])
    assert np.square(top.actions).mean() > 3 / 12  # the best policy's mean square is 1/12
