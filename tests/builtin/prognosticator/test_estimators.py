import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench_builtin.forecasters import Constant, Exponential, Fourier, Linear
from corlbench_builtin.prognosticator import kernels
from corlbench_builtin.prognosticator.bootstrap import WildBootstrap
from corlbench_builtin.prognosticator.estimators import discounted, per_decision, per_decision_slopes
from corlbench_builtin.prognosticator.likelihood import Likelihood
from corlbench_builtin.prognosticator.methods import FTRLPG, ProOLS, ProWLS
from corlbench_builtin.prognosticator.policy import StackedPolicy

BOX, DISCRETE = gym.spaces.Box(-1, 2, (2,)), gym.spaces.Discrete(3, start=1)


def doubles(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.manual_seed(seed))


def test_per_decision_importance_sampling_is_unbiased_on_an_mdp_solved_exactly():
    random, horizon, discount = np.random.default_rng(0), 3, 0.9
    moves, pay = random.dirichlet([1, 1], (2, 2)), random.normal(size=(2, 2))
    target, behaviour = random.dirichlet([1, 1], (2, 2))
    value = np.zeros(2)
    for _ in range(horizon):
        value = (target * (pay + discount * moves @ value)).sum(1)
    paths = np.array(list(itertools.product((0, 1), repeat=2 * horizon - 1)))
    states, actions = np.insert(paths[:, horizon:], 0, 0, axis=1), paths[:, :horizon]
    chances = behaviour[states, actions].prod(1) * moves[states[:, :-1], actions[:, :-1], states[:, 1:]].prod(1)
    rewards = discounted(cb.Rollouts(None, None, pay[states, actions][None], None, None), discount)
    log_ratios = torch.tensor(np.log(target / behaviour)[states, actions].T[None])
    assert per_decision(log_ratios, rewards, math.inf)[0].numpy() @ chances == pytest.approx(value[0])


def test_the_running_product_is_clipped_and_still_gives_a_gradient():
    log_ratios, rewards = torch.tensor([[[8.0], [0.5]]]).log(), torch.tensor([[[1.0], [10.0]]])
    assert per_decision(log_ratios, rewards, 5).item() == pytest.approx(5 * 1 + 4 * 10)
    assert per_decision_slopes(log_ratios, rewards, 5).flatten().tolist() == pytest.approx([45, 40])


def test_a_hidden_unit_is_tanh_at_any_size():
    inputs = np.append(np.linspace(-20, 20, 4001), [-1e30, 1e30]).astype(np.float32)[None, None]
    outputs, _ = kernels.network(np.array([[1, 0, 1, 0]], np.float32), inputs, 1, 1)
    np.testing.assert_allclose(outputs, np.tanh(inputs), rtol=1e-6)


def test_a_constant_basis_gives_the_ordinary_estimators():
    log_ratios, rewards, times = 0.3 * doubles(1, 2, 9), doubles(1, 2, 9, seed=1), cb.scaled_times(np.arange(9), 9, 1)
    ratios = log_ratios.exp().cumprod(1)
    for method in (ProOLS(forecaster=Constant()), FTRLPG()):
        assert method.forecast(times, rewards, log_ratios).item() == pytest.approx((ratios * rewards).sum().item() / 9)
    weighted = (ratios[:, -1] * rewards.sum(1)).sum() / ratios[:, -1].sum()
    assert ProWLS(forecaster=Constant()).forecast(times, rewards, log_ratios).item() == pytest.approx(weighted.item())


@pytest.mark.parametrize(
    "method", [ProOLS(clip=1e9), ProWLS(clip=1.5), ProWLS(forecaster=Exponential()), FTRLPG(clip=1e9)]
)
def test_slopes_match_finite_differences(method):
    log_ratios, rewards, direction = 0.3 * doubles(3, 2, 4, 20)
    times = cb.scaled_times(np.arange(20), 20, 2)
    up, down = (method.forecast(times, rewards, log_ratios + step * direction) for step in (1e-6, -1e-6))
    found = (method.slopes(times, rewards)(log_ratios) * direction).sum((1, 2))
    torch.testing.assert_close(found, (up - down) / 2e-6, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("observations", "actions", "width"), list(itertools.product([BOX, DISCRETE], [BOX, DISCRETE], [0, 5]))
)
def test_the_policy_and_its_gradient_are_those_of_torchs_modules_and_distributions(observations, actions, width):
    spec, random, shape = cb.Spec(observations, actions), np.random.default_rng(0), (2, 100, 4)
    policy = StackedPolicy(spec, width, std=0.7)
    weights = 3 * torch.stack([policy.initial(0), policy.initial(1)])
    seen = random.uniform(-1, 2, (*shape, 2)) if observations is BOX else random.integers(1, 4, shape)
    seen[:, :, 0] = seen[:, :1, 0]  # a shared start, which is evaluated once
    uniform = random.random((2, 400, 2 if actions is BOX else 1))
    taken, behaviour = policy.sample(weights / 2, seen.reshape(2, 400, *seen.shape[3:]), uniform)
    alive = np.arange(4) < random.integers(1, 5, (2, 100, 1))
    played = cb.Rollouts(seen, taken.reshape(shape + taken.shape[2:]), None, behaviour.reshape(shape), alive)
    slopes, likelihood = doubles(2, 4, 100).float(), Likelihood(policy, played)
    found = likelihood.gradient(weights, lambda _: slopes, entropy=30)
    for seed in range(2):
        hidden = [torch.nn.Linear(spec.observation_size, width), torch.nn.Tanh()] if width else []
        network = torch.nn.Sequential(*hidden, torch.nn.Linear(width or spec.observation_size, spec.action_size))
        torch.nn.utils.vector_to_parameters(weights[seed].clone(), network.parameters())
        output = network(torch.tensor(seen[seed] if observations is BOX else np.eye(3)[seen[seed] - 1]).float())
        if actions is BOX:
            distribution = torch.distributions.Independent(torch.distributions.Normal(3 * output.sigmoid() - 1, 0.7), 1)
        else:
            distribution = torch.distributions.Categorical(logits=output)
        log_probs = distribution.log_prob(torch.tensor(played.actions[seed] - (actions is DISCRETE)))
        log_ratios = ((log_probs - torch.tensor(played.log_probs[seed])) * torch.tensor(alive[seed])).T
        objective = (log_ratios * slopes[seed]).sum() + 30 * distribution.entropy()[alive[seed]].mean()
        expected = torch.cat([g.flatten() for g in torch.autograd.grad(objective, list(network.parameters()))])
        torch.testing.assert_close(likelihood.log_ratios(weights)[seed], log_ratios, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(found[seed], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("actions", [BOX, DISCRETE])
def test_actions_are_drawn_with_the_probabilities_reported(actions):
    policy = StackedPolicy(cb.Spec(gym.spaces.Discrete(1), actions), 0, std=0.5)
    uniform = np.random.default_rng(0).random((1, 20_000, 2 if actions is BOX else 1))
    logits = (0, 0) if actions is BOX else tuple(np.log([0.2, 0.3, 0.5]))
    taken, log_probs = policy.sample(policy.initial(0, logits)[None], np.zeros((1, 20_000), int), uniform)
    if actions is BOX:
        assert (taken.mean(), taken.std()) == pytest.approx((0.5, 0.5), abs=0.01)
    else:
        assert np.bincount(taken[0])[1:] / 20_000 == pytest.approx([0.2, 0.3, 0.5], abs=0.01)
        assert np.exp(log_probs[0]) == pytest.approx(np.array([0.2, 0.3, 0.5])[taken[0] - 1])


def bootstrap_parts(count=60, resamples=400):
    basis, target = Fourier(terms=3).design(*cb.scaled_times(np.arange(count), count, 2))
    return basis, target, doubles(count, resamples, seed=5).sign()


def test_the_bootstrap_equals_refitting_each_resample():
    basis, target, signs = bootstrap_parts()
    estimates, zeta = doubles(1, 60), target.numpy() @ np.linalg.pinv(basis.numpy())

    def fit(values):
        residuals = values - basis.numpy() @ np.linalg.lstsq(basis.numpy(), values)[0]
        return zeta @ values, np.sqrt(zeta**2 @ residuals**2), residuals

    forecast, error, residuals = fit(estimates[0].numpy())
    refits = np.array([fit(estimates[0].numpy() + (flips - 1) * residuals)[:2] for flips in signs.T.numpy()])
    expected = forecast - error * np.quantile((refits[:, 0] - forecast) / refits[:, 1], [0.975, 0.025])
    bootstrap = WildBootstrap(basis, target, signs)
    assert torch.cat(bootstrap.interval(estimates, 0.05)).tolist() == pytest.approx(expected)
    assert (bootstrap.quantile_weights(estimates, 0.05) * estimates).sum().item() == pytest.approx(
        np.sort(refits[:, 0])[19]
    )


def test_the_interval_covers_a_trend_and_shrinks_to_a_point_without_noise():
    basis, target, signs = bootstrap_parts(200)
    trend, bootstrap = torch.tensor([1.0, -2, 0.5]).double(), WildBootstrap(basis, target, signs)
    lower, upper = bootstrap.interval(basis @ trend + doubles(500, 200) * torch.linspace(0.2, 1, 200), 0.05)
    assert 0.9 < ((lower < target @ trend) & (target @ trend < upper)).double().mean() < 0.99
    assert torch.cat(bootstrap.interval(torch.zeros(1, 200).double(), 0.05)).tolist() == [0, 0]


def test_a_lower_but_rising_policy_is_preferred():
    time, arms = np.arange(40), np.arange(40) % 2
    rewards = np.where(arms == 0, 1 - 0.01 * time, 0.015 * time)
    assert rewards[arms == 1].max() < rewards[arms == 0].min()
    column = lambda values: np.broadcast_to(values, 40)[None, :, None].copy()  # noqa: E731
    played = cb.Rollouts(column(0), column(arms), column(rewards), column(math.log(0.5)), column(True))
    setup = cb.Setup(spec=cb.Spec(gym.spaces.Discrete(1), gym.spaces.Discrete(2), True, 1), seeds=(0,))
    shared = {"update_every": 40, "steps": 300, "entropy": 0, "learning_rate": 0.02}
    choices = []
    for method in (ProOLS(forecaster=Linear(), **shared), ProWLS(forecaster=Linear(), **shared), FTRLPG(**shared)):
        learner = method.learner(setup)
        learner.learn(cb.Stage(1, played))
        choices.append(learner.act(np.zeros((1, 1), int)).item())
    assert choices == [1, 1, 0]
