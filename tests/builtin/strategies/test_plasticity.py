"""Reviving units, and measuring how many need it."""

import types

import numpy as np
import pytest
import torch
from torch import nn

import corlbench as cb
from corlbench.engine.layers import dormant_share, effective_rank
from corlbench.engine.nets import Nets, Network, flatten
from helpers import PENDULUM, SPEC, STRATEGIES, episodes, make_learner, tensors, train

BATCH = cb.Batch.unpack(torch.randn(256, 12, generator=torch.Generator().manual_seed(0)), SPEC)
MODULES = {
    "critic": lambda: cb.Critic(SPEC, (6, 5), members=2, head_bound=None),
    "actor": lambda: nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 2)),
}


def part_of(role, weights=None, seed=0):
    torch.manual_seed(seed)
    network = Network(MODULES[role]())
    weights = flatten(network.module) if weights is None else weights
    return cb.PartView("p", role, weights, network, Nets({"p": network}, {"p/weights": weights}))


def moment(role, updates):
    fresh = part_of(role, seed=1).weights
    for layer in part_of(role).layers(fresh):
        layer.bias.fill_(1)
    return types.SimpleNamespace(updates=updates, sample=lambda _: BATCH, fresh_weights=lambda: fresh)


@pytest.mark.parametrize("role", MODULES)
def test_redo_revives_dead_units_and_leaves_the_output_alone(role):
    part, redo = part_of(role), STRATEGIES["redo"](threshold=0)
    for layer in part.layers(part.weights):
        layer.bias[:, 1:3] = -100
    assert dormant_share(part.activations(BATCH)) >= 1 / 3
    assert redo.revise(part, redo.init(part), moment(role, 999)) == {}
    revived = part_of(role, redo.revise(part, redo.init(part), moment(role, 1000))["weights"])
    torch.testing.assert_close(revived(BATCH), part(BATCH), rtol=0, atol=1e-7)
    assert all(values.amax(1).min() > 0 for values in revived.activations(BATCH))


def test_continual_backprop_replaces_the_least_useful_at_its_rate():
    part, strategy = part_of("actor"), STRATEGIES["continual-backprop"](rate=0.0025, maturity=0)
    first, second = part.layers(part.weights)
    first.bias.fill_(3), second.bias.fill_(3)
    first.incoming[0, 4], first.bias[0, 4] = 0, 0.01  # a small constant, which the next bias can take over
    state = strategy.init(part)
    state |= (changes := strategy.revise(part, state, moment("actor", 50)))
    assert "weights" not in changes and state["due0"].item() == pytest.approx(0.75)
    state["due1"].fill_(-9)
    changes = strategy.revise(part, state, moment("actor", 100))
    assert changes["age0"].tolist() == [[100, 100, 100, 100, 0, 100]] and changes["due0"].item() == pytest.approx(0.5)
    renewed = part_of("actor", changes["weights"])
    assert renewed.layers(renewed.weights)[0].incoming[0, 4].any()
    torch.testing.assert_close(renewed(BATCH), part(BATCH), rtol=0, atol=1e-6)


def test_l2_init_holds_the_weights_near_their_first_values():
    moved = []
    for strength in (0, 100):
        learner = make_learner("bc", STRATEGIES["l2-init"](strength=strength), updates=60)
        moved.append((tensors(learner)["actor/weights"] - train(learner)["actor/weights"]).norm())
    assert moved[1] < moved[0] / 10


def test_a_revived_unit_starts_without_momentum():
    learner = make_learner("bc", STRATEGIES["redo"](threshold=1, every=4), updates=4)
    state = train(learner, episodes())
    cleared = state["actor/variance"] == 0
    assert (state["actor/weights"] == 0).any() and cleared[state["actor/weights"] == 0].all() and not cleared.all()


def test_worked_diagnostics():
    features = torch.tensor([[[3.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0.02, 0]]])
    assert dormant_share([features, torch.ones(1, 3, 2)]) == 0.25
    assert effective_rank(features[..., :2]) == pytest.approx(0.75**-0.75 * 0.25**-0.25)
    assert effective_rank(torch.eye(5)[None]) == pytest.approx(5) and effective_rank(torch.zeros(1, 3, 3)) == 0


def test_diagnostics_are_recorded_on_request_and_alter_nothing(tmp_path):
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    plain, asked = (
        cb.run(tmp_path / "tiny.toml", tmp_path / str(flag), set={"evaluation.diagnostics": flag}, workers=1).records
        for flag in (False, True)
    )
    assert "rank_actor" not in plain and plain["return"].equals(asked["return"])
    trained = asked.query("stage > 0")
    assert trained["rank_critic"].between(1, 8).all() and trained["dormant_value"].between(0, 1).all()
    assert np.all(asked["norm_actor"] > 0)
