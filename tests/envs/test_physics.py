import math

import mujoco
import numpy as np
import pytest

import corlbench as cb
from corlbench_builtin.worlds.schedules import Drift, physics_at


def after_steps(env, steps=30):
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample())[0] for _ in range(steps)][-1]


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("Pendulum-v1", "g"), *(("HalfCheetah-v5", p) for p in ("mass", "friction", "gravity", "motor"))],
)
def test_drift_leads_elsewhere_and_scales_from_the_nominal_value(name, parameter):
    env = cb.make_env(name)
    nominal = after_steps(env)
    cb.set_physics(env, {parameter: 0.5})
    assert np.abs(after_steps(env) - nominal).max() > 0.01
    cb.set_physics(env, {parameter: 1})
    np.testing.assert_allclose(after_steps(env), nominal, atol=1e-9)


def test_a_heavier_model_steps_like_one_built_with_that_mass(tmp_path):
    drifted = cb.make_env("Hopper-v5", {"mass": 2})
    spec = mujoco.MjSpec.from_file(drifted.unwrapped.fullpath)
    for geom in spec.geoms:
        geom.density *= 2
    built = cb.make_env("Hopper-v5").unwrapped
    built.model = spec.compile()
    built.data = mujoco.MjData(built.model)
    np.testing.assert_allclose(after_steps(drifted), after_steps(built), atol=1e-6)


def test_cartpoles_derived_fields_follow_and_a_misspelt_parameter_is_an_error():
    pole = cb.make_env("CartPole-v1", {"masspole": 3}).unwrapped
    assert (pole.total_mass, pole.polemass_length) == pytest.approx((1.3, 0.15))
    with pytest.raises(cb.InputError, match="Did you mean 'friction'"):
        cb.make_env("Hopper-v5", {"fricton": 2})


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("linear", [1, 1.75, 4, 4]), ("sinusoidal", [1, 4, 1, 1 / 4]), ("abrupt", [1, 1, 4, 4])],
)
def test_schedules(schedule, factors):
    drift = Drift(parameter="g", schedule=schedule, to=4, period=8)
    assert [physics_at([drift], time, 0)["g"] for time in (0, 2, 8, 14)] == pytest.approx(factors)


def test_a_random_walk_depends_on_the_seed_and_time_alone_and_spreads_as_stated():
    walk = Drift(parameter="g", schedule="random-walk", to=2, period=100)
    early, late = (np.log([walk.factor(time, seed) for seed in range(1000)]) for time in (99, 100))
    assert late.std() == pytest.approx(math.log(2), rel=0.1)
    assert (late - early).std() == pytest.approx(math.log(2) / 10, rel=0.1)


@pytest.mark.parametrize(("name", "first", "second"), [("Pendulum-v1", "g", "m"), ("Hopper-v5", "gravity", "motor")])
def test_a_parameter_that_is_left_out_goes_back_to_nominal(name, first, second):
    used = cb.make_env(name)
    for physics in ({second: 0.5}, {}):
        cb.set_physics(used, {first: 2})
        cb.set_physics(used, physics)
        np.testing.assert_allclose(after_steps(used), after_steps(cb.make_env(name, physics)), atol=1e-9)
