"""ppo and rlpd against answers that are worked out another way."""

import numpy as np
import pytest
import torch
from scipy import stats

import corlbench as cb
from corlbench.engine.nets import Nets, flatten
from corlbench.engine.update import Program
from corlbench_builtin.algorithms.ppo import clipped_log_prob
from helpers import SPEC, algorithm, episodes, make_learner, tensors, train


def networks(method):
    program = Program(method, cb.Setup(spec=SPEC, seeds=()))
    return Nets(program.networks, program.initial_state(0))


def rows(count, **more):
    random = torch.Generator().manual_seed(1)
    batch = cb.Batch.unpack(torch.rand(count, 12, generator=random) * 2 - 1, SPEC, **more)
    batch.terminated.zero_()
    return batch


def test_advantages_are_the_discounted_sums_of_errors_within_each_episode():
    ppo, batch = algorithm("ppo", discount=0.9, trace_decay=0.5), rows(6)
    nets, is_last = networks(ppo), torch.tensor([0, 1, 0, 0, 1, 1], dtype=torch.bool)
    batch.terminated[1] = 1  # the second episode is cut off, and so is worth its next state's value
    value, following = nets.value(batch.observation)[0], nets.value(batch.next_observation)[0] + 0
    following[1] = 0
    d = batch.reward + 0.9 * following - value
    expected = [d[0] + 0.45 * d[1], d[1], d[2] + 0.45 * d[3] + 0.45**2 * d[4], d[3] + 0.45 * d[4], d[4], d[5]]
    notes = ppo.annotate(nets, batch, is_last)
    torch.testing.assert_close(notes["advantage"], torch.stack(expected))
    torch.testing.assert_close(notes["return"], torch.stack(expected) + value)


def test_an_action_at_a_bound_has_the_probability_of_the_tail():
    policy = cb.Gaussian(torch.tensor([[0.8, -0.3, 0.1]]), torch.tensor([[0.5, 1.0, 0.2]]).log())
    expected = stats.norm.logsf(1, 0.8, 0.5) + stats.norm.logcdf(-1, -0.3, 1) + stats.norm.logpdf(0.4, 0.1, 0.2)
    assert clipped_log_prob(policy, torch.tensor([[1, -1, 0.4]])).item() == pytest.approx(expected, abs=1e-5)


def test_the_ratio_is_clipped_only_where_that_lowers_the_gain():
    ppo, nets, ratios = algorithm("ppo", entropy=0.1), networks(algorithm("ppo")), np.array([2, 0.5, 2, 0.5])
    batch = rows(4)
    now = clipped_log_prob(nets.actor(batch.observation), batch.action)
    notes = {
        "log_prob": now - torch.tensor(np.log(ratios)).float(),
        "advantage": torch.tensor([7.0, 7, 3, 3]),
        "return": nets.value(batch.observation)[0] + 3,
    }
    gains = np.array([1.2, 0.5, -2, -0.8]) * np.sqrt(3 / 4)
    expected = 0.5 * 9 - gains - 0.1 * 2 * stats.norm.entropy()
    np.testing.assert_allclose(ppo.loss(nets, rows(4, notes=notes)), expected, atol=1e-5)


def test_rlpds_target_is_the_lesser_of_the_two_critics_that_the_lots_pick():
    rlpd = algorithm("rlpd", critics=5)
    nets, batch = networks(rlpd), rows(8, noise={"critics": torch.tensor([[0.1, 2, -1, 0.7, 0]]).expand(8, -1)})
    every = nets.target.critic(batch.next_observation, batch.action)
    torch.testing.assert_close(rlpd.target_q(nets, batch, batch.action), torch.minimum(every[1], every[3]))


def test_clipping_and_weight_decay_are_torchs():
    class Decaying(cb.Algorithm):
        def parts(self, spec):
            return {"actor": cb.Part("actor", torch.nn.Linear(3, 2), weight_decay=0.5)}

        def schedule(self):
            return (cb.Fit("actor", self.loss, max_norm=0.3),)

        def loss(self, nets, batch):
            return (nets.actor(batch.observation) - batch.action).square().sum(-1)

    data, learner = episodes([1]), make_learner(Decaying(learning_rate=0.1), updates=12, mode="stacked")
    layer = torch.nn.Linear(3, 2)
    torch.nn.utils.vector_to_parameters(tensors(learner)["actor/weights"][0], layer.parameters())
    optimiser = torch.optim.AdamW(layer.parameters(), 0.1, weight_decay=0.5)
    for _ in range(12):
        optimiser.zero_grad()
        (layer(torch.tensor(data.observations[0])) - torch.tensor(data.actions[0])).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(layer.parameters(), 0.3)
        optimiser.step()
    torch.testing.assert_close(train(learner, data)["actor/weights"][0], flatten(layer), rtol=0, atol=1e-5)
