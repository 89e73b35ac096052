"""corlbench against what this machine allows. See docs/performance.md."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import timeit

import numpy as np
import pandas as pd
from workload import ENV, QUICK, REGISTRY, Training, alternately, matmul_rate, pin_to_one_core

import corlbench as cb
from corlbench.api import make_plan
from corlbench.engine.backend.hardware import one_core
from corlbench.util.seeding import derive_seed


def seconds(function):
    return functools.partial(timeit.timeit, function, number=1)


def ensembles():
    """The share of the best rate of matrix products that an update at 2×256 reaches."""
    for name, settings in [
        ("eiql", {"value_networks": 30}),
        ("eiql", {"value_networks": 100}),
        ("sac-n", {}),
        ("edac", {}),
    ]:
        ours = Training(name, **settings)
        rate, best = alternately({"ours": functools.partial(ours.rate, seconds=1), "best": matmul_rate}, 3).values()
        print(f"{name} {settings}: {rate:.1f} updates/s, {rate * ours.flops / best:.0%} of the ceiling", flush=True)


def stepping():
    """Beside one environment that is stepped through the same actions, with nothing else to do."""

    def bare(name, starts, actions):
        env = cb.make_env(name)

        def run():
            for start, taken in zip(starts, actions, strict=True):
                env.reset(seed=start)
                for action in taken:
                    env.step(action)

        return run

    for seeds, width in [(5, 64), (1, 256)]:
        method = REGISTRY.get("algorithm", "iql")(hidden=(width, width))
        learner = method.learner(cb.Setup(spec=QUICK.streams[0].spec, seeds=tuple(range(seeds))))
        evaluator, taken = cb.Evaluator(ENV), []
        evaluator.returns(cb.Policy(tuple(range(seeds)), lambda seen: taken.append(learner.act(seen)) or taken[-1]), 5)  # noqa: B023
        starts = [derive_seed(seed, "evaluation", episode) for seed in range(seeds) for episode in range(5)]
        ours = functools.partial(evaluator.returns, cb.Policy(tuple(range(seeds)), learner.act), 5)
        actions = np.stack(taken, 2).reshape(len(starts), len(taken), -1)
        own, best = alternately({"ours": seconds(ours), "bare": seconds(bare(ENV, starts, actions))}, 5).values()
        print(f"evaluating {seeds} seeds × 5 episodes at 2×{width}: {best / own:.0%} of bare stepping", flush=True)
    for name, behaviour in [(ENV, "medium"), ("Hopper-v5", "random")]:
        data = cb.data.GeneratedData(name, behaviour, 100_000)
        ours = functools.partial(data.episodes, lambda *_: None)
        episodes = ours()
        starts = [derive_seed(0, data.recipe["behaviour"], "start", number) for number in range(len(episodes))]
        replayed = bare(name, starts, np.split(episodes.actions, episodes.starts[1:]))
        own, best = alternately({"ours": seconds(ours), "bare": seconds(replayed)}, 3).values()
        print(f"generating {behaviour} {name}: {best / own:.0%} of bare stepping", flush=True)


def _timed(name, width, seeds, updates, *settings, env=None):
    """A whole command on one stage of medium data."""
    settings += (ONE_STAGE, f"training.hidden=[{width},{width}]", f"budget.updates_per_stage={updates}")
    with tempfile.TemporaryDirectory() as out:
        options = ["-a", name, "-s", "naive", "--seeds", seeds, "--out", out, *(f"--set={each}" for each in settings)]
        return seconds(lambda: run(*options, env=env).wait())()


def _fewest_compiled(name, width, seeds):
    """The smallest budget that `auto` compiles, where either choice is at its worst."""

    def mode(updates):
        settings = {"training.hidden": [width] * 2, "budget.updates_per_stage": updates}
        settings["stream.stages"] = [{"generate": "medium", "transitions": 60_000}]
        plan = make_plan("dicorl-halfcheetah", [name], ["naive"], seeds, settings, "cpu", ())
        return next(iter(plan.sizings.values())).setup.mode

    return next(updates for updates in itertools.count(100, 100) if mode(updates) == "compiled")


def compiling():
    """At the edge of `auto`'s choice: compiling from an empty cache, not compiling, and code from the cache."""
    for case in [("iql", 64, 3), ("bc", 64, 1), ("td3bc", 256, 1), ("cql", 64, 1)]:
        updates = _fewest_compiled(*case)
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"CORLBENCH_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch"}
            modes = {"cold": "auto", "uncompiled": "stacked", "warm": "auto"}
            taken = {way: _timed(*case, updates, f"engine.mode={mode}", env=env) for way, mode in modes.items()}
        print(case, updates, *(f"{way} {own:.1f} s" for way, own in taken.items()), flush=True)


def widths():
    """Default settings beside other widths of a compiled stack, for IQL at 2×64 with a warm cache."""
    for seeds, updates, others in [(5, 8000, (1, 5)), (31, 1500, (2, 5))]:
        ways = {"default": ()} | {width: ("engine.mode=compiled", f"engine.stack_width={width}") for width in others}
        for settings in ways.values():
            _timed("iql", 64, seeds if not settings else 5, updates if not settings else 1, *settings)
        taken = {way: _timed("iql", 64, seeds, updates, *settings) for way, settings in ways.items()}
        print(seeds, "seeds:", *(f"{way} {own:.1f} s" for way, own in taken.items()), flush=True)


def workers():
    """Ten seeds of IQL at 2×64 in one worker, in two, and as two separate commands of five seeds."""
    with tempfile.TemporaryDirectory() as scratch:
        numbers = itertools.count()

        def commands(*each):
            shared = ["-a", "iql", "-s", "naive", "--set", ONE_STAGE, "--set", "budget.updates_per_stage=15000"]
            for process in [run(*shared, *own, "--out", f"{scratch}/{next(numbers)}") for own in each]:
                process.wait()

        ways = {
            "one": [["--seeds", 10, "--workers", 1]],
            "two": [["--seeds", 10, "--workers", 2]],
            "separate": [["--seeds", 5, "--workers", 1]] * 2,
        }
        commands(*ways["two"])  # warms the caches
        one, two, separate = alternately(
            {way: seconds(functools.partial(commands, *ways[way])) for way in ways}, 2
        ).values()
        print(f"one worker {one:.1f} s; two workers {one / two:.2f}×; two separate commands {one / separate:.2f}×")


def growth():
    """Seconds without compiling, and a worker's peak memory, for replay at 2×64 with 500 updates a stage."""
    cases = [("iql", seeds, stages, 1) for seeds, stages in [(1, 3), (10, 3), (1, 30)]]
    with tempfile.TemporaryDirectory() as scratch:
        for name, seeds, stages, members in cases + [("eiql", 1, 1, members) for members in (10, 100, 1000)]:
            settings = [
                ONE_STAGE,
                f"stream.order={[1] * stages}",
                "budget.updates_per_stage=500",
                "engine.mode=compiled",
            ]
            settings += [f"eiql.value_networks={members}"] * (name == "eiql")
            options = ["-a", name, "-s", "replay", "--seeds", seeds, "--workers", 1, "--out", scratch]
            for _ in range(2):  # the compiler's memory is not the training's
                shutil.rmtree(f"{scratch}/cells", ignore_errors=True)
                run(*options, *(f"--set={setting}" for setting in settings)).wait()
            row = pd.read_csv(f"{scratch}/leaderboard.csv").iloc[0]
            print(
                f"{name}, {seeds} seeds, {stages} stages, {members} V: {row.wall_seconds} s, {row.peak_memory_mb} MB",
                flush=True,
            )


def run(*options, env=None):
    command = [sys.executable, "-m", "corlbench", "run", "dicorl-halfcheetah", *map(str, options)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)


ONE_STAGE = 'stream.stages=[{ generate = "medium", transitions = 60_000 }]'

if __name__ == "__main__":
    if sys.argv[1] not in ("compiling", "widths", "workers"):
        pin_to_one_core()
    with one_core():
        {measure.__name__: measure for measure in (ensembles, stepping, compiling, widths, workers, growth)}[
            sys.argv[1]
        ]()
