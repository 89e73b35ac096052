"""A job's evaluations: making each here or on a spare core, and recording them in order."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from corlbench.core.episodes import Array
from corlbench.core.learner import Learner
from corlbench.core.logger import Logger
from corlbench.core.stream import Policy
from corlbench.runner.plan.jobs import Job
from corlbench.runner.resuming import RunState
from corlbench.runner.scoring import Scorer, ScorerPool, Scores, evaluate

POOL_SECONDS = 8.0
"""Other processes are started once this much evaluating is in sight. They take about half as long to start."""
_WAITING_PER_SCORER = 4


class Evaluations:
    """Where an evaluation runs, and when it ends, alters nothing that is recorded."""

    def __init__(self, job: Job, learner: Learner, state: RunState, loggers: Sequence[Logger], scorers: int) -> None:
        self._job, self._learner, self._state, self._loggers = job, learner, state, loggers
        self.policy = Policy(job.setup.seeds, learner.act, learner.explore, learner.safe_policy, learner.episodic)
        self._scorers = scorers if scorers and not job.setup.spec.on_policy and job.method.player(job.setup) else 0
        self._pool: ScorerPool | None = None
        self._futures: list[Future[Scores | None]] = []
        """One for each of the state's `unscored`."""

    def resume(self) -> None:
        """Make the evaluations that were under way at the checkpoint."""
        while self._state.unscored:
            self._settle_first(None)

    def evaluate(self, stage: int, step: int, stage_end: bool) -> None:
        job, state = self._job, self._state
        entry = {"stage": stage, "step": step, "stage_end": stage_end, "failures": dict(state.failures)}
        if self._pool is None:
            start = time.monotonic()
            scored = evaluate(job, self.policy, stage, stage_end)
            self._consider_pool(stage, time.monotonic() - start)
            self._record(entry | self._from_learner(keep_policy=job.stream.reviews), scored)
        else:
            state.unscored.append(entry | self._from_learner(keep_policy=True))
            self._futures.append(self._pool.submit(stage, stage_end, state.unscored[-1]["state"]))
            self.collect(leaving=_WAITING_PER_SCORER * self._pool.size)

    def collect(self, leaving: float = np.inf) -> None:
        """Record those that have ended, and wait until no more than `leaving` are under way."""
        while self._futures and (self._futures[0].done() or len(self._futures) > leaving):
            start = time.monotonic()
            scores = self._futures.pop(0).result()
            if scores is not None:  # a row is charged for its evaluations wherever they ran, and not for waiting
                self._state.seconds += scores[1] - (time.monotonic() - start)
            self._settle_first(scores)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def log(self, measured: Mapping[str, Array], stage: int, step: int, failed: Mapping[int, str]) -> None:
        if not self._loggers:
            return
        setup = self._job.setup
        done = stage if setup.spec.on_policy else sum(map(setup.length_of, range(1, stage))) + step
        for position, seed in enumerate(setup.seeds):
            if seed not in failed:
                own = {name: np.asarray(values[position]) for name, values in measured.items() if name != "episode"}
                means = {name: float(values.mean()) for name, values in own.items() if values.dtype.kind != "U"}
                for logger in self._loggers:
                    logger.log(seed, done, {name: mean for name, mean in means.items() if np.isfinite(mean)})

    def _consider_pool(self, stage: int, seconds: float) -> None:
        job, updates = self._job, self._job.setup.length_of(len(self._job.stream))
        to_come = (len(job.stream) - stage) * math.ceil(updates / (job.evaluation.every or updates))
        if self._scorers and to_come > 1 and seconds * to_come > POOL_SECONDS:
            self._pool = ScorerPool(job, min(self._scorers, to_come))

    def _from_learner(self, keep_policy: bool) -> dict[str, Any]:
        """In plain values, which a checkpoint can hold."""
        probe_stage = self._job.evaluation.probe_stage
        probe = self._job.stream.stage(probe_stage, self.policy) if probe_stage else None
        measured = dict(self._learner.measurements(probe))
        if self._job.evaluation.diagnostics:
            measured |= self._learner.diagnostics(probe)
        listed = {name: np.asarray(values).tolist() for name, values in measured.items()}
        return {"measured": listed, "state": self._learner.policy_state() if keep_policy else None}

    def _settle_first(self, scores: Scores | None) -> None:
        entry = self._state.unscored[0]
        scored, _ = scores or Scorer(self._job).score(entry["stage"], entry["stage_end"], entry["state"])
        self._record(self._state.unscored.pop(0), scored)

    def _record(self, entry: dict[str, Any], scored: Mapping[str, Array]) -> None:
        """A row for each episode. What was measured once for a seed is repeated in each."""
        state, seeds, failed = self._state, self._job.setup.seeds, entry["failures"]
        when = {key: entry[key] for key in ("stage", "step", "stage_end")}
        for position, seed in enumerate(seeds):
            if seed not in failed and "return" in scored and not np.isfinite(scored["return"][position]).all():
                # This came before whatever training has noticed since.
                for failures in (failed, state.failures, *(later["failures"] for later in state.unscored)):
                    failures[seed] = f"diverged in stage {entry['stage']}: its actions or returns are not finite"
        if self._job.stream.reviews:
            first_record = max(len(columns.get("stage", ())) for columns in state.records.values())
            kept = {key: entry[key] for key in ("stage", "step", "state")}
            state.kept_policies.append(kept | {"first_record": first_record})
        measured = {**scored, **entry["measured"]}
        shape = measured["return"].shape if "return" in measured else (len(seeds), 1)
        columns: dict[str, Any] = {**when, "episode": range(shape[1])}
        columns |= {name: np.reshape(values, (len(seeds), -1)) for name, values in measured.items()}
        filled = {name: np.full(shape, values) for name, values in columns.items()}
        for position, seed in enumerate(seeds):
            if seed not in failed:
                state.record(seed, {name: values[position].tolist() for name, values in filled.items()})
        self.log(measured, entry["stage"], entry["step"], failed)
