import gymnasium as gym
import minari
import numpy as np
import pytest

import corlbench as cb
from commands import command
from corlbench.data.behaviour import SHIPPED, BehaviourPolicy, roll_out, uniform_behaviour
from corlbench.envs.rollout import play
from corlbench_builtin.streams.datasets import D4RL_REFERENCES


def quiet(*_):
    pass


def test_a_generated_dataset_is_a_real_minari_dataset_with_each_reward_on_its_row():
    data = cb.data.GeneratedData("Pendulum-v1", "random", 500)
    data.prepare(quiet)
    assert data.dataset.id in minari.list_local_datasets()
    dataset = minari.load_dataset(data.dataset.id)
    assert (dataset.total_episodes, dataset.total_steps) == (3, 600)
    assert dataset.recover_environment().spec.id == "Pendulum-v1"
    for episode in dataset:
        cos, sin, speed = episode.observations[:-1].T
        formula = -(np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * episode.actions[:, 0] ** 2)
        np.testing.assert_allclose(episode.rewards, formula, atol=1e-4)
        assert episode.truncations.tolist() == [False] * 199 + [True] and not episode.terminations.any()
    assert data.load().actions.max() > 1.9


def test_generating_is_repeatable_and_depends_on_the_seed():
    hashes = [cb.data.GeneratedData("Hopper-v5", "random", 200, s).episodes(quiet).content_hash() for s in (0, 0, 1)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_dataset_is_generated_once(monkeypatch):
    data = cb.data.GeneratedData("Pendulum-v1", "random", 200)
    data.prepare(quiet)
    monkeypatch.setattr(cb.data.GeneratedData, "episodes", None)
    data.prepare(quiet)
    assert data.load().transitions == 200


def test_side_by_side_and_serial_collection_agree_on_episodes_of_unequal_length():
    envs = [cb.make_env("Hopper-v5") for _ in range(4)]
    behaviour = uniform_behaviour(envs[0].action_space)
    together = cb.Episodes.join(roll_out(behaviour, envs, range(4), 0))
    serial = cb.Episodes.join([roll_out(behaviour, envs, range(n, n + 1), 0)[0] for n in range(4)])
    assert len(set(together.lengths)) > 1 and together.terminated.all()
    assert together.content_hash() == serial.content_hash()


def test_returns_equal_those_of_a_plain_gymnasium_loop():
    env, total, done = gym.make("Hopper-v5"), 0.0, False
    observation, _ = env.reset(seed=11)
    while not done:
        observation, reward, terminated, truncated, _ = env.step(np.tanh(observation[:3]))
        total, done = total + reward, terminated or truncated
    (episode,) = play([cb.make_env("Hopper-v5")], [11], lambda observations: np.tanh(observations[:, :3]))
    assert episode.returns.item() == pytest.approx(total)


def test_evaluation_starts_are_a_seeds_own():
    def returns(seeds, episodes):
        policy = cb.Policy(seeds, lambda observations: np.zeros((*observations.shape[:2], 1)))
        return cb.Evaluator("Pendulum-v1").returns(policy, episodes)

    both = returns((0, 1), 18)
    assert len(np.unique(both)) == 36
    np.testing.assert_array_equal(returns((1,), 2)[0], both[1, :2])


@pytest.mark.parametrize("robot", D4RL_REFERENCES)
def test_shipped_policies_return_what_they_state_and_a_third_of_the_expert(robot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = BehaviourPolicy.load(SHIPPED / f"{robot}-v5-medium.safetensors")
    returns = cb.Episodes.join(roll_out(policy, [cb.make_env(f"{robot}-v5") for _ in range(16)], range(16), 9)).returns
    assert returns.mean() == pytest.approx(policy.about["mean_return"], abs=policy.about["std_return"])
    assert policy.about["mean_return"] >= D4RL_REFERENCES[robot][1] / 3
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_trained_policy_learns_and_generates_data(tmp_path):
    out = tmp_path / "swing.safetensors"
    options = ["--steps", 30_000, "--check-every", 3000, "--target-return", -400, "--width", 32, "--out", out]
    trained = command("data", "train-policy", "Pendulum-v1", "--learning-rate", 3e-3, *options)
    assert trained.returncode == 0, trained.stderr
    generated = command("data", "generate", "Pendulum-v1", out, "--transitions", 4000)
    assert cb.data.MinariData(generated.stdout.strip()).load().returns.mean() > -600  # random returns about −1200
    again = command("data", "train-policy", "Pendulum-v1", *options)
    assert again.returncode == 2 and "exists already" in again.stderr
