"""fql and dt against independent answers, and on tasks that need what they can do."""

import attrs
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import corlbench as cb
from corlbench.engine.nets import Nets
from corlbench.engine.update import Program
from corlbench.util.seeding import derive_seed
from helpers import SPEC, algorithm, episodes, make_learner, train


class Cue(gym.Env):
    """A side is shown at the first step alone. The third step pays for going that way."""

    observation_space = gym.spaces.Box(-1, 3, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = self.np_random.choice([-1, 1]), 0
        return np.float32([self.side, 0]), {}

    def step(self, action):
        self.time += 1
        return (
            np.float32([0, self.time]),
            float(self.time == 3 and action[0] * self.side > 0),
            self.time == 3,
            False,
            {},
        )


class Fork(Cue):
    """Either side pays, and straight on does not."""

    def step(self, action):
        return np.float32([0, 1]), float(abs(action[0]) > 0.5), True, False, {}


gym.register("Cue-v0", Cue, max_episode_steps=3)
gym.register("Fork-v0", Fork, max_episode_steps=1)


def following_the_cue(observation, env, random):
    return env.side * random.choice([0.8, 0.8, 0.8, -0.8]) if env.time == 2 else random.uniform(-1, 1)


def either_side(observation, env, random):
    return random.choice([-0.8, 0.8]) + random.normal(0, 0.05)


def compare(folder, env, behaviour, method, updates, **stream):
    scenario = {
        "seeds": 1,
        "algorithms": ["bc", method],
        "stream": {"env": env, "stages": [{"generate": behaviour, "transitions": 900}], **stream},
        "training": {"hidden": [32, 32], "batch_size": 64, "learning_rate": 3e-3},
        "budget": {"updates_per_stage": updates},
        "evaluation": {"episodes": 64},
        "engine": {"precision": "fp32"},
    }
    results = cb.run(scenario, folder, workers=1, progress=False)
    assert results.failures.empty, results.failures["error"][0]
    return results.records.query("stage == 1").set_index("algorithm")


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fork")
    return folder, compare(folder, "Fork-v0", either_side, "fql", 500)


@pytest.fixture(scope="module")
def cue(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cue")
    return folder, compare(folder, "Cue-v0", following_the_cue, {"name": "dt", "context": 3}, 300, holdout=0.2)


def test_fql_takes_a_side_where_cloning_takes_the_middle(fork):
    means = fork[1].groupby("algorithm")["return"].mean()
    assert means["fql"] > 0.75 and means["bc"] < 0.1


def test_dt_remembers_the_cue_and_leaves_out_the_logs_mistakes(cue):
    means = cue[1].groupby("algorithm")["return"].mean()
    assert means["dt"] > 0.95 and means["bc"] < 0.7


def test_a_loaded_fql_repeats_its_evaluation_and_exports_its_noise(fork):
    policy, env, earned = cb.load_policy(fork[0], "fql"), Fork(), []
    for key in (derive_seed(0, "evaluation", episode) for episode in range(64)):
        policy.reset(key)
        earned.append(env.step(policy(env.reset(seed=key)[0]))[1])
    assert earned == fork[1].loc["fql", "return"].tolist()
    seen = np.zeros((200, 2), np.float32)
    assert 0.3 < (policy(seen) > 0).mean() < 0.7 and (policy(seen) != policy(seen)).any()
    inputs = {"observation": seen, "noise": np.float32(np.linspace(-2, 2, 200))[:, None]}
    (exported,) = onnxruntime.InferenceSession(policy.serialised(".onnx")).run(None, inputs)
    np.testing.assert_allclose(exported, policy.module(*map(torch.from_numpy, inputs.values())), atol=1e-5)
    assert exported[10] * exported[-10] < -0.25


def test_a_loaded_and_an_exported_dt_carry_an_episode(cue):
    policy = cb.load_policy(cue[0], "dt")
    session = onnxruntime.InferenceSession(policy.serialised(".onnx"))
    carry = np.zeros((2, session.get_inputs()[1].shape[1]), np.float32)
    for time, seen in enumerate(np.float32([[[1, 0], [-1, 0]], [[0, 1], [0, 1]], [[0, 2], [0, 2]]])):
        inputs = {"observation": seen, "carry": carry, "reward": np.zeros(2, np.float32)}
        exported, carry = session.run(["action", "next_carry"], inputs)
        np.testing.assert_allclose(exported, policy(seen, 0 if time else None), atol=1e-5)
    assert np.sign(exported[:, 0]).tolist() == [1, -1]
    with pytest.raises(cb.InputError, match="call its reset"):
        policy(seen)
    policy.reset()
    assert policy([1, 0]).shape == (1,)


def networks(method):
    program = Program(method, cb.Setup(spec=SPEC, seeds=()))
    return program, Nets(program.networks, program.initial_state(0))


def test_fqls_losses():
    fql = algorithm("fql", alpha=2.0, flow_steps=3, discount=0.9)
    (program, nets), rows = networks(fql), torch.rand(5, 12, generator=torch.Generator().manual_seed(0))
    batch = program.batch(rows, None, program.noise_for(5, "cpu", 0))
    s, a, z = batch.observation, batch.action, batch.noise["action"]
    x0, t = batch.noise["origin"], (batch.noise["time"] + 1) / 2
    assert t.min() >= 0 and t.max() <= 1
    x = z
    for time in (0, 1 / 3, 2 / 3):
        x = x + nets.flow(s, x, torch.full((5, 1), time)) / 3
    q = nets.critic(s, nets.actor(s, z).clip(-1, 1)).mean(0)
    mse = nn.functional.mse_loss
    expected = mse(nets.flow(s, x0.lerp(a, t), t), a - x0) + 2 * mse(nets.actor(s, z), x.clip(-1, 1))
    torch.testing.assert_close(fql.policy_loss(nets, batch).mean(), expected - q.mean() / q.abs().mean())
    following = nets.target.critic(
        batch.next_observation, nets.actor(batch.next_observation, batch.noise["next_action"])
    )
    target = batch.reward + 0.9 * (1 - batch.terminated) * following.mean(0)
    torch.testing.assert_close(fql.critic_loss(nets, batch).mean(), 2 * mse(nets.critic(s, a), target.expand(2, -1)))


def test_a_block_is_torchs_own_encoder_layer():
    block = algorithm("dt").parts(SPEC)["actor"].module.eval().blocks[0]
    layer = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True, norm_first=True).eval()
    projections = block.query, block.key, block.value
    layer.self_attn.in_proj_weight.data = torch.cat([each.weight for each in projections])
    layer.self_attn.in_proj_bias.data = torch.cat([each.bias for each in projections])
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.mix, block.mlp[0], block.mlp[2]
    tokens, visible = torch.randn(4, 6, 8), torch.ones(6, 6, dtype=torch.bool).tril()
    torch.testing.assert_close(block(tokens, visible[None], slice(1, None, 3)), layer(tokens, ~visible)[:, 1::3])


def test_dt_acts_on_the_very_windows_that_it_is_trained_on():
    """So no action sees itself or the future, and the loss is the mean error of those actions."""
    data, dt = episodes([7], terminated=np.array([True])), algorithm("dt", dropout=0)
    learner = make_learner(dt, updates=60)
    next(learner.learn(cb.Stage(1, data)))
    nets, batch = learner._executor.nets(0), learner._sample(0, np.random.default_rng(0), 60)
    learner.episodic.begin(np.zeros((1, 1)))
    acted = []
    for time in range(7):
        acted.append(learner.act(data.observations[None, None, time])[0, 0])
        learner.episodic.observe(data.rewards[None, None, time], data.actions[None, None, time])
    times = batch.window.time[:, -1].long().numpy()
    np.testing.assert_allclose(
        learner._program.view("actor", {"actor/weights": None}, nets=nets)(batch), np.array(acted)[times], atol=1e-5
    )
    errors = np.square(np.array(acted) - data.actions).mean(1)
    early = times < 3
    np.testing.assert_allclose(dt.loss(nets, batch)[early], [errors[: t + 1].mean() for t in times[early]], atol=1e-5)


def test_dt_aims_at_the_best_return_so_far_in_any_units():
    stages = [episodes(seed=seed, terminated=np.zeros(3, bool)) for seed in (1, 2)]
    stages[0] = attrs.evolve(stages[0], rewards=stages[0].rewards + 1)
    shifted = [attrs.evolve(data, rewards=1000 * data.rewards - 7) for data in stages]
    assert train(make_learner("dt"), *stages)["aims"].item() == pytest.approx(stages[0].returns.max())
    aims = [train(make_learner("dt", scaling=cb.Scaling()), *own)["aims"].item() for own in (stages, shifted)]
    assert aims[0] == pytest.approx(aims[1], rel=1e-4)
