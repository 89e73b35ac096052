"""Describing a log, and turning it into a Minari dataset."""

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from corlbench.core.stream import Spec
from corlbench.data.logs.fitting import complete_spec, fitted_actions, observation_rows
from corlbench.data.logs.log import Log

if TYPE_CHECKING:
    from corlbench.data.minari_io import MinariData


def summarise(log: Log) -> dict[str, Any]:
    episodes, spec = log.episodes, complete_spec([log], None)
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
        "observation_space": str(spec.observation_space),
        "action_space": " ".join(str(spec.action_space).split()),
        "log_probs": episodes.log_probs is not None,
        "times": span if span is None else (span.astype("datetime64[s]").astype(str) if log.dated else span).tolist(),
        "columns": log.columns,
        "notes": log.notes,
    }


def import_log(log: Log, dataset: "MinariData", origin: str, env_name: str | None, clip_actions: bool) -> None:
    from corlbench.data.origin import require_same_task
    from corlbench.envs.rollout import make_env

    env = None if env_name is None else make_env(env_name)
    if env is not None:
        require_same_task(log, env)
    spec = complete_spec([log], None if env is None else Spec(env.observation_space, env.action_space))
    whose = "its own" if env is None else "the environment's"
    space = spec.action_limits or spec.action_space  # the log's own range must not pass for the true bounds
    actions = fitted_actions(log, spec, whose, clip_actions).astype(space.dtype)
    spec = Spec(spec.observation_space, space)
    episodes = attrs.evolve(
        log.episodes, observations=observation_rows(log, spec.observation_space, whose), actions=actions
    )
    extras = {"times": episodes.times, "trailing_rewards": episodes.trailing_rewards, "groups": log.groups}
    metadata = {
        "description": f"Imported by corlbench from {origin}",
        "corlbench": {"dated": log.dated}
        | {name: values.tolist() for name, values in extras.items() if values is not None},
    }
    dataset.write(episodes, spec, metadata, env)
