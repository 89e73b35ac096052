"""A logger: where evaluations go while a run trains."""

import abc
from collections.abc import Mapping
from pathlib import Path


class Logger(abc.ABC):
    """Sends evaluations elsewhere while a run trains. Each stack of seeds makes its own, in its worker."""

    def __init__(self, folder: Path, label: str) -> None:
        """`folder` is the run's, and `label` names the leaderboard's row."""
        self.folder, self.label = folder, label

    @classmethod  # noqa: B027 - optional
    def check(cls) -> None:
        """Raise InputError, before any training, if it cannot work here."""

    @abc.abstractmethod
    def log(self, seed: int, step: int, values: Mapping[str, float]) -> None:
        """Take an evaluation's means. `step` counts updates, or episodes in an on-policy stream."""

    def close(self) -> None:  # noqa: B027 - optional
        """Called when the stack ends, however it ends."""
