"""Files of named arrays: NPZ, HDF5 as D4RL and each version of d3rlpy lay it out, and Minari's folders."""

import functools
import itertools
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import corlbench as cb


def read_npz(path: Path) -> dict[str, cb.data.Deferred]:
    """NumPy's archives, with an array for each column."""

    def load(member: str, pickled: bool) -> cb.Array:
        name = member.removesuffix(".npy")
        if pickled:
            raise cb.InputError(f"the array {name!r} holds pickled objects, which could run code")
        with zipfile.ZipFile(path) as archive, archive.open(member) as content:
            try:
                return np.lib.format.read_array(content, allow_pickle=False)
            except ValueError:
                raise cb.InputError(f"the array {name!r} is cut off") from None

    columns = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as content:
                    shape, dtype = _array_header(content)
                read = functools.partial(load, member, dtype.hasobject)
                columns[member.removesuffix(".npy")] = cb.data.Deferred(
                    math.prod(shape), read, shape[0] if shape else None
                )
    return columns


def _array_header(content: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(content) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(content)
    return shape, dtype


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5", ".hdf")


def read_hdf5(path: Path) -> dict[str, Any]:
    """HDF5 with an array for each column, as D4RL and d3rlpy 1 write it."""
    file = cb.data.open_hdf5(path)  # it closes with the last column that refers to it
    read = cb.data.DatasetReader(file)
    found = cb.data.hdf5_arrays(file)
    return {
        name: cb.data.Deferred(math.prod(array.shape), functools.partial(read, name), array.shape[0])
        for name, array in found
        if array.shape
    }


def is_early_d3rlpy(path: Path) -> bool:
    if not is_hdf5(path):
        return False
    with cb.data.open_hdf5(path) as file:
        if "version" in file or "rewards" not in file or not {"episode_terminals", "discrete_action"} & set(file):
            return False
        read = cb.data.DatasetReader(file)
        ends = _early_ends(file, read)
        if np.ravel(read("rewards"))[np.roll(ends, 1)].any():
            raise cb.InputError(
                "it has the keys of d3rlpy 0.x, which stores each reward a row late, but its episodes do not begin "
                'with a reward of 0. Set its format (--format) to "d3rlpy-v0" if they are late, and "hdf5" if not'
            )
    return True


def read_early_d3rlpy(path: Path) -> dict[str, Any]:
    """d3rlpy 0.x's HDF5: a row holds the reward that led to it, and an episode's last row only its observation."""
    columns = read_hdf5(path)
    with cb.data.open_hdf5(path) as file:
        ends = _early_ends(file, cb.data.DatasetReader(file))
    actions, rewards = (columns[name].load().astype(np.float64) for name in ("actions", "rewards"))
    rewards = np.roll(rewards, -1, axis=0)
    actions[ends] = rewards[ends] = np.nan
    return columns | {"actions": actions, "rewards": rewards}


def _early_ends(file: Any, read: cb.data.DatasetReader) -> cb.Array:
    names = ["terminals", *{"episode_terminals"} & set(file)]
    ends = np.any([np.ravel(read(name)) for name in names], axis=0)
    for name in ("actions", "rewards"):
        if len(file[name]) != len(ends):
            raise cb.InputError(f"{name!r} has {len(file[name]):,} rows, but 'terminals' has {len(ends):,}")
    ends[-1] = True
    return ends


def is_d3rlpy(path: Path) -> bool:
    if not is_hdf5(path):
        return False
    with cb.data.open_hdf5(path) as file:
        return "num_episodes" in file and "columns" in file


def read_d3rlpy(path: Path) -> dict[str, Any]:
    """d3rlpy 2's HDF5: arrays for each episode, and several for an observation that is a tuple."""
    with cb.data.open_hdf5(path) as file:
        read = cb.data.DatasetReader(file)
        parts = list(itertools.takewhile(lambda part: f"observations_0_{part}" in file, itertools.count()))
        patterns = {f"observations/{part}": f"observations_{{}}_{part}" for part in parts}
        patterns = (patterns or {"observations": "observations_{}"}) | {
            "actions": "actions_{}",
            "rewards": "rewards_{}",
        }
        pieces: dict[str, list[cb.Array]] = {name: [] for name in patterns}
        terminated = []
        for number in range(int(read("num_episodes"))):
            with cb.at(f"episode {number}"):
                for name, pattern in patterns.items():
                    pieces[name].append(read(pattern.format(number)))
                terminated.append(bool(read(f"terminated_{number}")))
                for name, arrays in pieces.items():
                    if arrays[-1].shape != (shape := (len(pieces["rewards"][-1]), *arrays[0].shape[1:])):
                        raise cb.InputError(f"its {name} need the shape {shape}, not {arrays[-1].shape}")
    if not terminated:
        raise cb.InputError("it has no episodes")
    episode = np.repeat(np.arange(len(terminated)), list(map(len, pieces["rewards"])))
    ended = np.array(terminated)[episode] & np.append(np.diff(episode) > 0, True)
    return {name: np.concatenate(pieces.pop(name)) for name in patterns} | {"episode": episode, "terminated": ended}


def is_minari(path: Path) -> bool:
    return any((path / name).is_file() for name in ("data/metadata.json", "data/main_data.hdf5", "main_data.hdf5"))


def read_minari(path: Path) -> cb.data.Log:
    """A Minari dataset's folder."""
    return cb.data.read_minari(path)
