import json
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import corlbench as cb
from commands import command
from helpers import episodes

SMALL = {"seeds": 2, "training": {"hidden": [16], "learning_rate": 1e-2}, "engine": {"precision": "fp32"}}
STANDALONE = """
import json, sys
sys.modules["corlbench"] = sys.modules["corlbench_builtin"] = None
import numpy as np, onnxruntime
session, given = onnxruntime.InferenceSession(sys.argv[1] + ".onnx"), json.loads(sys.argv[2])
inputs = {i.name: np.array(given[i.name], np.int64 if "int" in i.type else np.float32) for i in session.get_inputs()}
import torch
program = torch.export.load(sys.argv[1] + ".pt2").module()
print(json.dumps([session.run(None, inputs)[0].tolist(), program(*map(torch.tensor, inputs.values())).tolist()]))
"""


class Gearbox(gym.Env):
    """The paying action is the gear, but only while the speed is positive."""

    observation_space = gym.spaces.Dict({"speed": gym.spaces.Box(-1, 1, (2,)), "gear": gym.spaces.Discrete(3, start=1)})
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {
            "speed": self.np_random.uniform(-1, 1, 2).astype(np.float32),
            "gear": self.np_random.integers(1, 4),
        }
        return self.seen, {}

    def step(self, action):
        reward = float(action == self.seen["gear"] * (self.seen["speed"][0] > 0))
        return self.reset()[0], reward, False, False, {}


gym.register("Gearbox-v0", Gearbox, max_episode_steps=20)
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as a script's classes are


def standalone(policy, folder, **inputs):
    policy.export(folder / "policy.pt2")
    arguments = [folder / "policy", json.dumps({name: values.tolist() for name, values in inputs.items()})]
    done = subprocess.run([sys.executable, "-c", STANDALONE, *arguments], capture_output=True, text=True, check=True)
    return np.array(json.loads(done.stdout))


@pytest.mark.slow
def test_scales_and_bounds_survive_loading_and_export(tmp_path):
    data = episodes([50] * 10)
    observations = data.observations * 20 + 1000
    actions = 70 + 10 * np.sign(observations[data.observation_of_step, :2] - 1000)
    stream = {"stages": [{"data": episodes([50] * 10, observations=observations, actions=actions)}]}
    stream["actions"] = {"low": 0, "high": 100}
    cb.run(SMALL | {"algorithms": ["bc"], "stream": stream, "budget": {"updates_per_stage": 300}}, tmp_path, workers=1)
    policy, seen = cb.load_policy(tmp_path, seed=1), np.array([[1030.0, 970, 1000], [970, 1030, 990], [1001, 999, 0]])
    assert policy(seen)[:2] == pytest.approx(np.array([[80, 60], [60, 80]]), abs=8)
    assert policy(seen[0]) == pytest.approx(policy(seen)[0])
    assert not np.allclose(cb.load_policy(tmp_path)(seen), policy(seen))
    assert command("export", tmp_path, "--seed", 1).returncode == 0
    assert standalone(policy, tmp_path, observation=seen) == pytest.approx(np.stack([policy(seen)] * 2), abs=1e-3)


@pytest.mark.slow
def test_dict_observations_and_discrete_actions_from_data_to_export(tmp_path):
    stream = {"env": "Gearbox-v0", "stages": [{"generate": "random", "transitions": 2000}]}
    iql = {"name": "iql", "discount": 0, "polyak": 0.2}
    scenario = SMALL | {"algorithms": ["bc", iql], "stream": stream, "budget": {"updates_per_stage": 400}}
    results = cb.run(scenario, tmp_path, workers=2)
    policy = cb.load_policy(tmp_path)
    assert policy.label.startswith("iql") and results.leaderboard["lst"][0] > 18
    seen = {"gear": np.array([1, 2, 3, 3]), "speed": np.array([[0.8, 0], [0.8, 0], [0.8, 0], [-0.8, 0]])}
    assert policy(seen).tolist() == [1, 2, 3, 0] and policy({"gear": 2, "speed": [0.5, 0.5]}) == 2
    policy.export(tmp_path / "policy.onnx")
    assert standalone(policy, tmp_path, **seen).tolist() == [[1, 2, 3, 0]] * 2
    with pytest.raises(cb.InputError, match="no entry 'gear'"):
        policy({"speed": [0, 0]})
    with pytest.raises(cb.InputError, match="unknown algorithm 'cql'"):
        cb.load_policy(tmp_path, "cql")


def test_a_method_with_its_own_loop_loads_but_does_not_export(tmp_path):
    cb.run("recommender", tmp_path, algorithms=["pro-ols"], seeds=2, set={"stream.episodes": 20}, workers=1)
    policy = cb.load_policy(tmp_path)
    assert policy.spec.action_space.contains(policy(policy.spec.observation_space.sample()))
    with pytest.raises(cb.InputError, match="training loop of its own"):
        policy.export(tmp_path / "policy.onnx")
