"""How much each strategy slows an IQL update at 2×256. See docs/performance.md."""

import functools
import sys

from workload import Training, alternately, pin_to_one_core

from corlbench.engine.backend.hardware import one_core

STRATEGIES = ["replay", "l2", "ewc", "mas", "si", "rwalk", "lwf", "replay-cloning", "agem"]

if __name__ == "__main__":
    pin_to_one_core()
    with one_core():
        learners = {name: Training("iql", name) for name in ["naive", *(sys.argv[1:] or STRATEGIES)]}
        rates = alternately({name: functools.partial(one.rate, 100) for name, one in learners.items()}, rounds=7)
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} updates/s, {rates['naive'] / rate:.2f}× the time")
