"""Small data, learners and scenarios for the tests."""

import attrs
import gymnasium as gym
import numpy as np

import corlbench as cb
from corlbench.engine.scaling import Scaler
from corlbench.engine.strategy import needs_of
from corlbench_builtin.algorithms import corlbench_algorithms
from corlbench_builtin.strategies import corlbench_strategies

EVERY_ALGORITHM, STRATEGIES = corlbench_algorithms(), corlbench_strategies()
ALGORITHMS = {name: cls for name, cls in EVERY_ALGORITHM.items() if not cls.on_policy}
"""Those that learn from datasets."""
SPEC = cb.Spec(gym.spaces.Box(-np.inf, np.inf, (3,)), gym.spaces.Box(-1, 1, (2,)))
TASKS = cb.Spec(gym.spaces.Box(-np.inf, np.inf, (6,)), SPEC.action_space, tasks=("a", "b", "c"))
UNSCALED = cb.Scaling(observation_mean=0, observation_std=1, reward_scale=1)
AS_IS = Scaler(SPEC, UNSCALED)
SMALL = {"eiql": {"value_networks": 3}, "sac-n": {"critics": 3}, "edac": {"critics": 3}, "cql": {"samples": 2}}
SMALL |= {"rlpd": {"critics": 3, "updates_per_step": 2}, "ppo": {"rollout_steps": 24, "epochs": 2}}
SMALL |= {"redo": {"every": 2, "threshold": 0.5}, "continual-backprop": {"every": 2, "maturity": 0, "rate": 0.05}}
SMALL |= {"fql": {"flow_steps": 2}, "dt": {"context": 3, "heads": 2}}
SMALL["generative-replay"] = {"hidden": (8,), "transitions": 50}

PENDULUM = """\
name = "tiny"
seeds = 2
algorithms = ["iql"]
strategies = ["naive", "replay"]

[stream]
kind = "datasets"
env = "Pendulum-v1"
stages = [{ generate = "random", transitions = 800, shards = 2 }]

[budget]
updates_per_stage = 10
memory_transitions = 300

[training]
hidden = [8]
batch_size = 16

[evaluation]
episodes = 1

[engine]
precision = "fp32"
mode = "plain"
"""


def episodes(lengths=(20, 20, 20), seed=0, **columns):
    random, lengths = np.random.default_rng(seed), np.array(lengths)
    steps = lengths.sum()
    made = {
        "observations": random.normal(size=(steps + len(lengths), 3)).astype(np.float32),
        "actions": random.uniform(-1, 1, (steps, 2)).astype(np.float32),
        "rewards": random.normal(size=steps).astype(np.float32),
        "lengths": lengths,
        "terminated": np.arange(len(lengths)) % 2 == 0,
    }
    return cb.Episodes(**made | columns)


def algorithm(name, **settings):
    return EVERY_ALGORITHM[name](**{"hidden": (8, 8), "batch_size": 16} | SMALL.get(name, {}) | settings)


def in_task(data, task):
    """With the task's id, as a stream of `TASKS` gives it."""
    ids = np.tile(np.eye(3, dtype=np.float32)[task], (len(data.observations), 1))
    return attrs.evolve(data, observations=np.hstack([data.observations, ids]))


def stage_of(learner, index, data):
    """For a learner that is told its task, data without an id is from each task in turn."""
    spec = learner._setup.spec
    if not spec.tasks:
        return cb.Stage(index, data, future=lambda: data[1:])
    data = data if data.observations.shape[1] == spec.observation_size else in_task(data, (index - 1) % 3)
    return cb.Stage(index, data, int(spec.task_of(data.observations[0])))


def make_learner(method="iql", *strategies, updates=4, memory=30, trajectories=None, **setup):
    method = algorithm(method) if isinstance(method, str) else method
    defaults = {
        "spec": SPEC,
        "seeds": (0,),
        "mode": "plain",
        "scaling": UNSCALED,
        "budget": cb.Budget(updates_per_stage=updates, memory_transitions=memory, memory_trajectories=trajectories),
        "strategies": tuple(STRATEGIES[s](**SMALL.get(s, {})) if isinstance(s, str) else s for s in strategies),
    }
    if "tasks" in needs_of(defaults["strategies"]):
        defaults |= {"spec": TASKS, "stages": 3}
    if "future" in needs_of(defaults["strategies"]):
        defaults["spec"] = attrs.evolve(SPEC, shows_future=True)
    setup = cb.Setup(**defaults | setup)
    method.check(setup)
    return method.learner(setup)


def train(learner, *stages, first=1):
    """Train on the given stages, or on two random ones, and return the learner's tensors."""
    for index, data in enumerate(stages or (episodes(seed=1), episodes(seed=2)), first):
        list(learner.learn(stage_of(learner, index, data)))
    return tensors(learner)


def tensors(learner):
    return learner.state_dict()["tensors"]
