"""Loggers."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import corlbench as cb


class TensorBoard(cb.Logger):
    """A TensorBoard run for each row and seed, under tensorboard/ in the results folder."""

    def __init__(self, folder: Path, label: str) -> None:
        super().__init__(folder, label)
        from torch.utils.tensorboard import SummaryWriter

        self._open = functools.partial(SummaryWriter, flush_secs=10)
        self._writers: dict[int, Any] = {}

    @classmethod
    def check(cls) -> None:
        cb.require_extra("tensorboard", "tensorboard")

    def log(self, seed: int, step: int, values: Mapping[str, float]) -> None:
        if seed not in self._writers:
            folder = self.folder / "tensorboard" / re.sub(r"[^\w=.+-]+", "_", self.label.replace(" + ", "+")).strip("_")
            # A resumed or repeated cell hides what it logged from this step on.
            self._writers[seed] = self._open(str(folder / f"seed-{seed}"), purge_step=step)
        for name, value in values.items():
            self._writers[seed].add_scalar(name, value, step)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


@cb.hookimpl
def corlbench_loggers() -> dict[str, type[cb.Logger]]:
    return {"tensorboard": TensorBoard}
