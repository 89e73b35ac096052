import io

import attrs
import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench.engine.batch import Batch, RawTransitions, scaled_table
from corlbench.engine.update import adam, optimiser_at_rest
from helpers import ALGORITHMS, AS_IS, SPEC, algorithm, episodes, make_learner, tensors, train


def reloaded(learner):
    file = io.BytesIO()
    torch.save(learner.state_dict(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_adam_is_torchs():
    torch.manual_seed(0)
    theirs = torch.randn(20, requires_grad=True)
    state = {"p/weights": theirs.detach().clone()} | optimiser_at_rest("p", theirs.detach())
    optimiser = torch.optim.Adam([theirs], lr=0.01)
    for _ in range(30):
        theirs.grad = torch.randn(20) * torch.logspace(-9, 2, 20)
        optimiser.step()
        state = adam(state, "p", theirs.grad, 0.01)
    torch.testing.assert_close(state["p/weights"], theirs.detach())


def test_no_transition_is_lost_or_crosses_episodes_and_time_limits_bootstrap():
    observations = np.array([0, 1, 100, 101, 200, 201, 202, 203])[:, None].repeat(3, 1)
    data = episodes((1, 1, 3), observations=observations, terminated=np.array([True, False, True]))
    batch = Batch.unpack(scaled_table([RawTransitions(data, SPEC)], SPEC, AS_IS), SPEC)
    assert batch.observation[:, 0].tolist() == [0, 100, 200, 201, 202]
    assert batch.next_observation[:, 0].tolist() == [1, 101, 201, 202, 203]
    assert batch.terminated.tolist() == [1, 0, 0, 0, 1]
    np.testing.assert_array_equal(batch.reward, data.rewards)
    np.testing.assert_array_equal(batch.next_action, data.actions[[0, 1, 3, 4, 4]])


def test_delayed_updates_and_optimiser_counters_run_on_across_stages():
    state = train(make_learner("td3bc", updates=3), *[episodes()] * 3)
    assert (state["critic/steps"].item(), state["actor/steps"].item()) == (9, 4)


@pytest.mark.parametrize("memory", [0, 10, 1000])
def test_a_larger_memory_adds_no_updates(memory):
    assert train(make_learner("iql", "replay", updates=7, memory=memory))["actor/steps"].item() == 14


def test_actions_outside_the_unit_box():
    spec = cb.Spec(SPEC.observation_space, gym.spaces.Box(0, 100, (2,)))
    learner = make_learner(algorithm("bc", learning_rate=0.01), spec=spec, updates=300)
    data = episodes(actions=np.full((60, 2), 70.0))
    train(learner, data)
    np.testing.assert_allclose(learner.act(data.observations[None, :10]), 70, atol=1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("stop", [(1, 50), (2, 50), (2, 51), (3, 50)])
def test_resuming_within_a_stage_repeats_an_unbroken_run(stop, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    stages = [episodes(seed=seed) for seed in range(3)]

    def fresh():
        return make_learner("td3bc", "replay", "si", "shrink-perturb", updates=51, seeds=(0, 1), device=device)

    unbroken, saved = fresh(), None
    for index, data in enumerate(stages, 1):
        for step in unbroken.learn(cb.Stage(index, data)):
            saved = reloaded(unbroken) if (index, step) == stop else saved
    resumed = fresh()
    resumed.load_state_dict(saved)
    torch.testing.assert_close(train(resumed, *stages[stop[0] - 1 :], first=stop[0]), tensors(unbroken), rtol=0, atol=0)


def test_a_diverged_seed_is_named_and_leaves_its_stack_mates_alone():
    healthy, broken = (make_learner("iql", "replay", "ewc", seeds=(4, 9), mode="stacked") for _ in range(2))
    state = broken.state_dict()
    state["tensors"]["critic/weights"][0, 0] = torch.nan
    broken.load_state_dict(state)
    assert torch.equal(train(broken)["actor/weights"][1], train(healthy)["actor/weights"][1])
    assert (broken.diverged(), healthy.diverged()) == ([4], [])


def test_a_loss_that_is_already_averaged_is_explained():
    @attrs.frozen(kw_only=True)
    class Averaged(ALGORITHMS["bc"]):
        def loss(self, nets, batch):
            return super().loss(nets, batch).mean()

    with pytest.raises(ValueError, match="one value per row"):
        train(make_learner(Averaged(hidden=(4,)), mode="stacked"))


def test_the_probe_reads_q_and_v_in_the_environments_units():
    # Every episode is one step that pays 8 and terminates, so Q = V = 8.
    data = episodes([1] * 40, rewards=np.full(40, 8.0), terminated=np.full(40, True))
    method = algorithm("iql", learning_rate=0.02, polyak=0.2)
    learner = make_learner(method, updates=200, scaling=cb.Scaling(), mode="stacked")
    train(learner, data)
    measured = learner.measurements(cb.Stage(1, data))
    assert (measured["probe_q"].item(), measured["probe_v"].item()) == pytest.approx((8, 8), abs=0.2)


def test_the_cost_of_iql_counts_fifteen_passes_of_a_network():
    spec = cb.Spec(gym.spaces.Box(-1, 1, (17,)), gym.spaces.Box(-1, 1, (6,)))
    cost = ALGORITHMS["iql"]().cost(cb.Setup(spec=spec, seeds=(0,)))
    assert cost.flops_per_update == pytest.approx(15 * 2 * 256 * (256 * 256 + 22 * 256), rel=0.01)


def test_eiql_from_scratch_clones_no_earlier_policy():
    def after(first, **settings):
        learner = make_learner(algorithm("eiql", **settings), "scratch", updates=5)
        return train(learner, episodes(seed=first), episodes(seed=9))["actor/weights"]

    assert torch.equal(after(1), after(2))
    torch.testing.assert_close(after(1), after(1, clone_previous=False))
