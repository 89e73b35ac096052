"""Episodes in the layout of Minari's HDF5 storage."""

import io

import h5py
import numpy as np

from corlbench.core.episodes import Episodes
from corlbench.core.spaces import hdf5_name, leaves, split_rows
from corlbench.core.stream import Spec


def as_hdf5(episodes: Episodes, spec: Spec) -> memoryview:
    """Made in memory, because the HDF5 library crashes the process when a disk fills under it."""
    space = spec.observation_space
    pieces = split_rows(space, episodes.observations.reshape(len(episodes.observations), -1))
    observations = {
        hdf5_name(key): piece.reshape(-1, *leaf.shape or ()).astype(leaf.dtype, copy=False)
        for (key, leaf), piece in zip(leaves(space, ("observations",)), pieces, strict=True)
    }
    with h5py.File(content := io.BytesIO(), "w", track_order=True) as file:
        for number, (start, length) in enumerate(zip(episodes.starts, episodes.lengths, strict=True)):
            steps, last = slice(start, start + length), np.arange(length) == length - 1
            arrays = {name: rows[start + number : start + number + length + 1] for name, rows in observations.items()}
            arrays |= {
                "actions": episodes.actions[steps],
                "rewards": episodes.rewards[steps],
                "terminations": last & episodes.terminated[number],
                "truncations": last & ~episodes.terminated[number],
            }
            if episodes.log_probs is not None:  # Minari's infos begin with that of the reset
                arrays["infos/log_prob"] = np.insert(episodes.log_probs[steps], 0, 0)
            group = file.create_group(f"episode_{number}")
            group.attrs.update({"id": number, "total_steps": length})
            for name, values in arrays.items():
                group[name] = values
    return content.getbuffer()
