"""Time and peak memory of whole commands on a log of one-step rows: python one_step_logs.py [ROWS]"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SCENARIO = """
name = "offers"
seeds = 1
algorithms = ["iql"]
strategies = ["replay"]
[stream]
stages = [{{ file = "offers.csv", episodes = "rows", split = {{ episodes = {rows_per_stage} }} }}]
[budget]
updates_per_stage = {updates}
memory_transitions = 5_000
[training]
hidden = [64, 64]
"""


def write_log(path, rows):
    random = np.random.default_rng(0)
    wealth, price = random.uniform(-1, 1, rows), random.integers(1, 6, rows)
    sold = random.random(rows) < 1 / (1 + np.exp(1.5 * (price - 3 - 2 * wealth)))
    segment = random.choice(["student", "family", "business"], rows)
    table = {"obs_wealth": wealth.round(4), "obs_segment": segment, "action": price, "reward": price * sold}
    pd.DataFrame(table).to_csv(path, index=False)


def measure(label, folder, *arguments):
    """Each command starts from an empty cache."""
    environment = os.environ | {"CORLBENCH_CACHE": tempfile.mkdtemp(dir=folder), "MINARI_DATASETS_PATH": folder}
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("corlbench"), *arguments]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, outcome = time.perf_counter() - start, "refused" if status else "done"
    print(
        f"{label}: {outcome} in {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of processor), "
        f"{usage.ru_maxrss / 2**20:.2f} GB",
        flush=True,
    )


def measure_run(folder, rows, stages, updates):
    Path(folder, "offers.toml").write_text(SCENARIO.format(rows_per_stage=rows // stages, updates=updates))
    measure(f"run, {stages} stages", folder, "run", "offers.toml", "--workers", "1", "--out", f"results-{stages}")


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 10**6
    with tempfile.TemporaryDirectory() as scratch:
        write_log(Path(scratch, "offers.csv"), rows)
        measure("inspect", scratch, "data", "inspect", "offers.csv", "--episodes", "rows")
        measure("import", scratch, "data", "import", "offers.csv", "--episodes", "rows")
        measure_run(scratch, rows, 1, 1000)
        for stages in (50, 150, 500):
            measure_run(scratch, rows, stages, 10)
