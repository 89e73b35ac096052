import d3rlpy
import gymnasium as gym
import pytest

import corlbench as cb
from corlbench.plugin.registry import Registry


def test_its_iql_learns_pendulum_beside_ours(tmp_path):
    scenario = {
        "seeds": 1,
        "algorithms": ["iql", "d3rlpy-iql"],
        "stream": {"env": "Pendulum-v1", "stages": [{"generate": "random", "transitions": 20_000}]},
        "budget": {"updates_per_stage": 3000},
        "training": {"hidden": [64, 64], "learning_rate": 3e-3, "polyak": 0.05, "discount": 0.95},
        "engine": {"mode": "stacked"},
    }
    returns = cb.run(scenario, tmp_path).scores.set_index(["algorithm", "stage"])["return"]
    assert returns["d3rlpy-iql", 1] > returns["d3rlpy-iql", 0] + 400 and returns["iql", 1] > returns["iql", 0] + 400


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_files_that_d3rlpy_writes_load_with_its_own_counts(tmp_path, name):
    env = gym.make(name)
    buffer = d3rlpy.dataset.create_infinite_replay_buffer(env=env)
    random = d3rlpy.algos.DiscreteRandomPolicyConfig if name == "CartPole-v1" else d3rlpy.algos.RandomPolicyConfig
    random().create().collect(env, buffer, n_steps=450, show_progress=False)
    with (tmp_path / "log.h5").open("w+b") as file:
        buffer.dump(file)
    episodes = cb.LogData(file=tmp_path / "log.h5", readers=Registry(only="readers").all("reader")).log().episodes
    assert episodes.lengths.tolist() == [
        episode.transition_count for episode in buffer.episodes if episode.transition_count
    ]
    assert episodes.returns[0] == pytest.approx(buffer.episodes[0].compute_return(), rel=1e-5)
