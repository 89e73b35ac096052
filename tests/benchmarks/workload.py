"""The data and learners that the benchmarks share: HalfCheetah's medium data, at the quick scenario's scales."""

import os
import statistics
import sys
import time
import timeit

import torch

import corlbench as cb
from corlbench.engine.backend.hardware import has_bf16
from corlbench.plugin.registry import Registry
from corlbench.runner.processes import WORKER_ENV
from corlbench.scenario.loading import load

ENV = "HalfCheetah-v5"
REGISTRY = Registry()
QUICK = load("halfcheetah-quick", REGISTRY)
PRECISION = "bf16" if has_bf16("cpu") else "fp32"


def medium_data():
    data = cb.data.GeneratedData(ENV, "medium", 60_000)
    data.prepare(lambda *_: None)
    return data.load()


class Training:
    """A learner in its second stage, where every strategy is at work, to be advanced some updates at a time."""

    def __init__(
        self, algorithm, strategy="naive", seeds=1, precision=PRECISION, mode="compiled", device="cpu", **settings
    ):
        setup = cb.Setup(
            spec=QUICK.streams[0].spec,
            seeds=tuple(range(seeds)),
            budget=cb.Budget(updates_per_stage=10**9, memory_transitions=5000),
            scaling=QUICK.file.scaling,
            strategies=(REGISTRY.get("strategy", strategy)(),),
            precision=precision,
            mode=mode,
            device=device,
        )
        self.seeds, self.method = seeds, REGISTRY.get("algorithm", algorithm)(**{"hidden": (256, 256)} | settings)
        self.flops = self.method.cost(setup).flops_per_update
        self.learner = learner = self.method.learner(setup)
        data = medium_data()
        next(learner.learn(cb.Stage(1, data)))
        learner._end_stage()
        self._blocks = learner.learn(cb.Stage(2, data))
        self._done = next(self._blocks)

    def rate(self, updates=1, seconds=0):
        """Updates per second, summed over seeds, over at least that many updates and seconds."""
        start, first = time.perf_counter(), self._done
        while self._done < first + updates or time.perf_counter() < start + seconds:
            self._done = next(self._blocks)
            self.learner.diverged()  # as the runner does. It also waits for a GPU
        return self.seeds * (self._done - first) / (time.perf_counter() - start)


def pin_to_one_core():
    """And start again in the environment that a worker process has."""
    if not WORKER_ENV.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | WORKER_ENV)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def peers_environment():
    """Without the settings that our workers have."""
    return {name: value for name, value in os.environ.items() if name not in WORKER_ENV}


def matmul_rate():
    """The best rate of operations in products of 256³ that stay in the cache."""
    matrices = torch.ones(8, 256, 256, dtype=torch.bfloat16 if PRECISION == "bf16" else torch.float32)
    return 2 * 8 * 256**3 / min(timeit.repeat(lambda: torch.bmm(matrices, matrices), repeat=20, number=1))


def alternately(measures, rounds):
    """The median of each measure, taking turns so that all meet the same noise."""
    taken = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(figures[name] for figures in taken) for name in measures}
