"""Minari datasets by id: found, downloaded and written atomically."""

import contextlib
import io
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import attrs
import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from corlbench.data.minari_reading import read_minari
from corlbench.episodes import Array, Episodes
from corlbench.errors import InputError, at, did_you_mean, summary
from corlbench.files import digest, lock
from corlbench.logs.log import Log, cached, stamp
from corlbench.protocols import Progress, Spec
from corlbench.rollout import Env
from corlbench.spaces import Space, split_rows

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


@attrs.frozen
class MinariData:
    """The dataset with this id in Minari's local folder."""

    id: str

    def __attrs_post_init__(self) -> None:
        if not _ID.fullmatch(self.id):
            raise InputError(
                f"{self.id!r} is not a Minari id, which looks like 'mujoco/hopper/medium-v0'."
                f"{did_you_mean(self.id, _local_ids())}"
            )

    @property
    def folder(self) -> Path:
        return get_dataset_path(self.id)

    @property
    def at_hand(self) -> bool:
        return self.folder.exists()

    def transitions(self) -> int | None:
        return self.load().transitions if self.at_hand else None

    def prepare(self, progress: Progress) -> None:
        """Download the dataset if it is missing."""
        if self.at_hand:
            return
        with _staging(self.folder) as root:
            if root is None:
                return
            progress(f"Downloading {self.id}", 0, 1)
            try:
                # Minari downloads in place, and an interrupted download would pass for a dataset.
                with (
                    mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(root)),
                    contextlib.redirect_stdout(io.StringIO()),
                ):
                    minari.download_dataset(self.id)
            except Exception as error:
                raise InputError(
                    f"the Minari dataset {self.id!r} is not in {get_dataset_path()}, and downloading it failed "
                    f"({summary(error)}).{did_you_mean(self.id, _local_ids())}"
                ) from None
            (root / self.id).rename(self.folder)
            progress(f"Downloading {self.id}", 1, 1)

    def log(self) -> Log:
        with at(f"Minari dataset {self.id!r} in {self.folder}"):
            # Reading takes a fraction of a millisecond per episode; a random Hopper dataset has tens of thousands.
            return cached(str(self.folder), stamp(self.folder), lambda: read_minari(self.folder))

    def load(self) -> Episodes:
        return self.log().episodes

    def write(self, episodes: Episodes, spec: Spec, metadata: Mapping[str, Any], env: Env | None = None) -> None:
        """Create the dataset, whole or not at all. If another process got there first, keep theirs."""
        with _staging(self.folder) as root:
            if root is None:
                return
            spaces = spec.observation_space, spec.action_space
            # An environment that was registered as a class, not by its import path, cannot be written down.
            recorded = env.spec if env and env.spec and isinstance(env.spec.entry_point, str) else None
            storage = MinariStorage.new(root / "data", *spaces, recorded, jpeg_encoding=False)
            storage.update_metadata({"dataset_id": self.id, "minari_version": minari.__version__, **metadata})
            storage.update_episodes(_buffers(episodes, spec))
            root.rename(self.folder)


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path | None]:
    """An empty folder, hidden from Minari, in which to build `folder`; or None if that exists by now."""
    root = get_dataset_path() / ".corlbench" / digest(str(folder))
    with lock(root):
        shutil.rmtree(root, ignore_errors=True)  # what a killed process left
        root.mkdir()
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield None if folder.exists() else root
        finally:
            shutil.rmtree(root, ignore_errors=True)


def _local_ids() -> list[str]:
    root = get_dataset_path()
    found = (path.parents[1].relative_to(root).as_posix() for path in root.rglob("data/metadata.json"))
    return [name for name in found if not name.startswith(".")]


def _buffers(episodes: Episodes, spec: Spec) -> Iterator[EpisodeBuffer]:
    for number, (start, length) in enumerate(zip(episodes.starts, episodes.lengths, strict=True)):
        steps, last = slice(start, start + length), np.arange(length) == length - 1
        rows = episodes.observations[start + number : start + number + length + 1].reshape(length + 1, -1)
        yield EpisodeBuffer(
            observations=_nested(spec.observation_space, iter(split_rows(spec.observation_space, rows))),
            actions=episodes.actions[steps],
            rewards=episodes.rewards[steps],
            terminations=last & episodes.terminated[number],
            truncations=last & ~episodes.terminated[number],
            # Minari's infos begin with that of the reset.
            infos=None if episodes.log_probs is None else {"log_prob": np.insert(episodes.log_probs[steps], 0, 0)},
        )


def _nested(space: Space, pieces: Iterator[Array]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _nested(inner, pieces) for key, inner in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_nested(inner, pieces) for inner in space.spaces)
    return next(pieces).reshape(-1, *space.shape or ()).astype(space.dtype)
