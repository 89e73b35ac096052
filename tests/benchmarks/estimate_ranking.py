"""How well the estimates rank policies whose true return is known: python estimate_ranking.py FOLDER [ENV]..."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy import stats

import corlbench as cb
from corlbench import api
from corlbench.report.analysis.trust import doubt_about

ENVS = ("CartPole-v1", "Pendulum-v1", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
FIRST_SEED = 10
"""Of the data and the learners. The method was designed on seeds from 0."""


def balance(observation, noise, random):
    """Push towards the pole's fall, or at random."""
    best = int(observation[2] + 0.5 * observation[3] + 0.05 * observation[1] > 0)
    action = best if random.random() > noise else int(random.integers(2))
    return action, np.log(1 - noise / 2 if action == best else noise / 2)


def swing_up(observation, noise, random):
    """Pump energy and then balance, or act at random."""
    cos, sin, speed = observation
    energy = speed**2 / 30 + cos - 1
    best = np.clip(-10 * sin - 2 * speed if cos > 0.85 else -2 * np.sign(speed * energy), -2, 2)
    action = best + random.normal(0, 0.5) if random.random() > noise else random.uniform(-2, 2)
    density = (1 - noise) * stats.norm.pdf(action, best, 0.5) + noise / 4 * (abs(action) <= 2)
    return np.array([action]), np.log(density)


def logged(name, noise, seed, transitions=20_000):
    env, random, rows = gym.make(name), np.random.default_rng(seed), []
    while len(rows) < transitions:
        observation, over = env.reset(seed=int(random.integers(2**31)))[0], False
        while not over:
            action, log_prob = (balance if name == "CartPole-v1" else swing_up)(observation, noise, random)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated, truncated, log_prob))
            observation, over = following, terminated or truncated
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "log_prob")
    data = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return {"data": data, "clip_actions": name == "Pendulum-v1"}


def scenario(env):
    if env in ("CartPole-v1", "Pendulum-v1"):
        stages = [logged(env, noise, seed) for seed, noise in enumerate((1, 0.4, 1), FIRST_SEED)]
    else:
        behaviours = enumerate(("random", "medium", "random"), FIRST_SEED)
        stages = [{"generate": behaviour, "transitions": 60_000, "seed": seed} for seed, behaviour in behaviours]
    cautious = {"name": "iql", "inverse_temperature": 0.5}
    return {
        "name": env,
        "seeds": [FIRST_SEED, FIRST_SEED + 1],
        "algorithms": ["bc", "iql", cautious, "cql" if env == "CartPole-v1" else "td3bc"],
        "strategies": ["naive", {"name": "replay", "rank": "return"}, "return-weighted"],
        "metrics": ["lst", "estimate"],
        "stream": {"env": env, "stages": stages, "holdout": 0.2},
        "budget": {"updates_per_stage": 1500, "memory_transitions": 5000},
        "training": {"hidden": [64, 64], "learning_rate": 1e-3, "polyak": 0.01},
        "evaluation": {"episodes": 10},
        "engine": {"mode": "auto" if env in ("CartPole-v1", "Pendulum-v1") else "compiled"},
    }


def measure(env, folder):
    results = cb.run(scenario(env), Path(folder, env), workers=1, progress=False)
    cells = [own for _, own in results.records.groupby(["algorithm", "strategy", "params", "seed"])]
    policies = results.records.groupby(["algorithm", "strategy", "params", "seed", "stage"])[
        ["return", "estimate"]
    ].mean()
    policies = policies.fillna(-np.inf).reset_index()  # one that has no estimate comes last
    trained, final = policies[policies["stage"] >= 2], policies[policies["stage"] == 3]
    all_rho, final_rho = (stats.spearmanr(own["return"], own["estimate"]).statistic for own in (trained, final))
    true = final["return"].to_numpy()
    shortfall = (true.max() - true[final["estimate"].argmax()]) / (true.max() - trained["return"].min())
    plan = api.make_plan(scenario(env), (), (), None, None, "cpu", ())
    doubt = doubt_about(plan.scenario.streams[0].assess(lambda *_: None), cells)
    print(f"| {env} | {all_rho:.2f} | {final_rho:.2f} | {shortfall:.0%} | {doubt or 'passed'} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or ENVS:
        measure(name, sys.argv[1])
