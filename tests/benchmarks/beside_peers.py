"""Speed and scores beside d3rlpy and JAX-CORL, on the same data and settings. See docs/performance.md."""

import argparse
import functools
import itertools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch
from remote import Remote
from workload import (
    ENV,
    PRECISION,
    QUICK,
    Training,
    alternately,
    matmul_rate,
    medium_data,
    peers_environment,
    pin_to_one_core,
)

import corlbench as cb
from corlbench.engine.backend.hardware import device_name, one_core
from corlbench.engine.scaling import Scaler
from corlbench.report.analysis.intervals import mean_interval

HERE, JAX_CORL = Path(__file__).parent, ["iql", "td3bc", "awac", "cql"]
SCALER = Scaler(QUICK.streams[0].spec, QUICK.file.scaling).covering(medium_data())


class Peer(Remote):
    def __init__(self, command, folder):
        super().__init__(command, peers_environment())
        data = medium_data()
        timeouts = np.zeros(data.transitions)
        timeouts[np.cumsum(data.lengths) - 1] = 1
        np.savez(
            folder / "data.npz",
            observations=SCALER.observations(data.observations)[data.observation_of_step],
            actions=data.actions,
            rewards=SCALER.reward(data.rewards),
            terminals=np.zeros(data.transitions),
            timeouts=timeouts,
        )
        self.version = self.ask("load", path=str(folder / "data.npz"))

    def act(self, observations):
        return np.array([self.ask("act", observations=SCALER.observations(observations[0]).tolist())])


def speed(peers, name, width, seeds, rounds):
    ours = {
        p: Training(name, seeds=seeds, precision=p, hidden=(width, width)) for p in dict.fromkeys([PRECISION, "fp32"])
    }
    measures = {f"corlbench {precision}": functools.partial(own.rate, seconds=1.5) for precision, own in ours.items()}
    measures["ceiling"] = lambda: matmul_rate() / ours[PRECISION].flops
    for label, peer in peers.items():
        if label == "d3rlpy" or name in JAX_CORL:
            peer.ask("build", seed=0, name=name, hidden=[width, width], learning_rate=3e-4, polyak=0.005)
            updates = max(16, round(1.5 * 16 / peer.ask("train", updates=16)))
            measures[label] = lambda peer=peer, updates=updates: updates / peer.ask("train", updates=updates)
    rates = alternately(measures, rounds)
    lines = [f"{name} 2×{width}, {seeds} stacked: " + ", ".join(f"{label} {rate:.1f}" for label, rate in rates.items())]
    for own in (label for label in rates if label.startswith("corlbench")):
        lines.append(
            f"  {own}: " + ", ".join(f"{rates[own] / rates[p]:.2f}× {p}" for p in (*peers, "ceiling") if p in rates)
        )
    return "\n".join(lines)


def whole_job(commands, folder, rounds):
    """Ten seeds of IQL at 2×64 on one core each: start-up, 5,000 updates, and five episodes before and after them."""
    stage = '[{ generate = "medium", transitions = 60_000 }]'
    options = ["-a", "iql", "-s", "naive", "--seeds", "10", "--workers", "1", "--set", f"stream.stages={stage}"]
    options += ["--set", "budget.updates_per_stage=5000"]
    runs = itertools.count()

    def ours():
        command = [sys.executable, "-m", "corlbench", "run", "dicorl-halfcheetah", *options]
        subprocess.run([*command, "--out", folder / str(next(runs))], check=True, capture_output=True)

    def theirs(command):
        peer = Peer(command, folder)
        peer.ask(
            "job",
            env=ENV,
            seeds=10,
            updates=5000,
            mean=SCALER.observation.origin.tolist(),
            std=SCALER.observation.unit.tolist(),
        )

    ours()  # warms the caches
    sides = {"corlbench": ours} | {name: functools.partial(theirs, command) for name, command in commands.items()}
    taken = alternately(
        {name: functools.partial(timeit.timeit, side, number=1) for name, side in sides.items()}, rounds
    )
    return ", ".join(f"{name} {seconds:.1f} s ({seconds / taken['corlbench']:.2f}×)" for name, seconds in taken.items())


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
    parser.add_argument("what", choices=["speed", "job", "scores"])
    parser.add_argument("python", help="the Python of an environment that has d3rlpy")
    parser.add_argument("--jax-corl", nargs=2, metavar=("PYTHON", "FOLDER"), help="its environment and its checkout")
    parser.add_argument("--algorithms", nargs="+", default=JAX_CORL)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--stack", type=int, default=1, help="seeds trained together, for speed")
    parser.add_argument("--rounds", type=int, default=5, help="turns for speed, and seeds for scores")
    parser.add_argument("--updates", type=int, default=5000, help="for scores")
    options = parser.parse_args()
    if options.what != "scores":
        pin_to_one_core()  # the peers inherit it
    with tempfile.TemporaryDirectory() as scratch, one_core():
        folder = Path(scratch)
        commands = {"d3rlpy": [options.python, HERE / "d3rlpy_peer.py"]}
        if options.jax_corl:
            commands["JAX-CORL"] = [options.jax_corl[0], HERE / "jax_corl_peer.py", options.jax_corl[1]]
        peers = {name: Peer(command, folder) for name, command in commands.items()}
        print(
            device_name("cpu"),
            f"torch {torch.__version__}",
            *(f"{n} {peer.version}" for n, peer in peers.items()),
            sep=", ",
        )
        if options.what == "job":
            print(whole_job(commands, folder, options.rounds))
        for name in options.algorithms if options.what != "job" else ():
            if options.what == "speed":
                print(speed(peers, name, options.width, options.stack, options.rounds), flush=True)
            else:
                print(
                    scores(peers["d3rlpy"], name, options.width, options.rounds, options.updates, scratch), flush=True
                )
