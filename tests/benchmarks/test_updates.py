"""Run with `pytest tests/benchmarks --benchmark-only`. Each round is 50 updates of every seed."""

import pytest

import corlbench as cb
from benchmarks.workload import Training
from corlbench.engine.strategy import needs_of
from corlbench.results.store import Store
from helpers import ALGORITHMS, STRATEGIES


@pytest.mark.parametrize(("width", "seeds"), [(64, 1), (64, 10), (256, 1), (512, 1)])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_algorithm(benchmark, name, width, seeds):
    benchmark.pedantic(Training(name, seeds=seeds, hidden=(width, width)).rate, (50,), rounds=5)


@pytest.mark.parametrize("name", [name for name, cls in STRATEGIES.items() if "tasks" not in needs_of([cls()])])
def test_strategy(benchmark, name):
    benchmark.pedantic(Training("iql", name).rate, (50,), rounds=5)


def test_a_checkpoint(benchmark, tmp_path):
    learner = Training("iql", "replay", mode="stacked").learner
    benchmark(lambda: Store(tmp_path).save_checkpoint("key", (0,), learner.state_dict()))


@pytest.mark.parametrize("name", ["pro-ols", "pro-wls", "onpg", "ftrl-pg"])
def test_drift(benchmark, tmp_path, name):
    options = {"algorithms": [name], "workers": 1, "progress": False}
    benchmark.pedantic(cb.run, ("recommender", tmp_path), options, rounds=1)


@pytest.mark.parametrize("members", [10, 100, 1000])
def test_value_networks(benchmark, members):
    benchmark.pedantic(Training("eiql", hidden=(64, 64), value_networks=members).rate, (50,), rounds=3)
