"""The patient model beside simglucose's, on the same meals and doses. See docs/performance.md."""

import importlib
import statistics
import sys
import time
import types
from pathlib import Path

import gymnasium as gym
import numpy as np

import corlbench_builtin.streams  # noqa: F401 - it registers the environments
from corlbench_builtin.worlds import patient


def import_patient(folder):
    """Its patient alone. The package as a whole needs an old gym, and pkg_resources."""
    package = sys.modules["simglucose"] = types.ModuleType("simglucose")
    package.__path__ = [str(folder / "simglucose")]
    sys.modules["pkg_resources"] = types.SimpleNamespace(resource_filename=lambda name, path: folder / name / path)
    return importlib.import_module("simglucose.patient.t1dpatient")


if __name__ == "__main__":
    peer, meals = import_patient(Path(sys.argv[1])), np.zeros(patient.MINUTES)
    meals[[420, 720, 1080]] = 45, 70, 80
    batch, ratios = gym.make_vec("corlbench/Diabetes-v0", 30), []
    for index, name in [*enumerate(["adolescent#003", "adolescent#008"])] * 2:
        ours = patient.simulator()(
            patient.PARAMETERS[index], patient.INITIAL_STATES[index], meals, np.zeros(481), 6.0, 20.0
        )
        theirs, glucose, start = peer.T1DPatient.withName(name), [], time.perf_counter()
        for grams, insulin in zip(meals, ours[2], strict=True):
            theirs.step(peer.Action(grams, insulin))
            glucose.append(theirs.observation.Gsub)
        peer_seconds, start = time.perf_counter() - start, time.perf_counter()
        for _ in range(20):
            batch.reset(seed=0)
            batch.step(batch.action_space.sample())
        seconds = (time.perf_counter() - start) / 600
        ratios.append(peer_seconds / seconds)
        print(f"{name}: largest gap {np.abs(ours[0] - glucose).max():.3f} mg/dL; a day takes", end=" ")
        print(f"{1000 * seconds:.2f} ms against {peer_seconds:.2f} s.", np.round(glucose[119::120], 2).tolist())
    print(f"Median speed: {statistics.median(ratios):,.0f}×")
