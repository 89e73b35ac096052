"""Kinds of stream, and the scenario files that ship with corlbench."""

from pathlib import Path

import corlbench as cb
from corlbench_builtin.streams.datasets import DatasetStream
from corlbench_builtin.streams.drift import DriftStream
from corlbench_builtin.streams.drifting_datasets import DriftingDatasets
from corlbench_builtin.worlds import chase, gamble, gymnasium_envs, locomotion, maze, scrambled

chase.register()
gamble.register()
locomotion.register()
maze.register()
scrambled.register()
gymnasium_envs.register()


@cb.hookimpl
def corlbench_scenarios() -> dict[str, Path | type[cb.Stream]]:
    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "scenarios", package.parents[1] / "scenarios"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    kinds: dict[str, Path | type[cb.Stream]] = {
        "datasets": DatasetStream,
        "drift": DriftStream,
        "drifting-datasets": DriftingDatasets,
    }
    return kinds | {path.stem: path for path in sorted(folder.glob("*.toml"))}


@cb.hookimpl
def corlbench_suites() -> dict[str, cb.Suite]:
    quality = ("order", "tiers", "mixed", "noisy", "stitching", "luck")
    streams = (*quality, "tasks", "uneven-tasks", "trend", "season", "abrupt")
    description = "Eleven offline streams of uneven quality, of tasks and of drift, each of which asks one question."
    return {"core": cb.Suite(description, tuple(f"core-{name}" for name in streams))}
