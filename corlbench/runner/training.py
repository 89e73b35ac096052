"""The loop that both papers share: take a stage, learn from it, evaluate, and save along the way."""

import contextlib
import gc
import time
import traceback
from collections.abc import Callable
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import psutil

from corlbench.core.logger import Logger
from corlbench.core.stream import Policy
from corlbench.engine.backend.hardware import one_core
from corlbench.results.store import Cell, Store
from corlbench.runner.evaluating import Evaluations
from corlbench.runner.plan.jobs import Job
from corlbench.runner.provenance import describe_machine
from corlbench.runner.resuming import starting_point
from corlbench.util.files import is_out_of_room
from corlbench.util.fingerprint.sources import pinned

REPORT_SECONDS = 0.1
CHECKPOINT_SECONDS = 5.0
CHECKPOINT_SPACING = 50
"""Large checkpoints are spaced out further, to this many times as long as one takes to write."""


class Pause(Exception):
    """Raised by a job's `report` to have it save a checkpoint and stop."""


def run_job(job: Job, store: Store, report: Callable[[float], None], scorers: int = 0) -> str | None:
    """Train a job to the end, reporting the fraction done. Return the traceback if it raises.

    It may start `scorers` processes to evaluate for it.
    """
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
                closers.enter_context(contextlib.closing(_Training(job, store, report, loggers, scorers))).run()
    except (Exception, SystemExit) as error:
        if is_out_of_room(error):  # every other job would fail too
            raise
        return traceback.format_exc()
    return None


class _Training:
    def __init__(
        self, job: Job, store: Store, report: Callable[[float], None], loggers: list[Logger], scorers: int
    ) -> None:
        self._job, self._store, self._report = job, store, report
        self._seeds = job.setup.seeds
        self._clock = self._next_report = time.monotonic()
        job.method.check(job.setup)  # planning reports bad input, and leaves any other exception to the job
        self._learner, self._state = starting_point(job, store)
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS
        self._evaluations = Evaluations(job, self._learner, self._state, loggers, scorers)

    def close(self) -> None:
        self._evaluations.close()

    def run(self) -> None:
        job, state = self._job, self._state
        self._store.note_stream_length(len(job.stream))
        self._evaluations.resume()
        while state.next_stage <= len(job.stream) and self._any_healthy():
            if state.next_stage:
                self._learn(state.next_stage)
            self._evaluations.evaluate(state.next_stage, state.step, stage_end=True)
            state.next_stage, state.step, state.evaluated_step = state.next_stage + 1, 0, 0
            if job.stream.open_ended and state.next_stage == len(job.stream) > 1:
                self._store.note_stream_length(len(job.stream) - 1)
                self._save(job.key_after(len(job.stream) - 1))
            self._tick(0)
        self._evaluations.collect(leaving=0)
        records = self._reviewed_records() if job.stream.reviews else state.records
        self._save()
        cells = [
            Cell(
                seed=seed,
                status="diverged" if seed in state.failures else "finished",
                error=state.failures.get(seed, ""),
                records=records[seed],
                seconds=state.seconds / len(self._seeds),
                peak_bytes=state.peak_bytes,
            )
            for seed in self._seeds
        ]
        about = {"label": job.label, "identity": job.identity, "mode": self._learner.fell_back_to or job.setup.mode}
        self._store.save_cells(job.key, cells, about | describe_machine(job.setup.device))

    def _learn(self, index: int) -> None:
        every, budget = self._job.evaluation.every, self._job.setup.length_of(index)
        for step in self._learner.learn(self._job.stream.stage(index, self._evaluations.policy)) or ():
            self._state.step = step
            self._note_divergence(index)
            if not self._any_healthy():
                break
            if every and step < budget and step // every > self._state.evaluated_step // every:
                self._evaluations.evaluate(index, step, stage_end=False)
                self._state.evaluated_step = step
            self._tick(step / budget)
        self._note_divergence(index)

    def _reviewed_records(self) -> dict[int, dict[str, list[Any]]]:
        """The checkpoint keeps the records without these columns, since a longer stream would give others."""
        method, setup, reviews = self._job.method, self._job.setup, []
        reviewer = method.player(setup) or method.learner(setup)
        for kept in self._state.kept_policies:
            reviewer.load_policy_state(kept["state"])
            reviews.append(self._job.stream.review(Policy(self._seeds, reviewer.act, episodic=reviewer.episodic)))
            self._evaluations.log(reviews[-1], kept["stage"], kept["step"], self._state.failures)
            self._tick(0)
        firsts, records = [kept["first_record"] for kept in self._state.kept_policies], {}
        for position, seed in enumerate(self._seeds):
            own = self._state.records[seed]
            review_of_record = np.searchsorted(firsts, np.arange(len(own.get("stage", ()))), "right") - 1
            added = {
                name: [float(reviews[number][name][position]) for number in review_of_record] for name in reviews[0]
            }
            records[seed] = own | added
        return records

    def _note_divergence(self, index: int) -> None:
        for seed in self._learner.diverged():
            self._state.failures.setdefault(seed, f"diverged in stage {index}: its numbers are not finite")

    def _any_healthy(self) -> bool:
        return len(self._state.failures) < len(self._seeds)

    def _tick(self, fraction_of_stage: float) -> None:
        state, now = self._state, time.monotonic()
        if now >= self._next_report:
            self._next_report = now + REPORT_SECONDS
            self._evaluations.collect()
            # Python counts objects, not bytes, so gigabytes of arrays can wait in a learner's few dead cycles.
            gc.collect(1)
            state.peak_bytes = max(state.peak_bytes, psutil.Process().memory_info().rss)
            try:
                self._report(min(1.0, (state.next_stage - 1 + fraction_of_stage) / len(self._job.stream)))
            except Pause:
                self._save()
                raise
        if now >= self._next_save:
            self._save()

    def _save(self, key: str | None = None) -> None:
        start = time.monotonic()
        self._state.seconds += start - self._learner.preparing_seconds - self._clock
        self._clock = start - self._learner.preparing_seconds
        content = {"progress": attrs.asdict(self._state, recurse=False), "learner": self._learner.state_dict()}
        self._store.save_checkpoint(key or self._job.key, self._seeds, content)
        now = time.monotonic()
        self._next_save = now + max(CHECKPOINT_SECONDS, (now - start) * CHECKPOINT_SPACING)
