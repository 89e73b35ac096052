"""Any torch module is a correct part, or is refused."""

import attrs
import numpy as np
import pytest
import torch
from torch import nn

import corlbench as cb
from helpers import ALGORITHMS, episodes, make_learner, tensors, train

OBSERVATIONS = episodes().observations[:6]


def cloning_with(make, **others):
    @attrs.frozen(kw_only=True)
    class Custom(ALGORITHMS["bc"]):
        def parts(self, spec):
            actor = make()
            return {"actor": cb.Part("actor", actor)} | {name: cb.Part("aux", of(actor)) for name, of in others.items()}

    return Custom


def run(method, folder, **options):
    scenario = {
        "seeds": 2,
        "algorithms": [{"name": "custom", "learning_rate": 0.01, "batch_size": 16}],
        "stream": {"stages": [{"data": episodes(seed=seed)} for seed in (1, 2)], "actions": {"low": -1, "high": 1}},
        "budget": {"updates_per_stage": 10},
    }
    plugin = type("Plugin", (), {"corlbench_algorithms": cb.hookimpl(lambda self: {"custom": method})})()
    results = cb.run(scenario, folder, workers=1, plugins=[plugin], progress=False, **options)
    return results, plugin


class RandomFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.head = nn.Linear(3, 8).requires_grad_(False), nn.Linear(8, 2)
        self.register_buffer("phases", torch.randn(8))
        self.register_buffer("gains", torch.randn(8), persistent=False)
        self.shifts = torch.tensor(np.random.rand(8), dtype=torch.float32)

    def forward(self, observation):
        return self.head(self.gains * (self.frozen(observation) + self.phases).cos() + self.shifts).tanh()


@pytest.mark.parametrize("mode", ["plain", "stacked"])
def test_frozen_weights_and_buffers_are_each_seeds_own_and_never_change(mode, caplog):
    learner = make_learner(cloning_with(RandomFeatures)(), "ewc", "shrink-perturb", seeds=(0, 1), mode=mode)
    before, after = tensors(learner), train(learner)
    constants = [key for key in before if "/constant:" in key]
    assert len(constants) == 5 and before["actor/weights"].shape == (2, 18)
    assert all(torch.equal(before[key], after[key]) and not torch.equal(*after[key]) for key in constants)
    assert not torch.equal(before["actor/weights"], after["actor/weights"]) and "one seed at a time" not in caplog.text


def with_dropout():
    return nn.Sequential(nn.Linear(3, 16), nn.Dropout(0.5), nn.Linear(16, 2), nn.Tanh())


def with_frozen_batch_norm():
    return nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16).eval(), nn.Linear(16, 2), nn.Tanh())


@pytest.mark.parametrize("make", [RandomFeatures, with_dropout, with_frozen_batch_norm])
def test_the_policy_that_is_scored_is_the_one_that_is_loaded_and_exported(make, tmp_path):
    method = cloning_with(make)
    results, plugin = run(method, tmp_path, strategies=["ewc"])
    assert results.failures.empty
    policy = cb.load_policy(tmp_path, seed=1, plugins=[plugin])
    policy.export(tmp_path / "policy.pt2")
    learner = make_learner(method(), "ewc", seeds=(0, 1))
    learner.load_state_dict(torch.load(next(tmp_path.glob("cells/*/*.pt")))["learner"])
    scored = learner.act(np.stack([OBSERVATIONS] * 2))[1]
    exported = torch.export.load(tmp_path / "policy.pt2").module()(torch.tensor(OBSERVATIONS))
    for actions in (policy(OBSERVATIONS), exported, [policy(row) for row in OBSERVATIONS]):
        np.testing.assert_allclose(actions, scored, atol=1e-5)


def test_dropout_acts_in_training_and_depends_on_the_seed_alone():
    def weights(make, seeds):
        return train(make_learner(cloning_with(make)(), seeds=seeds))["actor/weights"][-1]

    assert torch.equal(weights(with_dropout, (1,)), weights(with_dropout, (0, 1)))
    assert not torch.equal(weights(with_dropout, (1,)), weights(lambda: with_dropout().eval(), (1,)))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (cloning_with(lambda: with_frozen_batch_norm().train()), "'actor': its BatchNorm1d makes each row depend"),
        (cloning_with(lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2))), "changes its buffer"),
        (cloning_with(lambda: nn.Linear(3, 2).double()), "must be float32"),
        (cloning_with(lambda: nn.LazyLinear(2)), "is lazy"),
        (cloning_with(with_dropout, encoder=lambda actor: actor[0]), "'actor' and 'encoder' share trained weights"),
    ],
)
def test_what_would_train_wrongly_is_refused_before_training(method, message, tmp_path):
    with pytest.raises(cb.InputError, match=message):
        run(method, tmp_path)
    assert not (tmp_path / "cells").exists()
