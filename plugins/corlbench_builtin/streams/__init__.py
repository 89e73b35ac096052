"""Kinds of stream, and the scenario files that ship with corlbench."""

from pathlib import Path

import corlbench as cb
from corlbench_builtin.streams import maze
from corlbench_builtin.streams.datasets import DatasetStream

maze.register()


@cb.hookimpl
def corlbench_scenarios() -> dict[str, Path | type[cb.Stream]]:
    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "scenarios", package.parents[1] / "scenarios"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {"datasets": DatasetStream} | {path.stem: path for path in sorted(folder.glob("*.toml"))}
