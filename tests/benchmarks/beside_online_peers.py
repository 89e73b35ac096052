"""Speed and scores of sac and ppo beside SBX and Stable-Baselines3. See docs/online.md."""

import argparse
import functools
import tempfile
import time
from pathlib import Path

import numpy as np
from remote import Remote
from workload import ENV, PRECISION, alternately, matmul_rate, peers_environment, pin_to_one_core

import corlbench as cb
from corlbench.api import make_plan
from corlbench.report.analysis.intervals import mean_interval

CASES = {
    "sac Pendulum-v1": (8_000, {"learning_rate": 1e-3}),
    "sac HalfCheetah-v5": (30_000, {"learning_rate": 1e-3}),
    "ppo CartPole-v1": (40_960, {"learning_rate": 3e-4}),
    "ppo Pendulum-v1": (61_440, {"learning_rate": 1e-3, "discount": 0.9}),
    "ppo HalfCheetah-v5": (102_400, {"learning_rate": 3e-4}),
}


def peer(python):
    one_thread = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}
    return Remote([python, Path(__file__).with_name("sbx_peer.py")], peers_environment() | one_thread)


def scenario(name, env, steps, seeds, settings):
    stream = {"env": env, "stages": [{"online": steps}]}
    rest = {"evaluation": {"episodes": 10}, "engine": {"mode": "compiled"}}
    return {"seeds": seeds, "algorithms": [{"name": name, **settings}], "stream": stream, **rest}


def scores(python, case, seeds):
    (name, env), (steps, settings) = case.split(), CASES[case]
    settings, theirs, sbx = settings | {"hidden": [64, 64]}, [], peer(python)
    with tempfile.TemporaryDirectory() as folder:
        results = cb.run(scenario(name, env, steps, seeds, settings), folder, workers=1, progress=False)
    ours = results.scores.query("stage == 1")["return"].tolist()
    print(case, "ours", np.round(ours), flush=True)
    for seed in range(seeds):
        sbx.ask("build", library="sbx", name=name, env=env, seed=seed, **settings)
        sbx.ask("train", steps=steps)
        policy = cb.Policy((seed,), lambda seen: np.array([sbx.ask("act", observations=seen[0].tolist())]))
        theirs.append(cb.Evaluator(env).returns(policy, 10).mean())
    figures = [f"{mean:,.0f} ± {high - mean:,.0f}" for mean, _, high in map(mean_interval, (ours, theirs))]
    print(f"| {name} | {env} | {steps:,} | {' | '.join(figures)} |", flush=True)


def speed(python, name, width, rounds):
    """Ours is one of the equal stacks that ten seeds are cut into."""
    settings = {"hidden": [width, width], "learning_rate": 3e-4}
    plan = make_plan(scenario(name, ENV, 10**6, 10, settings), (), (), None, None, "cpu", ())
    plan.prepare(lambda *_: None)
    job = plan.jobs(dict.fromkeys(plan.keys.values(), ()))[0]
    progress, done = job.method.learner(job.setup).learn(job.stream.stage(1, None)), [0]
    steps = 4096 if name == "ppo" else 96_000 // width

    def ours():
        first, start = done[0], time.perf_counter()
        while done[0] < first + steps:
            done[0] = next(progress)
        return len(job.setup.seeds) * (done[0] - first) / (time.perf_counter() - start)

    sides = {"ours": ours}
    for library in ("sbx", "stable_baselines3"):
        other = peer(python)
        other.ask("build", library=library, name=name, env=ENV, seed=0, **settings)
        sides[library] = functools.partial(other.ask, "train", steps=steps if library == "sbx" else steps // 2)
    if name == "sac":
        sides["ceiling"] = lambda: matmul_rate() / job.sizing.cost.flops_per_update
    alternately(sides, 1)  # compiles
    rates = alternately(sides, rounds)
    figures = ", ".join(f"{side} {rate:,.0f} ({rates['ours'] / rate:.2f}×)" for side, rate in rates.items())
    print(f"{name} 2×{width} in {PRECISION}: {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "scores"])
    parser.add_argument("python", help="the Python of an environment that has sbx-rl")
    parser.add_argument("--cases", nargs="+", default=list(CASES), help="for scores")
    parser.add_argument("--rounds", type=int, default=5, help="turns for speed, and seeds for scores")
    options = parser.parse_args()
    if options.what == "speed":
        pin_to_one_core()  # the peers inherit it
        with cb.one_core():
            for name, width in [("sac", 64), ("ppo", 64), ("sac", 256)]:
                speed(options.python, name, width, options.rounds)
    else:
        for case in options.cases:
            scores(options.python, case, options.rounds)
