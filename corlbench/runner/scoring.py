"""Evaluating saved policies on spare cores, while training goes on."""

import contextlib
import queue
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym

from corlbench.core.episodes import Array
from corlbench.core.stream import Policy
from corlbench.engine.backend.hardware import one_core
from corlbench.runner.plan.jobs import Job
from corlbench.runner.processes import Child
from corlbench.util.fingerprint.sources import pinned

Scores = tuple[Mapping[str, Array], float]
"""The stream's columns, and the seconds that they took."""


def evaluate(job: Job, policy: Policy, stage: int, stage_end: bool) -> Mapping[str, Array]:
    return (job.stream.evaluate if stage_end else job.stream.evaluate_within)(stage, policy, job.evaluation.episodes)


class Scorer:
    """Evaluates in this process, for a method that has a player."""

    def __init__(self, job: Job) -> None:
        player = job.method.player(job.setup)
        assert player is not None
        self._job, self._player = job, player

    def score(self, stage: int, stage_end: bool, policy_state: dict[str, Any]) -> Scores:
        start, job = time.monotonic(), self._job
        self._player.load_policy_state(policy_state)
        policy = Policy(job.setup.seeds, self._player.act, episodic=self._player.episodic)
        columns = evaluate(job, policy, stage, stage_end)
        return columns, time.monotonic() - start


class ScorerPool:
    """Processes that each hold a Scorer. A thread waits on each, so that handing out work never holds training up."""

    def __init__(self, job: Job, size: int) -> None:
        self.size, self._job = size, job
        self._children = [Child(_serve, {"CUDA_VISIBLE_DEVICES": ""}) for _ in range(size)]
        self._threads = ThreadPoolExecutor(size)
        self._idle: queue.LifoQueue[Child] = queue.LifoQueue()
        for child in self._children:
            self._threads.submit(self._introduce, child)

    def submit(self, stage: int, stage_end: bool, policy_state: dict[str, Any]) -> Future[Scores | None]:
        """The result is None if anything went wrong. Scoring it in this process then works, or shows the fault."""
        return self._threads.submit(self._score, stage, stage_end, policy_state)

    def close(self) -> None:
        for child in self._children:
            child.kill()
        self._threads.shutdown(cancel_futures=True)
        for child in self._children:
            child.close()

    def _introduce(self, child: Child) -> None:
        try:
            child.connection.send_bytes(cloudpickle.dumps(self._job))
        except Exception:  # it cannot be pickled, or the child is gone
            child.kill()
        self._idle.put(child)

    def _score(self, *request: object) -> Scores | None:
        child = self._idle.get()
        try:
            child.connection.send_bytes(cloudpickle.dumps(request))
            kind, content = child.receive()
            while kind == "warning":
                kind, content = child.receive()
            return content if kind == "scores" else None
        except OSError:
            return None
        finally:
            self._idle.put(child)


def _serve(connection: Connection) -> None:
    with contextlib.suppress(Exception):  # the parent then evaluates, and meets any real fault itself
        job: Job = cloudpickle.loads(connection.recv_bytes())
        gym.registry.update(job.envs)
        with one_core(), pinned(job.code.sources):
            scorer = Scorer(job)
            while True:
                connection.send(("scores", scorer.score(*cloudpickle.loads(connection.recv_bytes()))))
