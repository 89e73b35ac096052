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
import minari
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from corlbench.core.episodes import Episodes
from corlbench.core.stream import Progress, Spec
from corlbench.data.logs.log import Log, cached, stamp
from corlbench.data.minari_reading import EXTRAS_FORMAT, read_minari
from corlbench.data.minari_writing import as_hdf5
from corlbench.envs.rollout import Env
from corlbench.util.errors import DamagedFile, InputError, at, did_you_mean, summary
from corlbench.util.files import checksum, digest, is_out_of_room, lock, writing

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
                if is_out_of_room(error):
                    raise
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

    def discard_if_damaged(self) -> None:
        """Only for a dataset that can be made again. Another process may have done so by now."""
        with lock(_workshop(self.folder)):
            try:
                read_minari(self.folder)
            except DamagedFile:
                shutil.rmtree(self.folder, ignore_errors=True)

    def write(self, episodes: Episodes, spec: Spec, metadata: Mapping[str, Any], env: Env | None = None) -> None:
        """Create the dataset, whole or not at all. If another process got there first, keep theirs."""
        with writing(self.folder), _staging(self.folder) as root:
            if root is None:
                return
            spaces = spec.observation_space, spec.action_space
            # An environment that was registered as a class, not by its import path, cannot be written down.
            recorded = env.spec if env and env.spec and isinstance(env.spec.entry_point, str) else None
            storage = MinariStorage.new(root / "data", *spaces, recorded, jpeg_encoding=False)
            content = as_hdf5(episodes, spec)
            (root / "data" / "main_data.hdf5").write_bytes(content)
            extras = {"format": EXTRAS_FORMAT, "checksum": checksum(content), "steps": episodes.transitions}
            storage.update_metadata(
                {
                    "dataset_id": self.id,
                    "minari_version": minari.__version__,
                    "total_episodes": len(episodes),
                    "total_steps": episodes.transitions,
                    "dataset_size": round(len(content) / 1e6, 1),
                    **metadata,
                    "corlbench": extras | metadata.get("corlbench", {}),
                }
            )
            root.rename(self.folder)


def _workshop(folder: Path) -> Path:
    return get_dataset_path() / ".corlbench" / digest(str(folder))


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path | None]:
    """An empty folder, hidden from Minari, in which to build `folder`; or None if that exists by now."""
    root = _workshop(folder)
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
