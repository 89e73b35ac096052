"""Updates of linear networks on one transition, worked on paper.

The transition is s = 1, a = 0.5, r = 1, s' = 2. A critic's weights are (w_s, w_a) for each member, then the biases.
"""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb
from helpers import algorithm, episodes, make_learner, tensors, train

LINE = cb.Spec(gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-1, 1, (1,)))
TRANSITION = cb.Episodes.single(np.array([[1.0], [2.0]]), np.array([[0.5]]), np.array([1.0]), terminated=False)
CRITIC = [1.0, 2.0, 2.0, 2.0, 0.0, 0.0]  # Q₁ = s + 2a and Q₂ = 2s + 2a


def after_one_update(name, weights, **settings):
    method = algorithm(name, hidden=(), batch_size=1, learning_rate=0.1, discount=0.5, polyak=0.5, **settings)
    learner = make_learner(method, spec=LINE, updates=1)
    state = learner.state_dict()
    state["tensors"] |= {key: torch.tensor([values]) for key, values in weights.items()}
    learner.load_state_dict(state)
    return {key: value[0].tolist() for key, value in train(learner, TRANSITION).items()}


def gradient(state, part):
    return pytest.approx([10 * momentum for momentum in state[f"{part}/momentum"]], rel=1e-5, abs=1e-6)


def test_iql():
    start = {"critic/weights": CRITIC, "critic/target": CRITIC, "value/weights": [1.5, 0.0], "actor/weights": [0.0] * 3}
    state = after_one_update("iql", start)
    # Q̄ = min(2, 3) = 2 and V = 1.5, so u = 0.5 and ∂(0.7u²)/∂V = −0.7.
    assert gradient(state, "value") == [-0.7, -0.7]
    # y = 1 + 0.5·V(2) = 2.5, so the errors are −0.5 and 0.5.
    assert gradient(state, "critic") == [-1.0, -0.5, 1.0, 0.5, -1.0, 1.0]
    # w = exp(3·0.5), μ = 0 and log σ = −5 + 7·sigmoid(0) = −1.5, whose slope is 7/4.
    weight, variance = math.exp(1.5), math.exp(-3)
    towards_action = -weight * 0.5 / variance
    assert gradient(state, "actor") == [-weight * (0.25 / variance - 1) * 1.75, towards_action, towards_action]
    assert state["value/weights"] == pytest.approx([1.6, 0.1])
    assert state["critic/target"] == pytest.approx([1.05, 2.05, 1.95, 1.95, 0.05, -0.05])


def test_td3bc():
    start = {"critic/weights": CRITIC, "critic/target": CRITIC, "actor/weights": [0.0] * 2, "actor/target": [0.0] * 2}
    state = after_one_update("td3bc", start, target_noise=0.0, actor_every=1)
    # a' = 0 and y = 1 + 0.5·min(2, 4) = 2, so the errors are 0 and 1.
    assert gradient(state, "critic") == [0.0, 0.0, 2.0, 1.0, 0.0, 2.0]
    # Q₁(1, 0) = 1 makes λ = 2.5, so ∂/∂π = −2.5·2 + 2·(0 − 0.5) = −6.
    assert gradient(state, "actor") == [-6.0, -6.0]
    assert state["actor/target"] == pytest.approx([0.05, 0.05])


def test_eiql_has_no_cloning_term_in_the_first_stage_and_then_clones_the_last_stages_policy():
    cloning, plain = (make_learner(algorithm("eiql", clone_previous=flag)) for flag in (True, False))
    first = train(cloning, episodes())["actor/weights"]
    assert torch.equal(first, train(plain, episodes())["actor/weights"])
    second = train(cloning, episodes(), first=2)["actor/weights"]
    assert not torch.allclose(second, train(plain, episodes(), first=2)["actor/weights"])
    assert torch.equal(tensors(cloning)["actor/snapshot"], first)
