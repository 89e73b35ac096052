"""Speed and scores of dt beside d3rlpy's, and of fql beside its authors' code. See docs/performance.md."""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np
from remote import Remote
from workload import ENV, REGISTRY, Training, alternately, matmul_rate, peers_environment, pin_to_one_core

import corlbench as cb
from corlbench.api import make_plan
from corlbench.engine.scaling import Scaler
from corlbench.report.analysis.intervals import mean_interval

SETTINGS = {"dt": {"context": 20}, "fql": {"polyak": 0.01, "alpha": 3.0}}
SHORTER = {"dt": (1500, {"context": 10}), "fql": (5000, {})}
"""For scores: the updates, and the settings that differ."""


class Peer(Remote):
    """It gets the same data in the same scales, and is evaluated as an `Episodic` policy."""

    def __init__(self, command, name, env):
        super().__init__(command, peers_environment())
        source, made = cb.data.GeneratedData(env, "medium", 60_000), cb.make_env(env)
        source.prepare(lambda *_: None)
        data, spec = source.load(), cb.Spec(made.observation_space, made.action_space)
        self._scaler = Scaler(spec, cb.Scaling(), REGISTRY.get("algorithm", name).reward_centre).covering(data)
        seen, ends = self._scaler.observations(data.observations), np.zeros((2, data.transitions), np.float32)
        ends[:, np.cumsum(data.lengths) - 1] = data.terminated, ~data.terminated
        columns = {
            "observations": seen[data.observation_of_step],
            "next_observations": seen[data.observation_of_step + 1],
            "actions": data.actions,
            "rewards": self._scaler.reward(data.rewards),
            "raw_rewards": data.rewards,
        }
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/data.npz", masks=1 - ends[0], timeouts=ends[1], **columns)
            self.ask("load", path=f"{folder}/data.npz")

    def begin(self, keys):
        self._rewards = None

    def observe(self, rewards):
        self._rewards = rewards[0].tolist()

    def act(self, observations):
        seen = self._scaler.observations(observations[0]).tolist()
        return np.array([self.ask("act", observations=seen, rewards=self._rewards)])


def scores(command, name, settings, env, seeds):
    updates, changes = SHORTER[name]
    scenario = {
        "seeds": seeds,
        "algorithms": [{"name": name, **settings, **changes}],
        "stream": {"env": env, "stages": [{"generate": "medium", "transitions": 60_000}]},
        "budget": {"updates_per_stage": updates},
        "engine": {"mode": "compiled"},
    }
    with tempfile.TemporaryDirectory() as folder:
        ours = cb.run(scenario, folder, workers=1, progress=False).scores.query("stage == 1")["return"].tolist()
    print(name, env, "ours", np.round(ours), flush=True)
    peer, theirs = Peer(command, name, env), []
    for seed in range(seeds):
        peer.ask("build", seed=seed, **settings | changes)
        peer.ask("train", updates=updates)
        theirs.append(cb.Evaluator(env).returns(cb.Policy((seed,), peer.act, episodic=peer), 5).mean())
    figures = [f"{mean:,.0f} ± {high - mean:,.0f}" for mean, _, high in map(mean_interval, (ours, theirs))]
    print(f"| {name} | {env} | {seeds} | {' | '.join(figures)} |", flush=True)


def speed(command, name, settings, rounds):
    stream = {"env": ENV, "stages": [{"generate": "medium", "transitions": 60_000}]}
    scenario = {"seeds": 5, "algorithms": [{"name": name, **settings}], "stream": stream}
    (sizing,) = make_plan(scenario, (), (), None, None, "cpu", ()).sizings.values()
    ours, peer = Training(name, seeds=sizing.width, **settings), Peer(command, name, ENV)
    peer.ask("build", seed=0, **settings)
    peer.ask("train", updates=2)
    updates = max(4, round(2 * 4 / peer.ask("train", updates=4)))
    sides = {
        "ours": functools.partial(ours.rate, seconds=2),
        "peer": lambda: updates / peer.ask("train", updates=updates),
        "ceiling": lambda: matmul_rate() / ours.flops,
    }
    rates = alternately(sides, rounds)
    figures = ", ".join(f"{side} {rate:,.1f} ({rates['ours'] / rate:.2f}×)" for side, rate in rates.items())
    print(f"{name}, {sizing.width} stacked: {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "scores"])
    parser.add_argument("name", choices=list(SETTINGS))
    parser.add_argument("python", help="the Python of an environment that can run the peer")
    parser.add_argument("folder", nargs="*", help="for fql, a checkout of seohongpark/fql")
    parser.add_argument("--rounds", type=int, default=5, help="turns for speed, and seeds for scores")
    options = parser.parse_args()
    command = [options.python, Path(__file__).with_name(f"{options.name}_peer.py"), *options.folder]
    settings = SETTINGS[options.name] | {"hidden": (64, 64), "learning_rate": 1e-3}
    if options.what == "speed":
        pin_to_one_core()  # the peer inherits it
        with cb.one_core():
            speed(command, options.name, settings, options.rounds)
    else:
        for env in (ENV, "Hopper-v5"):
            scores(command, options.name, settings, env, options.rounds)
