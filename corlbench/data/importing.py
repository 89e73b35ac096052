"""Describing a log, and turning it into a Minari dataset."""

from typing import TYPE_CHECKING, Any

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.spaces import deserialise_space
from corlbench.core.stream import Spec
from corlbench.data.logs.encoding import plain_observation_space, spaces_of
from corlbench.data.logs.fitting import fitted, observation_rows
from corlbench.data.logs.log import Log
from corlbench.util.errors import InputError
from corlbench.util.settings import describe

if TYPE_CHECKING:
    from corlbench.data.minari_io import MinariData

_MOST_SHORT_EPISODES, _SHORT = 25_000, 20
"""Minari's format spends about 14 KB and 2 ms on each episode, however short."""


def summarise(log: Log) -> dict[str, Any]:
    episodes, (spec, encoding) = log.episodes, spaces_of([log])
    returns, times = episodes.returns, episodes.times
    span = None if times is None else np.array([times.min(), times.max()])
    return {
        "episodes": len(episodes),
        "transitions": episodes.transitions,
        "mean_return": returns.mean().item(),
        "std_return": returns.std().item(),
        "min_return": returns.min().item(),
        "max_return": returns.max().item(),
        "min_length": episodes.lengths.min().item(),
        "max_length": episodes.lengths.max().item(),
        "terminated": episodes.terminated.sum().item(),
        "truncated": (~episodes.terminated).sum().item(),
        "observation_space": str(plain_observation_space(log)),
        "categories": {c.name: sorted(c.categories) for c in log.observation_columns if c.categories is not None},
        "missing_readings": _missing_readings(log),
        "action_space": " ".join(str(spec.action_space).split()),
        "allowed_actions": None if encoding.choices is None else encoding.choices.allowed,
        "log_probs": episodes.log_probs is not None,
        "times": span if span is None else (span.astype("datetime64[s]").astype(str) if log.dated else span).tolist(),
        "columns": log.columns,
        "notes": log.notes,
    }


def _missing_readings(log: Log) -> dict[str, int]:
    if not log.first_gap:
        return {}
    gaps, counts, entry = np.isnan(log.episodes.observations[log.episodes.observation_of_step]), {}, 0
    for column in log.observation_columns:
        counts[column.name] = int(gaps[:, entry : entry + column.size].sum())
        entry += column.size
    return {name: count for name, count in counts.items() if count}


def import_log(log: Log, dataset: MinariData, origin: str, env_name: str | None, clip_actions: bool) -> None:
    from corlbench.data.origin import require_same_task
    from corlbench.envs.rollout import make_env

    count = len(log.episodes)
    if count > _MOST_SHORT_EPISODES and log.episodes.transitions < _SHORT * count:
        raise InputError(
            f"Minari's format would take {count * 14e3 / 1e9:,.1f} GB for its {count:,} short episodes, and the "
            f"limit is {_MOST_SHORT_EPISODES:,} of them. A stage can read the log itself, with the key `file`"
        )
    env = None if env_name is None else make_env(env_name)
    if env is not None:
        require_same_task(log, env)
    known = None if env is None else Spec(env.observation_space, env.action_space)
    whose = "its own" if env is None else "the environment's"
    spec, encoding = spaces_of([log], known)
    actions = fitted(log, spec, whose, encoding, clip_actions).actions
    space = spec.action_limits or spec.action_space  # the log's own range must not pass for the true bounds
    if encoding.choices is not None:  # stored as they were logged
        actions, space = log.episodes.actions, _space_of_logged_actions(log, known)
        actions = actions.reshape(-1, *space.shape or ())
    spec = Spec(plain_observation_space(log) if known is None else known.observation_space, space)
    observations = observation_rows(log, spec.observation_space, whose)
    episodes = attrs.evolve(log.episodes, observations=observations, actions=actions.astype(space.dtype))
    per_episode = {"times": episodes.times, "trailing_rewards": episodes.trailing_rewards, **log.per_episode()}
    extras: dict[str, Any] = {name: values.tolist() for name, values in per_episode.items() if values is not None}
    extras |= {"dated": log.dated, "first_gap": log.first_gap}
    if known is None or isinstance(known.observation_space, gym.spaces.Box):  # others' entries are in a new order
        extras["observation_columns"] = list(map(describe, log.observation_columns))
    if known is None:
        extras["action_columns"] = list(map(describe, log.action_columns))
    dataset.write(episodes, spec, {"description": f"Imported by corlbench from {origin}", "corlbench": extras}, env)


def _space_of_logged_actions(log: Log, known: Spec | None) -> gym.Space[Any]:
    if known is not None:
        return known.action_space
    if log.spaces is not None:
        return deserialise_space(log.spaces[1])
    return gym.spaces.Box(-np.inf, np.inf, log.episodes.actions.shape[1:], log.episodes.actions.dtype.type)
