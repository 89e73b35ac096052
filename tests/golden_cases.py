"""A tiny fp32 run of everything that is known by its version alone.

`python tests/golden_cases.py` stores the values of new cases and new versions. It changes no other.
"""

import functools
import json
import os
import tempfile
from pathlib import Path

import attrs
import gymnasium as gym
import mujoco
import numpy as np
import torch

import corlbench as cb
import pool_helpers
from corlbench.engine.backend.hardware import one_core
from corlbench.plugin.registry import Registry
from corlbench.runner.plan.identity import PROTOCOL
from corlbench.util.settings import build
from corlbench_builtin.estimates.evidence import Evidence
from corlbench_builtin.estimates.scoring import Scoring
from corlbench_builtin.streams.tasks import TaskStream
from corlbench_builtin.worlds import WORLDS, locomotion
from helpers import SPEC, algorithm, episodes, make_learner, stage_of, train

STORED = Path(__file__).with_name("golden") / "values.json"
REGISTRY = Registry(installed=False)
ROBOTS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
ONLINE = {"kind": "datasets", "keys": {"env": "Pendulum-v1", "stages": [{"online": 30}]}}
DRIFT = {"kind": "drift", "keys": {"env": "recommender", "episodes": 20}}
PHYSICS = {"mass": 1.2, "friction": 0.5, "gravity": 0.9, "motor": 0.8}


@attrs.frozen
class Case:
    version: str
    compute: object

    def values(self):
        return np.concatenate([np.ravel(piece) for piece in self.compute()]).astype(float)


def agree(found, stored):
    return len(found) == len(stored) and np.allclose(found, stored, rtol=2e-4, atol=2e-4)


def trained(name, *strategies):
    rate, updates = (1e-3, 55) if "average" in strategies else (0.01, 12)  # it takes an actor every 50 updates
    learner = make_learner(algorithm(name, learning_rate=rate), *strategies, updates=updates, memory=80)
    # Better data and then worse, from two behaviours, so that the strategies which go by return have a choice.
    for index, (reward, action) in enumerate([(0, -0.7), (1, 0.7), (-1, -0.7)], 1):
        data = episodes([10] * 8, seed=index)
        train(
            learner, attrs.evolve(data, rewards=data.rewards + reward, actions=action + data.actions / 4), first=index
        )
    probe = stage_of(learner, 1, episodes([3]))
    measured = [value for key, value in learner.measurements(probe).items() if key.startswith(("memory", "probe"))]
    return learner.act(probe.episodes.observations[None]), *measured


def online(name, stream):
    stream = build(REGISTRY.get("stream kind", stream["kind"]), stream["keys"]).with_readers({})
    budget = cb.Budget(updates_per_stage=3, memory_transitions=40)
    setup = cb.Setup(spec=stream.spec, seeds=(0,), stages=len(stream), budget=budget, mode="plain")
    learner = algorithm(name, learning_rate=0.01, **({} if name == "ppo" else {"warm_up": 5})).learner(setup)
    for index in range(1, len(stream) + 1):
        list(learner.learn(stream.stage(index, cb.Policy((0,), learner.act, learner.explore))) or ())
    return [learner.state_dict()["tensors"]["actor/weights"][0, -12:]]


def on_policy(name):
    stream = build(REGISTRY.get("stream kind", "drift"), {"env": "seasonal-recommender", "episodes": 40, "speed": 1})
    method = REGISTRY.get("algorithm", name)()
    learner = method.learner(cb.Setup(spec=stream.spec, seeds=(0,), stages=len(stream)))
    for index in range(1, len(stream) + 1):
        list(learner.learn(stream.stage(index, cb.Policy((0,), learner.act, learner.explore))) or ())
    _, log_probs = learner.explore(np.zeros((1, 9), int), np.linspace(0.05, 0.95, 9)[None, :, None])
    tensors = [value for value in learner.state.values() if isinstance(value, torch.Tensor)]
    return log_probs, [value.double().nan_to_num(0, 0, 0).abs().mean() for value in tensors]


def forecast(cls):
    return [cls().weights(np.arange(12), 12).numpy()]


def relabelled():
    """The other strategies' data is too little to show a change."""
    pool = pool_helpers.pool_of(*(pool_helpers.data(reward=0.2 * stage, luck=0.02, seed=stage) for stage in range(5)))
    return [REGISTRY.get("strategy", "forecast")().rewards(pool)[::150]]


def played(name):
    env, seen = gym.make(name, disable_env_checker=True), []
    env.action_space.seed(0)
    for episode in range(3):
        seen.append(env.reset(seed=0, options={"episode": 150 * episode})[0])
        for _ in range(12):
            observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                break
        seen += [observation, reward]
    return seen


def generated(env, behaviour, physics=None, steps=5):
    data = cb.data.GeneratedData(env, behaviour, 1, physics=physics or {}).episodes(lambda *_: None)
    return data.observations[steps, :8], data.actions[steps], data.rewards[:steps]


def scored(kind, **settings):
    stream = build(REGISTRY.get("stream kind", kind), settings).with_readers({})
    stream.prepare(lambda *_: None)
    damping = cb.Policy(
        (0,), lambda seen: -seen[..., -1:], lambda seen, u: ((5 * u[..., 0]).astype(int), 0 * u[..., 0])
    )
    return stream.stage(2, damping).episodes.rewards.sum(), *(
        v for v in stream.evaluate(2, damping, 2).values() if np.asarray(v).dtype.kind != "U" and not np.isnan(v).all()
    )


def estimated(length):
    """Logs so small that the models' few updates do not magnify the last bits."""
    log = episodes([length] * (160 // length), terminated=np.ones(160 // length, bool))
    scoring = Scoring(Evidence.of(SPEC, [log], 0.5))
    columns = scoring.columns(cb.Policy((0,), lambda seen: np.tanh(seen[..., :2])))
    return columns["estimate"], columns["estimate_error"]


def whole_run():
    """The scales, the sampling, the memory, the evaluation and the records."""
    stages = [episodes([10] * 6, seed=seed, terminated=np.full(6, seed == 2)) for seed in range(3)]
    stages = [
        attrs.evolve(d, observations=d.observations * 2**n + n, rewards=d.rewards * 2**n + 5)
        for n, d in enumerate(stages)
    ]
    scenario = {
        "seeds": 1,
        "algorithms": [{"name": "iql", "hidden": [8], "batch_size": 16, "learning_rate": 0.01}],
        "strategies": ["replay+l2"],
        "stream": {"stages": [{"data": data} for data in stages], "actions": {"low": -1, "high": 1}},
        "budget": {"updates_per_stage": 8, "memory_transitions": 25},
        "evaluation": {"probe_stage": 1},
        "engine": {"precision": "fp32"},
    }
    with tempfile.TemporaryDirectory() as folder:
        records = cb.run(scenario, folder, workers=1, device="cpu", progress=False).records
        actions = cb.load_policy(folder)(stages[0].observations[:3])
    return records[["probe_q", "probe_v", "memory_transitions"]].to_numpy(), actions


def cases():
    found = {"protocol": (1, whole_run)}
    for name, stream in {"in online stages": ONLINE, "under drift": DRIFT}.items():
        found[f"protocol {name}"] = 1, functools.partial(online, "sac", stream)
    for name, cls in REGISTRY.all("algorithm").items():
        run = trained if issubclass(cls, cb.Algorithm) else on_policy
        run = functools.partial(online, stream=ONLINE) if issubclass(cls, cb.OnPolicyAlgorithm) else run
        found[f"algorithm {name}"] = cls.version, functools.partial(run, name)
    for name, cls in REGISTRY.all("strategy").items():
        found[f"strategy {name}"] = cls.version, functools.partial(trained, "iql", name)
    found["strategy forecast"] = REGISTRY.get("strategy", "forecast").version, relabelled
    for name, cls in REGISTRY.all("forecaster").items():
        found[f"forecaster {name}"] = cls.version, functools.partial(forecast, cls)
    for name in sorted(name for name in gym.registry if name.startswith("corlbench/")):
        if locomotion.__name__ in str(gym.spec(name).entry_point):  # its values depend on MuJoCo's version
            continue
        version = (WORLDS.get(name) or type(gym.make(name).unwrapped)).version
        found[f"environment {name}"] = version, functools.partial(played, name)
    streams = {
        "datasets": {
            "env": "Pendulum-v1",
            "holdout": 0.5,
            "stages": [{"generate": "random", "transitions": 800, "shards": 2}],
        },
        "drift": {"env": "recommender", "episodes": 3},
        "drifting-datasets": {
            "env": "Pendulum-v1",
            "datasets": 2,
            "size": 200,
            "drift": [{"parameter": "m", "schedule": "linear", "to": 2, "period": 4}],
        },
    }
    for name, cls in REGISTRY.all("stream kind").items():
        found[f"stream {name}"] = cls.version, functools.partial(scored, name, **streams[name])
    heavy = {"id": "Pendulum-v1", "kwargs": {"g": 15}}
    stages = [{"env": env, "generate": "random", "transitions": 200} for env in ("Pendulum-v1", heavy)]
    found["stream of tasks"] = TaskStream.version, functools.partial(scored, "datasets", stages=stages, task_ids=False)
    for family, task in {
        "CheetahVel": {"speed": 1},
        "AntDir": {"degrees": 90},
        "CheetahPhysics": {"world": "heavy"},
    }.items():
        env = cb.EnvSettings(id=f"corlbench/{family}-v0", kwargs=task).register()
        found[f"data of {family} on mujoco {mujoco.__version__}"] = (
            cb.make_env(env).unwrapped.version,
            functools.partial(generated, env, "poor"),
        )
    for length in (1, 8):
        found[f"estimates from episodes of length {length}"] = Scoring.version, functools.partial(estimated, length)
    found["data of the maze"] = 1, functools.partial(generated, "corlbench/PointMaze-v0", "middle-leg")
    for robot in ROBOTS:
        found[f"data of {robot} on mujoco {mujoco.__version__}"] = (
            1,
            functools.partial(generated, robot, "medium", PHYSICS),
        )
    return {name: Case(f"{version} under protocol {PROTOCOL}", compute) for name, (version, compute) in found.items()}


if __name__ == "__main__":
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    with tempfile.TemporaryDirectory() as scratch, one_core():
        os.environ["MINARI_DATASETS_PATH"] = os.environ["CORLBENCH_CACHE"] = scratch
        for name, case in cases().items():
            if stored.get(name, {}).get("version") != case.version:
                stored[name] = {"version": case.version, "values": [float(f"{value:.6g}") for value in case.values()]}
                print(f"Stored {name}, version {case.version}")
    STORED.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(stored.items())) + "\n}\n"
    )
