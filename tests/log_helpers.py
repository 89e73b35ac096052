"""Small logs for the tests."""

import numpy as np
import pandas as pd

import corlbench as cb
from corlbench import api
from corlbench.plugin.registry import Registry

READERS = Registry(only=["readers"]).all("reader")


def read(source, **options):
    where = {"file": source} if hasattr(source, "exists") else {"data": source}
    return cb.LogData(readers=READERS, **where, **options).log()


def table(lengths=(4, 3, 5), terminated=(True, False, True)):
    """The first observation is 100·episode + step. Each episode begins five days after the one before."""
    rows = [
        {
            "episode": episode,
            "time": pd.Timestamp("2024-01-10 08:00") + pd.Timedelta(days=5 * episode, minutes=step),
            "obs_0": 100.0 * episode + step,
            "obs_1": -1.25 * step,
            "action_0": 0.125 * step - 0.5,
            "reward": 1234.5 if step == 1 else -0.25,
            "terminated": step == length - 1 and ends,
            "truncated": step == length - 1 and not ends,
            "log_prob": -0.5 * step,
        }
        for episode, (length, ends) in enumerate(zip(lengths, terminated, strict=True))
        for step in range(length)
    ]
    return pd.DataFrame(rows)


def pendulum(episodes=4, seed=0, steps=200):
    """Random torques in the real environment, as D4RL lays them out."""
    env, random, rows = cb.make_env("Pendulum-v1"), np.random.default_rng(seed), []
    for _ in range(episodes):
        observation, _ = env.reset(seed=int(random.integers(2**31)))
        for step in range(steps):
            action = random.uniform(-2, 2, 1).astype(np.float32)
            following, reward, *_ = env.step(action)
            rows.append((observation, action, reward, following, False, step == steps - 1))
            observation = following
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def stream_of(*stages, **keys):
    scenario = {"algorithms": ["bc"], "stream": {"stages": list(stages), **keys}}
    plan = api.make_plan(scenario, (), (), None, None, "cpu", ())
    plan.prepare(lambda *_: None)
    return plan.scenario.streams[0]
