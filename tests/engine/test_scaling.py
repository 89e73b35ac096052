"""No result depends on the data's units, and no stage spoils the scales of later ones."""

import attrs
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

import corlbench as cb
from corlbench.engine import rescaling
from corlbench.engine.batch import Batch, RawTransitions, scaled_table
from corlbench.engine.nets import Network, flatten
from corlbench.engine.scaling import Scaler, usual_range
from helpers import ALGORITHMS, SPEC, STRATEGIES, algorithm, episodes, make_learner, train

MEASURED = cb.Scaling()
CHOICES = attrs.evolve(SPEC, action_space=gym.spaces.Discrete(3))
FACTORS = st.integers(-60, 60).map(lambda tenths: 10 ** (tenths / 10))
OFFSETS = st.builds(lambda sign, tenths: sign * 10 ** (tenths / 10), st.sampled_from([-1, 1]), st.integers(0, 90))
# float64 itself cannot hold a tiny spread far from 0, so the two together stay within its digits.
UNITS = st.tuples(FACTORS, st.just(0.0) | OFFSETS).filter(lambda unit: abs(unit[1]) <= 1e9 * unit[0])


def stage(seed, spread=1.0, centre=0.0, ends=False, lengths=(12, 20, 16, 20)):
    data = episodes(lengths, seed=seed, terminated=np.full(len(lengths), ends))
    return attrs.evolve(
        data,
        observations=data.observations.astype(float) * spread + centre,
        actions=data.actions.astype(float),
        rewards=data.rewards.astype(float) * spread + centre,
    )


def with_choices(data):
    return attrs.evolve(data, actions=np.arange(data.transitions) % 3)


def policy_in(units, folder, ends, name, strategy):
    """The policy that a whole run learns from logs in these units, as a function in the original ones."""
    *readings, action, reward = np.array(units)
    (factors, offsets), reward[1] = np.transpose(readings), 0 if ends else reward[1]
    stages = [
        attrs.evolve(
            data,
            observations=data.observations * factors + offsets,
            actions=data.actions * action[0] + action[1],
            rewards=data.rewards * reward[0] + reward[1],
        )
        for data in (stage(1, ends=ends), stage(2, spread=2, centre=1, ends=ends))
    ]
    scenario = {
        "seeds": 1,
        "algorithms": [{"name": name, "hidden": [8], "batch_size": 16, "learning_rate": 0.01}],
        "strategies": [strategy],
        "stream": {"stages": [{"data": data} for data in stages]},
        "budget": {"updates_per_stage": 10, "memory_transitions": 40},
        "engine": {"precision": "fp32", "mode": "plain"},
    }
    assert cb.run(scenario, folder, workers=1, progress=False).failures.empty
    return (cb.load_policy(folder)(stage(3).observations * factors + offsets) - action[1]) / action[0]


@settings(max_examples=12)
@given(
    st.lists(UNITS, min_size=5, max_size=5),
    st.booleans(),
    st.sampled_from([("iql", "replay+ewc"), ("td3bc", "return-weighted"), ("awac", "ratchet")]),
)
@example([(1e-6, 0), (1e6, 1e9), (1, -1e9), (1, 1e9), (1, 1e9)], False, ("iql", "return-weighted"))
@example([(1e6, 0), (1e-6, 0), (1e-6, 1), (1e-6, 0), (1e-6, 0)], True, ("iql", "replay"))
@example([(1, 0), (1, 0), (1, 0), (1e6, 0), (1e6, 0)], False, ("rebrac", "joint"))
def test_the_same_logs_in_any_units_give_the_same_policy(tmp_path_factory, units, ends, pair):
    expected, found = (policy_in(own, tmp_path_factory.mktemp("run"), ends, *pair) for own in ([(1, 0)] * 5, units))
    assert expected.std(0).min() > 0.02
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_readings_far_from_zero_stay_apart_from_a_file_to_an_exported_policy(tmp_path):
    import onnxruntime

    readings = 1.7e9 + np.tile(np.arange(8.0), 20)
    log = pd.DataFrame({"obs": readings, "action": (readings - 1.7e9) / 10 + 0.05, "reward": 1, "terminated": 1})
    log.to_csv(tmp_path / "log.csv")
    scenario = {
        "seeds": 1,
        "algorithms": [{"name": "bc", "hidden": [32], "learning_rate": 0.01}],
        "stream": {"stages": [{"file": tmp_path / "log.csv"}], "actions": {"low": 0, "high": 1}},
        "budget": {"updates_per_stage": 300},
    }
    cb.run(scenario, tmp_path / "out", workers=1, progress=False)
    policy = cb.load_policy(tmp_path / "out")
    policy.export(tmp_path / "policy.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": readings[:8, None]})
    for actions in (policy(readings[:8, None]), exported):
        np.testing.assert_allclose(actions[:, 0], log["action"][:8], atol=0.02)


def test_the_usual_range_on_worked_values():
    columns = [[5, 5, 5, 5, 5], [0, 0, 0, 0, 3], [1, 3, 4, 5, 7]]
    np.testing.assert_allclose(usual_range(np.array(columns).T).T, [[5, 5], [-3, 3], [4 - 5**0.5, 4 + 5**0.5]])


def test_stated_scales_win_whatever_the_data():
    stated = cb.Scaling(observation_mean=1.0, observation_std=(2.0, 4.0, 8.0), reward_scale=0.5)
    scaler, data = Scaler(SPEC, stated).covering(stage(1)).covering(stage(2, 100, 50)), stage(3)
    batch = Batch.unpack(scaled_table([RawTransitions(data, SPEC)], SPEC, scaler), SPEC)
    np.testing.assert_allclose(batch.observation[0], (data.observations[0] - 1) / [2, 4, 8], rtol=1e-6)
    np.testing.assert_allclose(batch.reward, data.rewards / 2, rtol=1e-6)


def test_more_data_of_the_same_kind_moves_no_scale():
    first = Scaler(SPEC, MEASURED).covering(stage(1, lengths=[2000]))
    second = first.covering(stage(2, lengths=[2000]))
    assert first.observation.equals(second.observation) and first.reward.equals(second.reward)


def test_a_column_that_was_constant_is_learned_later():
    first, second = stage(1, lengths=[300]), stage(2, lengths=[300])
    first.observations[:, 0], second.observations[:, 0] = 7, 500 + 1000 * second.observations[:, 0]
    second.actions[:] = np.tanh((second.observations[:-1, :1] - 500) / 2000)
    learner = make_learner(algorithm("bc", hidden=(32,), learning_rate=0.01), scaling=MEASURED, updates=300)
    train(learner, first, second)
    assert np.abs(learner.act(second.observations[None, :-1])[0] - second.actions).mean() < 0.03


@pytest.mark.parametrize("early_reward", [0, 1e-3])
def test_large_rewards_are_learned_after_a_stage_with_next_to_none(early_reward):
    first, second = (stage(seed, ends=True, lengths=[1] * 400) for seed in (1, 2))
    first.rewards[:] *= early_reward
    second.rewards[:] = 1e4 * (2 - np.square(second.actions - 0.5).sum(1))
    method = algorithm("iql", hidden=(32,), batch_size=64, learning_rate=0.01, polyak=0.1, inverse_temperature=20)

    def distance_from_best(*stages):
        learner = make_learner(method, scaling=MEASURED, updates=250, mode="stacked", seeds=(0, 1, 2, 3))
        train(learner, *stages)
        return np.abs(learner.act(np.stack([second.observations[:50]] * 4)).mean(1) - 0.5).mean()

    assert distance_from_best(first, second) < distance_from_best(second) + 0.03 < 0.15


class Ordinary(nn.Module):
    """A critic of two plain networks, or an actor, that may squash its input first."""

    def __init__(self, inputs, outputs, members, first=nn.Identity):
        super().__init__()
        self.members = nn.ModuleList(
            nn.Sequential(first(), nn.Linear(inputs, 32), nn.GELU(), nn.Linear(32, outputs)) for _ in range(members)
        )

    def forward(self, *inputs):
        return torch.stack([member(torch.cat(inputs, -1)) for member in self.members]).squeeze((0, -1))


@attrs.frozen(kw_only=True)
class OrdinaryTD3BC(ALGORITHMS["td3bc"]):
    first: type = nn.Identity

    def parts(self, spec):
        actor, critic = Ordinary(3, 2, 1, self.first), Ordinary(5, 1, 2, self.first)
        return {"actor": cb.Part("actor", actor), "critic": cb.Part("critic", critic)}

    def actor_loss(self, nets, batch):
        return (nets.actor(batch.observation) - batch.action).square().sum(-1)


class Still(cb.Strategy):
    """Learns in the first stage alone, so that any later change comes from the scales."""

    def loss_weights(self, pool):
        return np.full(pool.lengths.sum(), pool.current_stage == 1)


def stop_moving(learner):
    state = learner.state_dict()
    state["tensors"] |= {key: 0 * value for key, value in state["tensors"].items() if key.endswith("momentum")}
    learner.load_state_dict(state)


METHODS = [*(algorithm(name, learning_rate=0.01) for name in ("eiql", "rebrac", "sac-n")), OrdinaryTD3BC()]


def before_and_after(method, wider, measure):
    learner, first = make_learner(method, Still(), scaling=MEASURED, updates=20), stage(1, centre=3)
    train(learner, first)
    stop_moving(learner)
    before, ranges = measure(learner, first), learner.state_dict()["ranges"]
    train(learner, wider, first=2)
    assert learner.state_dict()["ranges"] != ranges
    return before, measure(learner, first)


@pytest.mark.parametrize(
    ("method", "tolerance"), [*((method, 1e-5) for method in METHODS), (OrdinaryTD3BC(first=nn.Softsign), 0.1)]
)
def test_a_policy_acts_the_same_after_the_scales_widen(method, tolerance):
    before, after = before_and_after(method, stage(2, 2, 5), lambda learner, data: learner.act(data.observations[None]))
    np.testing.assert_allclose(after, before, atol=tolerance)


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_values_stay_the_same_after_the_rewards_scale_widens(method, ends):
    wider = attrs.evolve(stage(1, centre=3, ends=ends), rewards=stage(2, spread=20, centre=50).rewards)
    before, after = before_and_after(method, wider, lambda learner, data: learner.measurements(cb.Stage(1, data)))
    assert "probe_q" in before
    np.testing.assert_allclose(list(after.values()), list(before.values()), atol=0.01)


def test_a_hidden_layer_is_not_taken_for_the_last_because_a_number_of_it_equals_an_output():
    """Among the millions of numbers in a large ensemble, some do by chance."""
    torch.manual_seed(0)
    module, rows = cb.MLP(3, (64, 64), 1, members=300), torch.randn(50, 3)
    narrow = Scaler(SPEC, MEASURED).covering(stage(1))
    wide = narrow.covering(attrs.evolve(stage(1), rewards=stage(2, spread=20, centre=50).rewards))
    network, weights = Network(module), flatten(module)
    carried = rescaling.Rescaling(narrow, wide, 100, "cpu").carry(network, "value", weights, in_training=True)
    before, after = (network(own, rows).double().numpy() for own in (weights, carried))
    # At 100 steps' worth, a value in the data's own units is 100 times a reward's.
    np.testing.assert_allclose(wide.reward.undo(after / 100), narrow.reward.undo(before / 100), atol=1e-4)
    torch.testing.assert_close(network.named(carried)["layers.1.weight"], module.layers[1].weight)


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("name", ["iql", "cql"])
def test_the_values_of_discrete_actions_stay_the_same_too(name, ends):
    first = with_choices(stage(1, centre=3, ends=ends))
    learner = make_learner(algorithm(name, learning_rate=0.01), Still(), spec=CHOICES, scaling=MEASURED, updates=20)
    train(learner, first)
    stop_moving(learner)
    before = learner.measurements(cb.Stage(1, first))["probe_q"]
    train(learner, attrs.evolve(first, rewards=stage(2, spread=20, centre=50).rewards), first=2)
    np.testing.assert_allclose(learner.measurements(cb.Stage(1, first))["probe_q"], before, atol=0.01)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_built_in_network_needs_the_inexact_fit(name, monkeypatch):
    monkeypatch.setattr(rescaling, "_fitted", lambda *_: pytest.fail("a network was fitted to its old outputs"))
    stages = stage(1, centre=3), stage(2, 20, 50)
    train(make_learner(name, scaling=MEASURED, updates=1), *stages)
    if ALGORITHMS[name].discrete_actions:
        train(make_learner(name, spec=CHOICES, scaling=MEASURED, updates=1), *map(with_choices, stages))


def test_a_policy_that_a_strategy_holds_outlasts_far_wider_data():
    good, poor = stage(1, spread=0.01, centre=1, lengths=[10] * 8), stage(2, lengths=[10] * 8)
    poor.observations[::11] = good.observations[::11]  # the same starts
    poor.rewards[:] -= 10
    learner = make_learner(algorithm("iql", learning_rate=0.01), "ratchet", scaling=MEASURED, memory=80, updates=20)
    train(learner, good)
    held = learner.act(good.observations[None])
    train(learner, poor, first=2)
    np.testing.assert_allclose(learner.act(good.observations[None]), held, atol=1e-4)


def test_a_strategy_can_fix_the_scales_and_so_the_weights():
    class Fixed(Still):
        needs = ("fixed_scales",)

    learner = make_learner("iql", Fixed(), scaling=MEASURED)
    train(learner, stage(1))
    stop_moving(learner)
    before = learner.state_dict()
    assert torch.equal(train(learner, stage(2, 5, 5), first=2)["actor/weights"], before["tensors"]["actor/weights"])
    assert learner.state_dict()["ranges"] == before["ranges"]


def test_a_run_resumes_exactly_across_a_change_of_scales():
    def fresh():
        return make_learner("eiql", "replay", "ewc", scaling=MEASURED, seeds=(0, 1), updates=51)

    stages, broken, resumed = [stage(seed, 2**seed, seed) for seed in (1, 2, 3)], fresh(), fresh()
    train(broken, stages[0])
    next(broken.learn(cb.Stage(2, stages[1])))
    resumed.load_state_dict(broken.state_dict())
    torch.testing.assert_close(train(resumed, *stages[1:], first=2), train(fresh(), *stages), rtol=0, atol=0)


def test_guessed_action_bounds_widen_and_the_policy_keeps_its_actions():
    spec = attrs.evolve(SPEC, action_limits=gym.spaces.Box(-np.inf, np.inf, (2,)))
    first, second = stage(1, lengths=[300]), stage(2, lengths=[300])
    first.actions[:], second.actions[:] = np.tanh(first.observations[:-1, :2]), 3 + second.actions / 2
    method = algorithm("bc", hidden=(32,), learning_rate=0.01)
    still, moving = (make_learner(method, *own, spec=spec, scaling=MEASURED, updates=200) for own in ([Still()], []))
    train(still, first)
    stop_moving(still)
    before = still.act(first.observations[None])
    train(still, second, first=2)
    assert np.abs(still.act(first.observations[None]) - before).mean() < 0.02
    train(moving, first, second)
    np.testing.assert_allclose(moving.act(second.observations[None]).mean(1), 3, atol=0.2)


def test_ranking_episodes_of_unequal_length_ignores_the_rewards_offset():
    def kept(offset):
        learner = make_learner("bc", STRATEGIES["replay"](rank="return"), scaling=MEASURED, trajectories=1)
        train(learner, episodes([5, 20], rewards=offset + np.repeat([9.0, 1], [5, 20]), terminated=np.zeros(2, bool)))
        return learner.state_dict()["memory"]["kept"][0]["numbers"].tolist()

    assert kept(0) == kept(1000) == kept(-1000)
