import numpy as np
import pytest

import corlbench as cb
import corlbench_builtin.streams  # noqa: F401 - it registers the environments


def test_the_goal_and_the_controls_turn_with_their_factors():
    env = cb.make_env("corlbench/Chase-v0", {"bearing": 1.25, "steering": 1.5})
    start = env.reset(seed=3)[0]
    position, reward, *_ = env.step(np.array([0.5, -0.25]))
    assert position == pytest.approx(start + np.array([-0.1, 0.05]))
    assert reward == pytest.approx(-np.hypot(position[0], position[1] - 0.7))


def test_a_robots_own_attribute_drifts_beside_its_physics():
    name = cb.EnvSettings(id="corlbench/CheetahVel-v0", kwargs={"speed": 1.5}).register()
    env, nominal = cb.make_env(name, {"speed": 2, "mass": 3}), cb.make_env(name)
    assert env.unwrapped.speed == 3
    assert env.unwrapped.model.body_mass == pytest.approx(3 * nominal.unwrapped.model.body_mass)
    cb.set_physics(env, {})
    assert env.unwrapped.speed == 1.5
