"""Continual World's scenarios, and the environment that they use."""

from pathlib import Path

import gymnasium as gym

import corlbench as cb

gym.register("corlbench-metaworld/Task-v0", f"{__name__}.task:Task", max_episode_steps=200)


@cb.hookimpl
def corlbench_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
