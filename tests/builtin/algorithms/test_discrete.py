import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb
from helpers import STRATEGIES, algorithm, episodes, make_learner, train

SPEC = cb.Spec(gym.spaces.Box(-np.inf, np.inf, (3,)), gym.spaces.Discrete(3, start=1))


def bandit(seed=0, skill=0.0):
    """Action 3 pays where the first observation is positive, and action 1 elsewhere."""
    random = np.random.default_rng(seed)
    observations = random.normal(size=(2000, 3)).astype(np.float32)
    best = np.where(observations[::2, 0] > 0, 3, 1)
    actions = np.where(random.random(1000) < skill, best, random.integers(1, 4, 1000))
    return episodes(
        [1] * 1000,
        observations=observations,
        actions=actions,
        rewards=1.0 * (actions == best),
        terminated=np.ones(1000, bool),
    )


@pytest.mark.parametrize(("name", "skill"), [("bc", 0.6), ("iql", 0), ("eiql", 0), ("cql", 0), ("sac", 0)])
def test_it_learns_the_paying_action(name, skill):
    settings = {"learning_rate": 1e-2, "batch_size": 64} | ({} if name == "bc" else {"polyak": 0.1})
    settings |= {"actor_learning_rate": 1e-2, "conservatism": 0.5} if name == "cql" else {}
    learner = make_learner(algorithm(name, **settings), spec=SPEC, updates=300, mode="stacked")
    train(learner, bandit(skill=skill))
    assert learner.act(np.array([[[1.5, 0, 0], [-1.5, 0, 0]]])).tolist() == [[3, 1]]


@pytest.mark.parametrize("strategy", ["ewc", "mas", "lwf", "replay", "agem"])
def test_strategies_act_on_discrete_policies_alike_in_both_modes(strategy, caplog):
    def weights(name, mode):
        learner = make_learner("iql", STRATEGIES[name](), spec=SPEC, mode=mode)
        return train(learner, bandit(1), bandit(2))["actor/weights"]

    assert torch.allclose(weights(strategy, "stacked"), weights(strategy, "plain"), atol=1e-5)
    assert not torch.equal(weights(strategy, "plain"), weights("naive", "plain"))
    assert "one seed at a time" not in caplog.text


def test_the_categorical_agrees_with_torch():
    logits = torch.tensor([[0.5, -1, 2], [0, 0, 0.3]])
    own, old = cb.Categorical(logits.log_softmax(-1)), cb.Categorical(logits.flip(0).log_softmax(-1))
    theirs, their_old = (torch.distributions.Categorical(logits=one.log_probs) for one in (own, old))
    assert torch.allclose(own.divergence_from(old), torch.distributions.kl_divergence(their_old, theirs))
    assert torch.allclose(own.sample(torch.zeros(()))[1], -theirs.entropy())
    slopes = torch.func.jacrev(lambda row: cb.Categorical(row.log_softmax(-1)).whitened())(logits[0])
    assert torch.allclose(slopes.square().sum(0), theirs.probs[0] * (1 - theirs.probs[0]), atol=1e-6)


def test_an_algorithm_for_continuous_actions_is_refused():
    with pytest.raises(cb.InputError, match="needs continuous actions"):
        make_learner("td3bc", spec=SPEC)
