"""Evaluating on other cores changes nothing that is recorded."""

import json

import attrs
import numpy as np
import pytest

import corlbench as cb
from corlbench import api
from corlbench.results.store import Store
from corlbench.runner import evaluating, training
from corlbench.runner.scoring import Scorer
from helpers import PENDULUM


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluating, "POOL_SECONDS", 0)
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    settings = {"budget.updates_per_stage": 100, "evaluation.every": 50, "engine.mode": "stacked"}
    plan = api.make_plan(tmp_path / "tiny.toml", (), ["replay"], 2, settings | {"evaluation.probe_stage": 1}, "cpu", ())
    plan.prepare(lambda *_: None)
    return plan.job(plan.scenario.combinations[0], (0, 1), "tiny")


def outcome(job, folder, scorers, report=lambda _: None):
    error = training.run_job(job, Store(folder), report, scorers)
    assert error is None, error
    cells = Store(folder).cells(job.key)
    return json.dumps([[cell.status, cell.error, cell.records] for cell in cells.values()])


def test_other_processes_give_the_same_records(job, tmp_path, monkeypatch):
    alone = outcome(job, tmp_path / "alone", 0)
    monkeypatch.setattr(Scorer, "score", None)  # in this process
    assert outcome(job, tmp_path / "helped", 2) == alone


def test_evaluations_under_way_at_a_checkpoint_are_not_lost(job, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "REPORT_SECONDS", 0)

    def pause(done):
        if done > 0.6:
            raise training.Pause

    assert "Pause" in training.run_job(job, Store(tmp_path / "broken"), pause, 1)
    assert Store(tmp_path / "broken").checkpoint(job.key, (0, 1))["progress"]["unscored"]
    assert outcome(job, tmp_path / "broken", 0) == outcome(job, tmp_path / "whole", 0)


@attrs.frozen
class Unpicklable(cb.Stream):
    """Seed 0's return is not finite after stage 1."""

    inner: cb.Stream
    spec = property(lambda self: self.inner.spec)

    def __reduce__(self):
        raise TypeError("it holds a connection")

    def __len__(self):
        return len(self.inner)

    def stage(self, index, policy):
        return self.inner.stage(index, policy)

    def evaluate(self, index, policy, episodes):
        return {"return": np.array([[np.nan if index == 1 else 0], [1]])}


def test_a_stream_that_cannot_be_sent_is_scored_here_and_failures_keep_their_place(job, tmp_path):
    job = attrs.evolve(job, stream=Unpicklable(job.stream))
    helped = outcome(job, tmp_path / "helped", 1)
    assert helped == outcome(job, tmp_path / "alone", 0) and "diverged in stage 1" in helped
