"""Minari datasets: found, downloaded, validated, cached as flat arrays and written atomically."""

import contextlib
import functools
import io
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import attrs
import gymnasium as gym
import minari
import numpy as np
import safetensors.numpy
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from corlbench.episodes import Episodes
from corlbench.errors import InputError, at, did_you_mean, summary
from corlbench.files import atomic, cache_folder, digest, lock
from corlbench.protocols import Progress, Spec
from corlbench.rollout import Env

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
_FLAT_FORMAT = 1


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

    def check(self, spec: Spec) -> bool:
        """Whether the dataset is at hand. If it is, its spaces must match."""
        if not self.folder.exists():
            return False
        with self._reading():
            dataset = _open(self.folder)
            _require_match("observations", dataset.observation_space, spec.observation_space)
            _require_match("actions", dataset.action_space, spec.action_space)
        return True

    def transitions(self) -> int | None:
        if not self.folder.exists():
            return None
        with self._reading():
            return _open(self.folder).total_steps

    def prepare(self, progress: Progress) -> None:
        """Download the dataset if it is missing."""
        if self.folder.exists():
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

    def load(self) -> Episodes:
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        stamp = digest([_FLAT_FORMAT, [(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files]])
        with self._reading():
            return _load(self.folder, stamp)

    def write(self, episodes: Episodes, env: Env, metadata: Mapping[str, Any]) -> None:
        """Create the dataset, whole or not at all. If another process got there first, keep theirs."""
        with _staging(self.folder) as root:
            if root is None:
                return
            storage = MinariStorage.new(root / "data", env.observation_space, env.action_space, env.spec)
            storage.update_metadata({"dataset_id": self.id, "minari_version": minari.__version__, **metadata})
            storage.update_episodes(_buffers(episodes))
            root.rename(self.folder)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        with at(f"Minari dataset {self.id!r} in {self.folder}"):
            try:
                yield
            except InputError:
                raise
            except (OSError, ValueError, KeyError, AssertionError, ImportError) as error:
                raise InputError(f"cannot be read ({summary(error)})") from None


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


def _open(folder: Path) -> minari.MinariDataset:
    metadata = MinariStorage.read_raw_metadata(folder / "data")
    for space in ("observation_space", "action_space"):
        if space not in metadata:  # Minari would find it by calling whatever entry point the metadata names
            raise InputError(f"metadata.json has no {space}")
    with warnings.catch_warnings(action="ignore"):
        return minari.MinariDataset(folder / "data")


def _require_match(what: str, stored: gym.Space[Any], wanted: gym.Space[Any]) -> None:
    if not isinstance(stored, gym.spaces.Box):
        raise InputError(f"its {what} are {stored}, and only Box spaces are supported")
    if stored.shape != wanted.shape:
        raise InputError(f"its {what} have the shape {stored.shape}, but the environment's have {wanted.shape}")
    if what == "actions" and not (
        isinstance(wanted, gym.spaces.Box)
        and np.allclose(stored.low, wanted.low)
        and np.allclose(stored.high, wanted.high)
    ):
        raise InputError(f"its actions lie in {stored}, but the environment's lie in {wanted}")


@functools.lru_cache(maxsize=2)
def _load(folder: Path, stamp: str) -> Episodes:
    # Minari takes about a millisecond per episode; a random Hopper dataset has tens of thousands.
    flat = cache_folder("datasets") / digest(str(folder)) / f"{stamp}.safetensors"
    with lock(flat.parent):
        if not flat.exists():
            episodes = _read(_open(folder))
            shutil.rmtree(flat.parent, ignore_errors=True)  # copies of the dataset's earlier contents
            with atomic(flat) as draft:
                safetensors.numpy.save_file(episodes.arrays(), draft)
        return Episodes(**safetensors.numpy.load_file(flat))


def _read(dataset: minari.MinariDataset) -> Episodes:
    pieces = []
    for episode in dataset.iterate_episodes():
        with at(f"episode {episode.id}"):
            pieces.append(_validated(episode, dataset))
    if not pieces:
        raise InputError("it has no episodes; writing it may have been interrupted")
    return Episodes.join(pieces)


def _validated(episode: minari.EpisodeData, dataset: minari.MinariDataset) -> Episodes:
    steps = len(episode.rewards)
    if steps == 0:
        raise InputError("it has no steps")
    shapes = {
        "observations": (steps + 1, *dataset.observation_space.shape),
        "actions": (steps, *dataset.action_space.shape),
        "rewards": (steps,),
        "terminations": (steps,),
        "truncations": (steps,),
    }
    columns = {name: np.asarray(getattr(episode, name), dtype=np.float32) for name in shapes}
    for name, values in columns.items():
        if values.shape != shapes[name]:
            raise InputError(f"its {steps} steps need {name} of the shape {shapes[name]}, not {values.shape}")
        if not np.isfinite(values).all():
            raise InputError(f"step {np.argwhere(~np.isfinite(values))[0, 0]}: {name} are NaN or infinite")
    early = np.flatnonzero(columns["terminations"][:-1] + columns["truncations"][:-1])
    if len(early):
        raise InputError(f"step {early[0]}: the episode is marked as ended, but has {steps} steps")
    ended = bool(columns["terminations"][-1])
    return Episodes.single(columns["observations"], columns["actions"], columns["rewards"], ended)


def _buffers(episodes: Episodes) -> Iterator[EpisodeBuffer]:
    start = 0
    for number, (length, terminated) in enumerate(zip(episodes.lengths, episodes.terminated, strict=True)):
        last = np.arange(length) == length - 1
        yield EpisodeBuffer(
            observations=episodes.observations[start + number : start + number + length + 1],
            actions=episodes.actions[start : start + length],
            rewards=episodes.rewards[start : start + length],
            terminations=last & terminated,
            truncations=last & ~terminated,
        )
        start += length
