"""Speed and scores beside d3rlpy, on the same data and settings. See docs/performance.md."""

import argparse
import json
import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch
from workload import ENV, PRECISION, QUICK, Training, alternately, medium_data

import corlbench as cb
from corlbench.engine.hardware import device_name, one_core
from corlbench.engine.scaling import Scaler
from corlbench.report.intervals import mean_interval

SCALER = Scaler(QUICK.streams[0].spec, QUICK.file.scaling)


class Peer:
    def __init__(self, python, folder):
        command = [python, Path(__file__).with_name("d3rlpy_peer.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        data = medium_data()
        timeouts = np.zeros(data.transitions)
        timeouts[np.cumsum(data.lengths) - 1] = 1
        np.savez(
            folder / "data.npz",
            observations=SCALER.observations(data.observations)[data.observation_of_step],
            actions=data.actions,
            rewards=data.rewards * SCALER.reward_scale,
            terminals=np.zeros(data.transitions),
            timeouts=timeouts,
        )
        self.version = self.ask("load", path=str(folder / "data.npz"))

    def ask(self, method, **arguments):
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        return json.loads(next(line for line in self._process.stdout if line.startswith("answer "))[7:])

    def act(self, observations):
        return np.array([self.ask("act", observations=SCALER.observations(observations[0]).tolist())])


def matmul_rate():
    matrices = torch.ones(8, 256, 256, dtype=torch.bfloat16 if PRECISION == "bf16" else torch.float32)
    timer = timeit.Timer(lambda: torch.bmm(matrices, matrices))
    return 2 * 8 * 256**3 / min(timer.repeat(20, 1))


def speed(peer, name, width, rounds):
    ours = Training(name, hidden=(width, width))
    peer.ask("build", seed=0, name=name, hidden=[width, width], learning_rate=3e-4, polyak=0.005)
    updates = max(10, round(20 / peer.ask("train", updates=10)))  # about two seconds a turn
    measures = {
        "ours": lambda: ours.rate(2 * updates),
        "peer": lambda: updates / peer.ask("train", updates=updates),
        "ceiling": lambda: matmul_rate() / ours.flops,
    }
    rate, peers, ceiling = alternately(measures, rounds).values()
    return (
        f"{name} 2×{width}: {rate:.1f} updates/s in {PRECISION}, d3rlpy {peers:.1f} in fp32: {rate / peers:.2f}×. "
        f"Matrix products alone allow {ceiling:.1f}: {ceiling / peers:.2f}×."
    )


def scores(peer, name, width, seeds, updates, folder):
    training = {"hidden": [width, width], "learning_rate": 1e-3, "polyak": 0.01}
    settings = {
        "stream.stages": [{"generate": "medium", "transitions": 60_000}],
        "training": training | {"actor_learning_rate": 1e-3},
        "budget.updates_per_stage": updates,
        "evaluation.episodes": 10,
    }
    chosen = {"algorithms": [name], "strategies": ["naive"], "seeds": seeds, "set": settings}
    ours = cb.run("dicorl-halfcheetah", folder, workers=1, progress=False, **chosen)
    theirs = []
    for seed in range(seeds):
        peer.ask("build", seed=seed, name=name, **training)
        peer.ask("train", updates=updates)
        theirs.append(cb.Evaluator(ENV).returns(cb.Policy((seed,), peer.act), 10).mean())
    figures = [mean_interval(returns) for returns in (ours.scores.query("stage == 1")["return"].tolist(), theirs)]
    return "{}: corlbench {}, d3rlpy {}".format(
        name, *(f"{mean:,.0f} ± {high - mean:,.0f}" for mean, _, high in figures)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "scores"])
    parser.add_argument("python", help="the Python of an environment that has d3rlpy")
    parser.add_argument("--algorithms", nargs="+", default=["iql", "td3bc", "cql", "sac-n"])
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5, help="turns for speed, and seeds for scores")
    parser.add_argument("--updates", type=int, default=5000, help="for scores")
    options = parser.parse_args()
    if options.what == "speed":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the peer inherits the same core
    with tempfile.TemporaryDirectory() as scratch, one_core():
        peer = Peer(options.python, Path(scratch))
        print(f"{device_name('cpu')}, torch {torch.__version__}, d3rlpy {peer.version}")
        for name in options.algorithms:
            common = (peer, name, options.width, options.rounds)
            print(speed(*common) if options.what == "speed" else scores(*common, options.updates, scratch), flush=True)
