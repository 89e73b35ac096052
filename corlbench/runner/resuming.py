"""Where a job starts: at its own checkpoint, at that of a shorter stream which it continues, or afresh."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from corlbench.core.learner import Learner
from corlbench.results.store import Store
from corlbench.runner.plan.jobs import Job
from corlbench.util.errors import DamagedFile, summary


@attrs.define
class RunState:
    """The runner's half of a checkpoint. The learner's `state_dict` is the other."""

    records: dict[int, dict[str, list[Any]]]
    """Columns by seed."""
    failures: dict[int, str] = attrs.field(factory=dict)
    next_stage: int = 0
    step: int = 0
    evaluated_step: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0
    kept_policies: list[dict[str, Any]] = attrs.field(factory=list)
    """For a stream that reviews: each evaluation's stage, step, first record, and the learner's `policy_state`."""
    unscored: list[dict[str, Any]] = attrs.field(factory=list)
    """Evaluations under way on other cores, oldest first: all that it takes to make and record each."""

    def record(self, seed: int, evaluation: dict[str, list[Any]]) -> None:
        """A column that some evaluations lack is NaN in their rows."""
        records = self.records[seed]
        earlier, added = len(records.get("stage", ())), len(evaluation["stage"])
        for name in evaluation:
            if name not in records:
                records[name] = [math.nan] * earlier
        for name, column in records.items():
            column.extend(evaluation.get(name, [math.nan] * added))


def starting_point(job: Job, store: Store) -> tuple[Learner, RunState]:
    seeds = job.setup.seeds
    for key in _keys_to_resume_from(job, store):
        try:
            if saved := store.checkpoint(key, seeds):
                return _restored(job, saved, store.checkpoint_path(key, seeds))
        except DamagedFile as damage:
            logging.getLogger("corlbench").warning("%s, so what it held is trained again.", damage)
    return job.method.learner(job.setup), RunState({seed: {} for seed in seeds})


def _keys_to_resume_from(job: Job, store: Store) -> Iterator[str]:
    """Its own, and then those of runs on ever shorter starts of its stream."""
    yield job.key
    shorter = [stages for stages in store.stream_lengths() if stages < len(job.stream)]
    for stages in sorted(shorter, reverse=True):
        if (key := job.key_after(stages)) is None:
            return
        yield key


def _restored(job: Job, saved: dict[str, Any], path: Path) -> tuple[Learner, RunState]:
    learner = job.method.learner(job.setup)
    try:
        learner.load_state_dict(saved["learner"])
        return learner, RunState(**saved["progress"])
    except Exception as error:
        raise DamagedFile(f"{path} cannot be resumed from ({summary(error)})") from error
