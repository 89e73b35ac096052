"""The loop that both papers share: take a stage, learn from it, evaluate, and save along the way."""

import contextlib
import gc
import itertools
import logging
import math
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import psutil

from corlbench.engine.hardware import one_core
from corlbench.errors import DamagedFile, summary
from corlbench.files import is_out_of_room
from corlbench.fingerprint.sources import pinned
from corlbench.plan.jobs import Job
from corlbench.protocols import Learner, Logger, Policy
from corlbench.runner.environment import describe_environment
from corlbench.store import Cell, Store

REPORT_SECONDS = 0.1
CHECKPOINT_SECONDS = 5.0
CHECKPOINT_SPACING = 50
"""Large checkpoints are spaced out further, to this many times as long as one takes to write."""


class Pause(Exception):
    """Raised by a job's `report` to have it save a checkpoint and stop."""


def run_job(job: Job, store: Store, report: Callable[[float], None]) -> str | None:
    """Train a job to the end, reporting the fraction done. Return the traceback if it raises."""
    gym.registry.update(job.envs)
    try:
        with (
            store.claim(job.key, job.setup.seeds),
            one_core(job.setup.device),
            pinned(job.code.sources),
            contextlib.ExitStack() as closers,
        ):
            if not store.cells(job.key).keys() >= set(job.setup.seeds):  # another run may have done it by now
                loggers = [
                    closers.enter_context(contextlib.closing(new(store.folder, job.label))) for new in job.loggers
                ]
                _Training(job, store, report, loggers).run()
    except (Exception, SystemExit) as error:
        if is_out_of_room(error):  # every other job would fail too
            raise
        return traceback.format_exc()
    return None


@attrs.define
class _Progress:
    """The runner's half of a checkpoint."""

    records: dict[int, dict[str, list[Any]]]
    """Columns by seed."""
    failures: dict[int, str] = attrs.field(factory=dict)
    next_stage: int = 0
    step: int = 0
    evaluated_step: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0


def _extend(records: dict[str, list[Any]], evaluation: dict[str, list[Any]]) -> None:
    """A column that some evaluations lack is NaN in their rows."""
    earlier, added = len(records.get("stage", ())), len(evaluation["stage"])
    for name in evaluation:
        if name not in records:
            records[name] = [math.nan] * earlier
    for name, column in records.items():
        column.extend(evaluation.get(name, [math.nan] * added))


class _Training:
    def __init__(self, job: Job, store: Store, report: Callable[[float], None], loggers: list[Logger]) -> None:
        self._job, self._store, self._report, self._loggers = job, store, report, loggers
        self._seeds = job.setup.seeds
        self._clock = self._next_report = time.monotonic()
        job.method.check(job.setup)  # planning reports bad input, and leaves any other exception to the job
        self._learner, self._progress = self._resumed() or self._fresh()
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS
        self._policy = Policy(self._seeds, self._learner.act, self._learner.explore, self._learner.safe_policy)

    def _fresh(self) -> tuple[Learner, _Progress]:
        return self._job.method.learner(self._job.setup), _Progress({seed: {} for seed in self._seeds})

    def _resumed(self) -> tuple[Learner, _Progress] | None:
        for key in self._keys_to_resume_from():
            try:
                if saved := self._store.checkpoint(key, self._seeds):
                    return self._restored(saved, self._store.checkpoint_path(key, self._seeds))
            except DamagedFile as damage:
                logging.getLogger("corlbench").warning("%s, so what it held is trained again.", damage)
        return None

    def _keys_to_resume_from(self) -> Iterator[str]:
        """Its own, and then those of runs on ever shorter starts of its stream."""
        yield self._job.key
        for stages in range(len(self._job.stream) - 1, 0, -1):
            if (key := self._job.key_after(stages)) is None:
                return
            yield key

    def _restored(self, saved: dict[str, Any], path: Path) -> tuple[Learner, _Progress]:
        learner = self._job.method.learner(self._job.setup)
        try:
            learner.load_state_dict(saved["learner"])
            return learner, _Progress(**saved["progress"])
        except Exception as error:
            raise DamagedFile(f"{path} cannot be resumed from ({summary(error)})") from error

    def run(self) -> None:
        job, progress = self._job, self._progress
        while progress.next_stage <= len(job.stream) and self._any_healthy():
            if progress.next_stage:
                self._learn(progress.next_stage)
            self._evaluate(progress.next_stage, progress.step, stage_end=True)
            progress.next_stage, progress.step, progress.evaluated_step = progress.next_stage + 1, 0, 0
            if job.stream.open_ended and progress.next_stage == len(job.stream) > 1:
                self._save(job.key_after(len(job.stream) - 1))
            self._tick(0)
        self._save()
        cells = [
            Cell(
                seed=seed,
                status="diverged" if seed in progress.failures else "finished",
                error=progress.failures.get(seed, ""),
                records=progress.records[seed],
                seconds=progress.seconds / len(self._seeds),
                peak_bytes=progress.peak_bytes,
            )
            for seed in self._seeds
        ]
        about = {"label": job.label, "identity": job.identity, "mode": self._learner.fell_back_to or job.setup.mode}
        self._store.save_cells(job.key, cells, about | describe_environment(job.setup.device))

    def _learn(self, index: int) -> None:
        every, budget = self._job.evaluation.every, self._job.setup.budget.updates_per_stage
        for step in self._learner.learn(self._job.stream.stage(index, self._policy)) or ():
            self._progress.step = step
            self._note_divergence(index)
            if not self._any_healthy():
                break
            if every and step < budget and step // every > self._progress.evaluated_step // every:
                self._evaluate(index, step, stage_end=False)
                self._progress.evaluated_step = step
            self._tick(step / budget)
        self._note_divergence(index)

    def _evaluate(self, index: int, step: int, stage_end: bool) -> None:
        job, progress = self._job, self._progress
        scored = job.stream.evaluate(index, self._policy, job.evaluation.episodes)
        probe = job.stream.stage(job.evaluation.probe_stage, self._policy) if job.evaluation.probe_stage else None
        measured = self._learner.measurements(probe)
        shape = scored["return"].shape
        for position in np.flatnonzero(~np.isfinite(scored["return"]).all(1)).tolist():
            cause = f"diverged in stage {index}: its actions or returns are not finite"
            progress.failures.setdefault(self._seeds[position], cause)
        columns: dict[str, Any] = {"stage": index, "step": step, "stage_end": stage_end, "episode": range(shape[1])}
        columns |= {name: np.reshape(values, (shape[0], -1)) for name, values in {**scored, **measured}.items()}
        filled = {name: np.full(shape, values) for name, values in columns.items()}
        for position, seed in enumerate(self._seeds):
            if seed not in progress.failures:
                _extend(progress.records[seed], {name: values[position].tolist() for name, values in filled.items()})
        done = index if job.setup.spec.on_policy else max(index - 1, 0) * job.setup.budget.updates_per_stage + step
        for logger, (position, seed) in itertools.product(self._loggers, enumerate(self._seeds)):
            if seed not in progress.failures:
                means = {name: float(np.mean(values[position])) for name, values in {**scored, **measured}.items()}
                logger.log(seed, done, {name: mean for name, mean in means.items() if np.isfinite(mean)})

    def _note_divergence(self, index: int) -> None:
        for seed in self._learner.diverged():
            self._progress.failures.setdefault(seed, f"diverged in stage {index}: its numbers are not finite")

    def _any_healthy(self) -> bool:
        return len(self._progress.failures) < len(self._seeds)

    def _tick(self, fraction_of_stage: float) -> None:
        progress, now = self._progress, time.monotonic()
        if now >= self._next_report:
            self._next_report = now + REPORT_SECONDS
            # Python counts objects, not bytes, so gigabytes of arrays can wait in a learner's few dead cycles.
            gc.collect(1)
            progress.peak_bytes = max(progress.peak_bytes, psutil.Process().memory_info().rss)
            try:
                self._report(min(1.0, (progress.next_stage - 1 + fraction_of_stage) / len(self._job.stream)))
            except Pause:
                self._save()
                raise
        if now >= self._next_save:
            self._save()

    def _save(self, key: str | None = None) -> None:
        start = time.monotonic()
        self._progress.seconds += start - self._learner.preparing_seconds - self._clock
        self._clock = start - self._learner.preparing_seconds
        content = {"progress": attrs.asdict(self._progress, recurse=False), "learner": self._learner.state_dict()}
        self._store.save_checkpoint(key or self._job.key, self._seeds, content)
        now = time.monotonic()
        self._next_save = now + max(CHECKPOINT_SECONDS, (now - start) * CHECKPOINT_SPACING)
