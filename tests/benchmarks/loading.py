"""Time and peak memory of loading a log of HalfCheetah's shape: python loading.py [TRANSITIONS]..."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import corlbench as cb
from corlbench.plugin.registry import Registry


def write(folder, rows):
    random = np.random.default_rng(0)
    arrays = {
        "observations": random.random((rows, 17), np.float32),
        "actions": random.random((rows, 6), np.float32),
        "rewards": random.random(rows, np.float32),
        "terminals": np.arange(rows) % 200 == 199,
    }
    with h5py.File(folder / "log.h5", "w") as file:
        file.update(arrays)
    table = {f"obs_{n}": column for n, column in enumerate(arrays["observations"].T)}
    table |= {f"action_{n}": column for n, column in enumerate(arrays["actions"].T)}
    table = pd.DataFrame(table | {"reward": arrays["rewards"], "terminated": arrays["terminals"]})
    table.assign(episode=np.arange(rows) // 200).to_parquet(folder / "log.parquet")
    return sum(array.nbytes for array in arrays.values())


def resident(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def load(path):
    readers, before, start = Registry(only=["readers"]).all("reader"), resident("VmRSS"), time.perf_counter()
    cb.LogData(file=path, readers=readers).log().episodes.returns.mean()
    return time.perf_counter() - start, resident("VmHWM") - before


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or [10**6, 10**7]):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["CORLBENCH_CACHE"], size = scratch, write(Path(scratch), rows)
            for name in ("log.h5", "log.parquet"):
                with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
                    (first, peak), *again = (fresh.apply(load, [Path(scratch, name)]) for _ in range(4))
                cached = np.median([seconds for seconds, _ in again])
                print(f"{rows:,} {name}: {first:.2f} s, {cached:.3f} s cached, peak {peak / size:.1f}× the arrays")
