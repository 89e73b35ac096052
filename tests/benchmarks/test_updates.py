"""Run with `pytest tests/benchmarks --benchmark-only`. Each round is 50 updates of every seed."""

import pytest

from benchmarks.workload import Training
from helpers import ALGORITHMS


@pytest.mark.parametrize(("width", "seeds"), [(64, 5), (256, 1)])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_algorithm(benchmark, name, width, seeds):
    benchmark.pedantic(Training(name, seeds=seeds, hidden=(width, width)).rate, (50,), rounds=5)


@pytest.mark.parametrize("members", [10, 100, 1000])
def test_value_networks(benchmark, members):
    benchmark.pedantic(Training("eiql", hidden=(64, 64), value_networks=members).rate, (50,), rounds=3)
