"""Reading and checking a Minari dataset's folder. Its metadata is data: no environment is made from it."""

import contextlib
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array, Episodes, as_floats
from corlbench.core.spaces import (
    Key,
    Space,
    deserialise_space,
    entries,
    entry_at,
    hdf5_name,
    key_name,
    leaves,
    serialise_space,
)
from corlbench.data.logs.hdf5 import DatasetReader, open_hdf5
from corlbench.data.logs.log import Column, Log
from corlbench.data.logs.raw_table import require_room
from corlbench.util.errors import DamagedFile, InputError, at, require_known, summary
from corlbench.util.files import file_checksum
from corlbench.util.settings import convert

EXTRAS_FORMAT = 1
"""Of the metadata's entry "corlbench", which holds what an imported log has and Minari has no place for."""

Fetch = Callable[[Key], Array]
"""One episode's array, such as ("observations", "position")."""


def read_minari(folder: Path) -> Log:
    """The dataset in `folder`, which holds data/metadata.json or is that `data` folder."""
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    try:
        metadata = json.loads((data / "metadata.json").read_text(encoding="utf-8"))
        for space in ("observation_space", "action_space"):
            if space not in metadata:  # Minari would find it by calling whatever entry point the metadata names
                raise InputError(f"metadata.json has no {space}")
        _require_intact(data, metadata)
        return _read(data, metadata)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AssertionError, ImportError, RuntimeError) as error:
        raise DamagedFile(f"cannot be read; it may be damaged or half-written ({summary(error)})") from None


def _require_intact(data: Path, metadata: dict[str, Any]) -> None:
    """Only what corlbench wrote has a checksum, and it holds only until Minari adds episodes."""
    extras, path = metadata.get("corlbench", {}), data / "main_data.hdf5"
    if extras.get("steps", -1) == metadata.get("total_steps") and extras["checksum"] != file_checksum(path):
        raise DamagedFile(f"{path} is damaged: it does not match its checksum in metadata.json")


def _read(data: Path, metadata: dict[str, Any]) -> Log:
    spaces = [metadata["observation_space"], metadata["action_space"]]
    declared, acted = map(deserialise_space, spaces)
    observed, texts = _without_text(declared)
    spaces[0] = serialise_space(observed) if texts else spaces[0]
    extras = metadata.get("corlbench", {})
    require_known("it", extras.get("format", 1), EXTRAS_FORMAT)
    if not metadata["total_episodes"]:
        raise InputError("it has no episodes; writing it may have been interrupted")
    require_room(metadata["total_steps"] * sum(entries(leaf) for s in (observed, acted) for _, leaf in leaves(s)))
    images = any(leaf.dtype == np.uint8 and len(leaf.shape or ()) > 1 for _, leaf in leaves(observed))
    direct = metadata["data_format"] == "hdf5" and not images  # which Minari may have stored as JPEG
    pieces = []
    with _from_hdf5(data, metadata["total_episodes"]) if direct else _through_minari(data) as (episodes, has_log_probs):
        for number, fetch in enumerate(episodes):
            with at(f"episode {number}"):
                pieces.append(_episode(fetch, observed, acted, has_log_probs, bool(extras.get("first_gap"))))
    arrays = Episodes.join(pieces).arrays()
    if len(arrays["rewards"]) != metadata["total_steps"]:
        raise InputError(
            f"it holds {len(arrays['rewards']):,} steps, but its metadata says {metadata['total_steps']:,}"
        )
    kinds = {"times": np.float64, "trailing_rewards": np.float64, "groups": np.int64, "utc_offsets": np.float64}
    arrays |= {
        name: np.array(extras[name], kind) for name, kind in kinds.items() if len(extras.get(name, ())) == len(pieces)
    }
    return Log(
        groups=arrays.pop("groups", None),
        utc_offsets=arrays.pop("utc_offsets", None),
        episodes=Episodes(**arrays),
        observations={key_name(key): list(leaf.shape or ()) for key, leaf in leaves(observed)},
        actions={"": list(acted.shape or ())},
        keyed=isinstance(observed, gym.spaces.Dict | gym.spaces.Tuple),
        spaces=spaces,
        environment=_environment(metadata),
        reference=_reference(metadata),
        dated=bool(extras.get("dated")),
        observation_columns=convert(tuple[Column, ...], extras.get("observation_columns", ())),
        action_columns=convert(tuple[Column, ...], extras.get("action_columns", ())),
        first_gap=extras.get("first_gap", ""),
        notes=[f"The observation's key {key!r} holds text, and is left out." for key in texts],
    )


def _without_text(space: Space) -> tuple[Space, list[str]]:
    """A Dict without its keys that hold free text, and those keys."""
    if not isinstance(space, gym.spaces.Dict):
        return space, []
    texts = [key for key, inner in space.items() if isinstance(inner, gym.spaces.Text)]
    if not 0 < len(texts) < len(space):
        return space, []
    return gym.spaces.Dict([(key, inner) for key, inner in space.items() if key not in texts]), texts


def _environment(metadata: dict[str, Any]) -> dict[str, Any] | None:
    if not (stored := metadata.get("eval_env_spec") or metadata.get("env_spec")):
        return None
    spec = json.loads(stored)
    return {"id": spec["id"], "entry_point": spec.get("entry_point"), "kwargs": dict(spec.get("kwargs") or {})}


def _reference(metadata: dict[str, Any]) -> list[float] | None:
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    return None if low is None or high is None or not low < high else [float(low), float(high)]


@contextlib.contextmanager
def _from_hdf5(data: Path, count: int) -> Iterator[tuple[Iterator[Fetch], bool]]:
    with open_hdf5(data / "main_data.hdf5") as file:
        if len(file) != count:
            raise InputError(f"it holds {len(file):,} episodes, but its metadata says {count:,}; it is half-written")
        read = DatasetReader(file)

        def fetcher(number: int) -> Fetch:
            return lambda key: read(hdf5_name((f"episode_{number}", *key)))

        yield map(fetcher, range(count)), "episode_0/infos/log_prob" in file


@contextlib.contextmanager
def _through_minari(data: Path) -> Iterator[tuple[Iterator[Fetch], bool]]:
    import minari

    def fetcher(episode: Any) -> Fetch:
        return lambda key: entry_at(getattr(episode, str(key[0])), key[1:])

    with warnings.catch_warnings(action="ignore"):
        dataset = minari.MinariDataset(data)
    yield map(fetcher, dataset.iterate_episodes()), "log_prob" in (dataset[0].infos or {})


def _episode(fetch: Fetch, observed: Space, acted: Space, has_log_probs: bool, has_gaps: bool) -> Episodes:
    rewards = fetch(("rewards",))
    if (steps := len(rewards)) == 0:
        raise InputError("it has no steps")

    def column(key: Key, *shape: int, given: Array | None = None) -> Array:
        values = as_floats(fetch(key) if given is None else given)
        if values.shape != shape:
            raise InputError(f"its {steps} steps need {key_name(key)} of the shape {shape}, not {values.shape}")
        if not (np.isfinite(values).all() or (has_gaps and key[0] == "observations")):
            raise InputError(f"step {np.argwhere(~np.isfinite(values))[0, 0]}: {key_name(key)} are NaN or infinite")
        return values

    def rows(name: str, space: Space, count: int) -> Array:
        parts = [column(key, count, *leaf.shape or ()).reshape(count, -1) for key, leaf in leaves(space, (name,))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    observations, actions = rows("observations", observed, steps + 1), rows("actions", acted, steps)
    terminations, truncations = column(("terminations",), steps), column(("truncations",), steps)
    if len(early_ends := np.flatnonzero(terminations[:-1] + truncations[:-1])):
        raise InputError(f"step {early_ends[0]}: the episode is marked as ended, but has {steps} steps")
    key = ("infos", "log_prob")
    log_probs = column(key, steps, given=fetch(key)[-steps:]) if has_log_probs else None
    rewards = column(("rewards",), steps, given=rewards)
    return Episodes(observations, actions, rewards, np.array([steps]), terminations[-1:] > 0, log_probs)
