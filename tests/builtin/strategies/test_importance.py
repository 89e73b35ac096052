"""Each importance measure, penalty and projection against values worked out on paper."""

import math
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench.engine.nets import Nets, Network
from corlbench.engine.views import MemoryBatch, Step
from helpers import STRATEGIES

LINE = cb.Spec(gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-1, 1, (1,)))


def view(module, weights, role="value", step=None):
    network, weights = Network(module), torch.tensor(weights)
    return cb.PartView("part", role, weights, network, Nets({"part": network}, {"part/weights": weights}), step)


def line(weights, step=None):
    """V(s) = w·s + b."""
    return view(cb.Value(LINE, ()), weights, step=step)


def states(*values):
    column = torch.tensor(values)[:, None]
    return cb.Batch(column, column, column[:, 0], column, column, column[:, 0])


def stage(index=1, batch=None):
    return SimpleNamespace(index=index, sample=lambda count: batch)


@pytest.mark.parametrize("repeats", [1, 50])
def test_fisher_squares_each_samples_gradient_not_their_mean(repeats):
    assert line([3.0, 0.0]).fisher(states(*[1.0, -1.0] * repeats)).tolist() == [1, 1]


def test_fisher_of_an_ensemble_of_critics():
    part = view(cb.Critic(LINE, ()), [1.0] * 6, "critic")
    assert part.fisher(states(1.0, 3.0)).tolist() == [5, 5, 5, 5, 1, 1]


def test_fisher_of_a_gaussian_actor():
    # μ = tanh(0) has the slopes (s, 1). log σ = −1.5 has the slope 7/4, and (∂σ)²/σ² = (∂ log σ)².
    fisher = view(cb.GaussianActor(LINE, ()), [0.0] * 3, "actor").fisher(states(1.0, 3.0))
    assert fisher.tolist() == pytest.approx([2 * 1.75**2, 5 * math.exp(3), math.exp(3)])


def test_fisher_of_an_actor_sums_the_squares_over_action_dimensions():
    # Two actions, h and −h, share the hidden unit h = w·s: their gradients must not cancel.
    actor = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 2, bias=False))
    assert view(actor, [1.0, 1.0, -1.0], "actor").fisher(states(3.0)).tolist() == [18, 9, 9]


def test_ewc_accumulates_with_decay_and_penalises_the_weighted_distance():
    ewc, part = STRATEGIES["ewc"](strength=10, decay=0.5), line([1.0, 2.0])
    state = ewc.end_stage(part, ewc.init(part), stage(batch=states(2.0)))
    state = ewc.end_stage(part, state, stage(batch=states(3.0)))
    assert state["importance"].tolist() == [0.5 * 4 + 9, 0.5 + 1]
    assert ewc.penalty(line([2.0, 0.0]), state).item() == 10 * (11 * 1 + 1.5 * 4)


def test_mas_averages_each_samples_absolute_gradient_of_the_squared_output():
    # V = 2s gives ∂V² = (2Vs, 2V): (4, 4) at s = 1 and (16, −8) at s = −2.
    mas, part = STRATEGIES["mas"](), line([2.0, 0.0])
    assert mas.end_stage(part, mas.init(part), stage(batch=states(1.0, -2.0)))["importance"].tolist() == [10, 6]


def test_l2_starts_after_the_first_stage():
    l2, start, moved = STRATEGIES["l2"](strength=3), line([0.0, 0.0]), line([1.0, 2.0])
    assert l2.penalty(moved, l2.init(start)).item() == 0
    assert l2.penalty(moved, l2.end_stage(start, l2.init(start), stage())).item() == 15


def walk(strategy, steps):
    part = line([0.0, 0.0])
    state = strategy.init(part)
    for gradient, change in steps:
        state |= strategy.after_step(part, state, torch.tensor(gradient), torch.tensor(change))
    return part, state


def test_si_on_a_quadratic():
    # Two steps of descent at rate 1/4 on x² + y²/2 from (1, 2): (1, 2) → (0.5, 1.5) → (0.25, 1.125).
    si = STRATEGIES["si"](damping=0.1)
    part, state = walk(si, [([2.0, 2.0], [-0.5, -0.5]), ([1.0, 1.5], [-0.25, -0.375])])
    state = si.end_stage(part, state, stage())
    assert state["importance"].tolist() == pytest.approx([1.25 / (0.75**2 + 0.1), 1.5625 / (0.875**2 + 0.1)])
    assert state["path"].tolist() == [0, 0]


def test_si_gives_no_importance_to_a_weight_that_raised_the_loss():
    si = STRATEGIES["si"]()
    assert si.end_stage(*walk(si, [([1.0, 1.0], [1.0, 0.0])]), stage())["importance"].tolist() == [0, 0]


def test_rwalk():
    # F = 0.9·g² + 0.1·F goes (3.6, 0.9) → (3.96, 0.99). After the second step Δ = (−2, −1) and −Σg·Δθ = (4, 1),
    # so S = (4 / (1.98·4), 1 / 0.495) = (0.505, 2.02). The third step only moves F, to (3.996, 0.999).
    rwalk = STRATEGIES["rwalk"](interval=2)
    part, state = walk(rwalk, [([2.0, 1.0], [-1.0, -0.5])] * 3)
    assert state["score"].tolist() == pytest.approx([4 / 7.92, 1 / 0.495])
    assert state["fisher"].tolist() == pytest.approx([3.996, 0.999])
    assert rwalk.end_stage(part, state, stage())["importance"].tolist() == pytest.approx([1 + 0.25, 0.25 + 1])
    state["earlier_score"] = torch.tensor([7.0, 0.0])
    assert rwalk.end_stage(part, state, stage(2))["earlier_score"].tolist() == pytest.approx(
        [3.5 + 2 / 7.92, 0.5 / 0.495]
    )


@pytest.mark.parametrize(
    ("gradient", "reference", "expected"),
    [([1.0, -3.0], [0.0, 2.0], [1, 0]), ([1.0, 3.0], [0.0, 2.0], [1, 3]), ([1.0, -3.0], [0.0, 0.0], [1, -3])],
)
def test_agem_removes_only_a_conflicting_component(gradient, reference, expected):
    part = line([0.0, 0.0], Step(None, MemoryBatch(None, None, lambda name: torch.tensor(reference))))
    assert STRATEGIES["agem"]().gradient(part, {}, torch.tensor(gradient)).tolist() == expected


def test_lwf_matches_outputs_on_new_states_and_replay_cloning_on_remembered_ones():
    step = Step(states(1.0, 3.0), MemoryBatch(states(10.0), torch.tensor(1.0), None))
    state = {"frozen": torch.tensor([1.0, 0.0]), "active": torch.tensor(1.0)}
    assert STRATEGIES["lwf"](strength=2).penalty(line([2.0, 0.0], step), state).item() == 2 * 5
    assert STRATEGIES["replay-cloning"](strength=2).penalty(line([2.0, 0.0], step), state).item() == 2 * 100


def test_lwf_is_the_kl_divergence_for_a_gaussian():
    batch, frozen = states(1.0, -2.0), torch.tensor([0.3, -0.2, 0.1])
    part = view(cb.GaussianActor(LINE, ()), [-0.5, 0.4, 0.2], "actor", Step(batch, None))
    old, new = (torch.distributions.Normal(g.mean, g.log_std.exp()) for g in (part(batch, frozen), part(batch)))
    found = STRATEGIES["lwf"]().penalty(part, {"frozen": frozen, "active": torch.tensor(1.0)})
    np.testing.assert_allclose(found, torch.distributions.kl_divergence(old, new).mean(), rtol=1e-5)
