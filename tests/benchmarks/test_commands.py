"""Whole commands, start-up included."""

import attrs
import numpy as np
import pytest

import corlbench as cb
from commands import cold_command
from corlbench.results.runs import from_cells, run_files
from corlbench.results.store import Cell
from helpers import PENDULUM


def timed(benchmark, *arguments):
    assert benchmark.pedantic(cold_command, arguments, rounds=3, warmup_rounds=1).returncode == 0


def test_help(benchmark):
    timed(benchmark, "--help")


def test_rerunning_a_finished_scenario(benchmark, tmp_path):
    timed(benchmark, "run", "halfcheetah-quick", "--set", "budget.updates_per_stage=10", "--out", tmp_path)


@pytest.mark.parametrize(("rows", "seeds"), [(1000, 10), (10, 1000), (10_000, 1)])
def test_a_report_over_ten_thousand_cells(benchmark, tmp_path, rows, seeds):
    """The records are random numbers, in the shape of nine stages with five episodes each."""
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    about, random = cb.run(tmp_path / "tiny.toml", tmp_path, workers=1).standings.run.about, np.random.default_rng(0)
    row = attrs.evolve(about.rows[0], swept=("expectile",), facts=attrs.evolve(about.rows[0].facts, stages=9))
    swept = tuple(attrs.evolve(row, settings={"expectile": (n + 1) / (rows + 1)}) for n in range(rows))
    stages = np.repeat(np.arange(10), 5).tolist()
    shared = {"stage": stages, "step": [10] * 50, "stage_end": [True] * 50, "episode": list(range(5)) * 10}
    cells = {
        one: [
            Cell(seed=s, status="finished", records=shared | {"return": random.normal(size=50).tolist()})
            for s in range(seeds)
        ]
        for one in swept
    }
    run = from_cells(attrs.evolve(about, rows=swept, scenario=about.scenario | {"seeds": seeds}), cells)
    for name, content in run_files(run).items():
        (tmp_path / name).write_bytes(content)
    timed(benchmark, "report", tmp_path)
