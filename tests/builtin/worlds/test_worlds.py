import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import corlbench_builtin.streams  # noqa: F401 - it registers the environments
from corlbench_builtin.worlds import WORLDS, diabetes, patient, reacher
from corlbench_builtin.worlds.recommender import Recommender
from corlbench_builtin.worlds.world import Lanes


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", WORLDS)
def test_each_passes_gymnasiums_checker(name):
    check_env(gym.make(name).unwrapped, skip_render_check=True)


def test_vector_and_serial_play_agree_on_episodes_of_unequal_length():
    vector, seeds = gym.make_vec("corlbench/Reacher-v0", 3, speed=50), [4, 9, 2]
    assert type(vector).__name__ == "VectorWorld"
    vector.reset(seed=seeds)
    steps = [vector.step(np.zeros(3, int)) for _ in range(80)]
    endings = set()
    for lane, seed in enumerate(seeds):
        env, ended = gym.make("corlbench/Reacher-v0", speed=50), False
        env.reset(seed=seed)
        for time, step in enumerate(steps):
            own = (env.reset()[0], 0, False, False) if ended else env.step(0)[:4]
            np.testing.assert_equal(own, tuple(column[lane] for column in step[:4]))
            if ended := own[2] or own[3]:
                endings.add((time, own[2]))
    assert {terminated for _, terminated in endings} == {True, False} and len(endings) > 6


@pytest.mark.parametrize(("speed", "best"), list(enumerate([0.7203, 0.4515, 0.2782, 0.3500, 0.3498])))
def test_the_recommenders_oracle_has_its_worked_mean(speed, best):
    assert Recommender(speed).oracle(Lanes(np.zeros(1000), np.arange(1000))).mean() == pytest.approx(best, abs=1e-4)


def test_a_reacher_action_is_three_moves_that_slip_stop_at_walls_and_find_the_goal():
    steady, slip = [1, 0, 0], [0, 1, 0.5]
    starts = np.array([[0.5, 0.5], [0.5, 0.5], [0.93, 0.5], [0.5, 0.9]])
    noise = np.array([steady * 3, steady + slip + steady, steady * 2 + slip, steady * 3])
    lanes = Lanes(np.zeros(4), np.zeros(4))
    positions, rewards, ended = reacher.Reacher(2).step(lanes, starts, np.array([3, 2, 1, 0]), noise)
    size = 0.045 / 1.415
    np.testing.assert_allclose(positions, [[0.365, 0.5], [0.5 + size, 0.41 + size / 2], [0.975, 0.5], [0.5, 0.945]])
    assert rewards.tolist() == [-0.5, -0.5, -0.5, 99.5] and ended.tolist() == [False, False, False, True]


def test_a_played_episode_is_zero_after_its_end_and_keeps_its_last_observation():
    world = reacher.Reacher(0)

    def upwards(_, uniform):
        return np.zeros(uniform.shape[:2], int), np.full(uniform.shape[:2], -1.0)

    played = world.play(upwards, (0,), 0, world.randomness((0,), 0, "test", 50))
    arrived = np.abs(played.last_observations - [0.5, 0.95]).max(2) <= reacher.GOAL_HALF_WIDTH
    assert 0 < arrived.mean() < 1 and (played.terminated == arrived).all()
    assert (played.rewards.sum(2) == 100 * arrived - 0.5 * played.alive.sum(2)).all()
    assert played.alive[~arrived].all() and (played.last_observations[..., 1] > 0.9).all()
    assert (played.log_probs == -1.0 * played.alive).all() and not played.observations[~played.alive].any()


@pytest.mark.parametrize("episode", [0, 400, 900])
def test_the_reachers_oracle_is_what_its_own_policy_earns(episode):
    world = reacher.Reacher(2)
    tables = iter(reacher.action_values(reacher.goal_cells(world.goals(np.array(episode)))))

    def greedy(observations, uniform):
        x, y = np.abs(observations[0, :, :, None] - reacher._GRID).argmin(2).T
        return next(tables)[:, x, y].argmax(0)[None], uniform[..., 0]

    earned = world.play(greedy, (0,), episode, world.randomness((0,), episode, "test", 4000)).rewards.sum(2).mean()
    assert world.oracle(Lanes(np.zeros(1), np.array([episode]))).item() == pytest.approx(earned, abs=1.5)


def test_the_patient_follows_simglucose():
    """Its glucose every two hours, from tests/benchmarks/beside_simglucose.py."""
    expected = [
        [160.84, 221.47, 297.47, 312.79, 37.57, 16.42, 118.95, 137.81, 178.83, 216.29, 164.73, 179.12],
        [147.48, 162.41, 178.71, 273.25, 277.2, 240.0, 353.63, 271.77, 200.31, 389.41, 323.78, 233.96],
    ]
    meals = np.zeros(patient.MINUTES)
    meals[[420, 720, 1080]] = 45, 70, 80
    for parameters, state, glucose in zip(patient.PARAMETERS, patient.INITIAL_STATES, expected, strict=True):
        log = patient.simulator()(parameters, state, meals, np.zeros(481), 6.0, 20.0)
        assert log[0, 119::120] == pytest.approx(glucose, abs=0.2)
        reading = log[1, 420:423].mean()
        assert log[2, :700].sum() == pytest.approx(15 / 6 + (reading > 150) * (reading - 140) / 20)


def test_no_action_beats_the_diabetes_oracle_and_some_come_close():
    world, lanes = diabetes.Diabetes(2), Lanes(np.full(400, 3), np.full(400, 137))
    actions = 1 / np.random.default_rng(0).uniform(1 / diabetes.HIGH, 1 / diabetes.LOW, (400, 2))
    rewards, best = world.step(lanes, None, actions, None)[1], world.oracle(lanes)[0]
    assert best - 1 < rewards.max() < best + 0.1
