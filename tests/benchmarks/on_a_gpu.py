"""Timings on a GPU: updates beside JAX-CORL, and how busy whole commands keep it. See docs/performance.md."""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from beside_peers import HERE, JAX_CORL, Peer
from remote import serve
from workload import Training, alternately

from corlbench.engine.backend.hardware import device_name

SEEDS, HIDDEN = 10, [256, 256]


class Ours:
    """Answers as a peer does, so that every side has its own process and all compile at once."""

    def load(self, path):
        return f"on torch {torch.__version__}"

    def build(self, name, hidden, stack, device, precision, **_):
        self._training = Training(name, seeds=stack, precision=precision, device=device, hidden=tuple(hidden))

    def train(self, updates):
        return updates * self._training.seeds / self._training.rate(updates)


def speed(algorithms, jax_corl, device, seconds):
    ours, theirs = [sys.executable, __file__, "serve"], [sys.executable, HERE / "jax_corl_peer.py", jax_corl]
    sides = {f"ours, {p}": (ours, {"stack": SEEDS, "device": device, "precision": p}) for p in ("bf16", "fp32")}
    if jax_corl:
        sides |= {"JAX-CORL": (theirs, {"stack": 1}), "JAX-CORL, mapped": (theirs, {"stack": SEEDS})}

    def built(name, command, options):
        with tempfile.TemporaryDirectory() as folder:
            peer = Peer(command, Path(folder))
        peer.ask("build", seed=0, name=name, hidden=HIDDEN, **options)
        return peer

    def rate(peer, stack, updates):
        return stack * updates / peer.ask("train", updates=updates)

    with ThreadPoolExecutor(len(algorithms) * len(sides)) as pool:
        peers = {(name, side): pool.submit(built, name, *sides[side]) for name in algorithms for side in sides}
    print(f"| Updates per second | {' | '.join(sides)} |")
    for name in algorithms:
        measures = {}
        for side, (_, options) in sides.items():
            peer = peers[name, side].result()
            updates = max(50, round(seconds * rate(peer, 1, 50)))
            measures[side] = functools.partial(rate, peer, options["stack"], updates)
        print(f"| {name} | {' | '.join(f'{own:,.0f}' for own in alternately(measures, 3).values())} |", flush=True)


def busy(arguments):
    """Time a command, and sample the share of time in which the GPU runs a kernel."""
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with tempfile.TemporaryFile() as samples, subprocess.Popen(query, stdout=samples) as sampler:
        start = time.perf_counter()
        status = subprocess.run([sys.executable, "-m", "corlbench", *arguments], check=False).returncode
        seconds = time.perf_counter() - start
        sampler.terminate()
        sampler.wait()
        samples.seek(0)
        shares = np.array(samples.read().split(), float)
    training = np.flatnonzero(shares > 20)
    print(f"{seconds:.0f} s. The GPU was busy for {shares.mean():.0f}% of it", end="")
    if len(training):
        span = shares[training[0] : training[-1] + 1]
        print(
            f", and {span.mean():.0f}% of the {seconds * len(span) / len(shares):.0f} s from first update to last",
            end="",
        )
    print(".")
    sys.exit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="what", required=True)
    commands.add_parser("serve")
    commands.add_parser("busy").add_argument("arguments", nargs=argparse.REMAINDER, help="of corlbench")
    timing = commands.add_parser("speed")
    timing.add_argument("--jax-corl", metavar="FOLDER", help="its checkout. This Python must have what it needs")
    timing.add_argument("--algorithms", nargs="+", default=JAX_CORL)
    timing.add_argument("--device", default="cuda")
    timing.add_argument("--seconds", type=float, default=0.5, help="of each turn")
    options = parser.parse_args()
    if options.what == "serve":
        torch.set_num_threads(1)
        serve(Ours())
    elif options.what == "busy":
        busy(options.arguments)
    else:
        print(device_name(options.device), f"torch {torch.__version__}", sep=", ")
        speed(options.algorithms, options.jax_corl, options.device, options.seconds)
