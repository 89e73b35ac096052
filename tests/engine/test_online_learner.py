"""Collecting and learning, in online stages and under drift."""

import attrs
import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb
from corlbench import api
from corlbench.engine.batch import Batch
from helpers import SMALL


class Corridor(gym.Env):
    """It shows its step's number and a tag of its episode. Pushing hard may end it."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.array([0, self.np_random.random()])
        return self.seen, {}

    def step(self, action):
        self.seen = self.seen + np.array([1, 0])
        return self.seen, 1.0, bool(action[0] + self.np_random.normal() > 1.5), False, {}


gym.register("Corridor-v0", Corridor, max_episode_steps=7)
LOGS = {"generate": "random", "transitions": 100}
SWAY = [{"parameter": "length", "schedule": "sinusoidal", "to": 2, "period": 9}]
STREAMS = {
    "online": {"env": "Corridor-v0", "stages": [{"online": 130}, {"online": 70}]},
    "logs first": {"env": "Corridor-v0", "stages": [LOGS, {"online": 120}, LOGS, {"online": 60}]},
    "tasks": {"env": "Corridor-v0", "stages": [{"task": task, "online": 70} for task in "aba"]},
    "drift": {"kind": "drift", "env": "CartPole-v1", "episodes": 7, "stage_episodes": 3, "drift": SWAY},
}


def job_of(algorithm, strategy, stream, memory=90, **settings):
    own = {"warm_up": 20} if algorithm != "ppo" else {}
    scenario = {
        "algorithms": [{"name": algorithm, "hidden": [8], "batch_size": 8} | SMALL.get(algorithm, {}) | own | settings],
        "strategies": [{"name": strategy} | SMALL.get(strategy, {})],
        "stream": STREAMS.get(stream) if isinstance(stream, str) else stream,
        "budget": {"updates_per_stage": 4, "memory_transitions": memory},
        "engine": {"precision": "fp32"},
    }
    plan = api.make_plan(scenario, (), (), None, None, "cpu", ())
    plan.prepare(lambda *_: None)
    return plan.job(plan.scenario.combinations[0], (0, 1), "")


def trained(job, seeds=(0, 1), mode="stacked", restarting=False, watch=lambda learner: None):
    """With `restarting`, a new learner takes over from a checkpoint at every chance."""
    setup = attrs.evolve(job.setup, seeds=seeds, mode=mode)
    learner = job.method.learner(setup)

    def taken_over(old):
        watch(old)
        if not restarting:
            return old
        (new := job.method.learner(setup)).load_state_dict(old.state_dict())
        return new

    for index in range(1, len(job.stream) + 1):
        stage = job.stream.stage(index, cb.Policy(seeds, learner.act, learner.explore, episodic=learner.episodic))
        progress = iter(learner.learn(stage) or ())
        while next(progress, None) is not None:
            learner = taken_over(learner)
            progress = iter(learner.learn(stage)) if restarting else progress
        learner = taken_over(learner)
    return learner


def weights(learner):
    return {key: value for key, value in learner.state_dict()["tensors"].items() if key.endswith("/weights")}


def buffered(learner, position=0):
    return Batch.unpack(learner.state_dict()["online"]["buffer"]["held"][position][0], learner._setup.spec)


ROWS = [
    ("sac", "naive", "online"),
    ("ppo", "ewc", "online"),
    ("rlpd", "redo", "logs first"),
    ("td3bc", "return-weighted", "logs first"),
    ("iql", "packnet", "tasks"),
    ("dt", "replay", "logs first"),
    ("fql", "lwf", "online"),
    ("dt", "naive", "drift"),
    ("sac", "replay", "drift"),
    ("ppo", "continual-backprop", "drift"),
]


@pytest.mark.parametrize("row", ROWS, ids=" ".join)
def test_resuming_at_any_moment_repeats_an_unbroken_run(row):
    job = job_of(*row, **({} if row[0] == "ppo" else {"updates_per_step": 0.3}))
    unbroken, resumed = (weights(trained(job, mode="plain", restarting=again)) for again in (False, True))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("row", ROWS, ids=" ".join)
def test_a_seed_takes_no_notice_of_its_stack_mates(row):
    job = job_of(*row, **({} if row[0] == "ppo" else {"updates_per_step": 0.3}))
    together, alone = weights(trained(job, (0, 1, 2))), weights(trained(job, (1,), "plain"))
    torch.testing.assert_close({key: value[1:2] for key, value in together.items()}, alone, rtol=0, atol=2e-4)


def test_no_transition_crosses_a_reset_and_time_limits_do_not_terminate():
    rows = buffered(trained(job_of("sac", "naive", "online", memory=1000, updates_per_step=0.1)))
    assert len(rows.reward) == 200
    torch.testing.assert_close(rows.next_observation, rows.observation + torch.tensor([1, 0]))
    is_last, at_limit = rows.observation[1:, 0] == 0, rows.next_observation[:-1, 0] == 7
    ended_early = is_last & ~at_limit
    ended_early[129] = False  # the end of the stage cut it off
    assert ended_early.any() and rows.terminated[:-1][ended_early].all() and not rows.terminated[:-1][~is_last].any()
    assert rows.terminated[:-1][at_limit].mean() < 0.5


@pytest.mark.parametrize("env", ["reacher", "CartPole-v1", "Pendulum-v1"])
def test_under_drift_only_a_true_end_terminates(env):
    drift = (
        {} if env == "reacher" else {"drift": [{"parameter": "g" if "Pend" in env else "length", "to": 2, "period": 9}]}
    )
    job = job_of("sac", "naive", {"kind": "drift", "env": env, "episodes": 3, **drift}, 1000, warm_up=1000)
    rows = buffered(trained(job))
    expected = {"reacher": (rows.reward > 0).sum(), "CartPole-v1": 3, "Pendulum-v1": 0}
    assert rows.terminated.sum() == expected[env]
    assert (rows.observation[1:] != rows.next_observation[:-1]).any(1).sum() == 2


@pytest.mark.parametrize("row", [*ROWS, ("sac", "agem", "online"), ("ppo", "replay-cloning", "tasks")], ids=" ".join)
def test_the_budget_binds_the_buffer_and_the_memory_together(row):
    held = []

    def watch(learner):
        state = learner.state_dict()
        kept = int(state["memory"]["kept"][0]["lengths"].sum())
        held.append(kept + len(state["online"]["buffer"]["held"][0][0]))
        assert learner.measurements(None)["memory_transitions"][0] == held[-1]

    trained(job_of(*row, 20, **({} if row[0] == "ppo" else {"updates_per_step": 0.1})), (0,), "plain", watch=watch)
    assert 10 < max(held) <= 20


@pytest.mark.parametrize("stream", ["online", "drift"])
def test_a_short_buffer_keeps_the_latest_steps(stream):
    def rows(memory, **settings):
        job = job_of("sac", "naive", stream, memory, warm_up=1000, **settings)
        return buffered(trained(job, (0,), "plain")).observation

    everything = rows(1000)
    torch.testing.assert_close(rows(1000, buffer_steps=12), everything[-12:])
    torch.testing.assert_close(rows(12, buffer_steps=1000), everything[-12:])


def test_joint_takes_no_notice_of_a_short_buffer():
    def held(**settings):
        job = job_of("sac", "joint", "online", warm_up=1000, **settings)
        return trained(job, (0,), "plain").measurements(None)["memory_transitions"][0]

    assert held(buffer_steps=12) == held() > 180


@pytest.mark.parametrize("nats", [0.5, 1.2])
def test_the_temperature_holds_the_entropy_at_its_target(nats):
    stream = {"kind": "drift", "env": "recommender", "speed": 0, "episodes": 150}
    job = job_of("sac", "naive", stream, 1000, learning_rate=0.03, updates_per_step=4, target_entropy=nats)
    learner = trained(job, (0,), "plain")
    seen = torch.from_numpy(learner._scaler.observations(np.ones((1, 1))))
    assert learner._executor.nets(0).actor(seen).entropy.item() == pytest.approx(nats, abs=0.15)


def test_each_seed_gets_the_updates_that_its_own_steps_have_earned():
    learner = trained(job_of("sac", "naive", "drift", 1000, updates_per_step=0.5))
    steps = learner.measurements(None)["memory_transitions"]
    assert steps[0] != steps[1] and learner.state_dict()["tensors"]["critic/steps"].tolist() == list((steps - 20) // 2)


def test_half_of_rlpds_rows_are_the_logs_and_it_does_not_pretrain():
    job = job_of("rlpd", "naive", {"env": "Corridor-v0", "stages": [LOGS, {"online": 200}]}, 1000, warm_up=199)
    learner = job.method.learner(job.setup)
    assert list(learner.learn(job.stream.stage(1, None))) == []
    progress = learner.learn(job.stream.stage(2, None))
    next(progress), next(progress)
    rows = learner._source.choose(0, 0, 0, (50, 200))["rows"]
    assert (rows < learner._memory.first_new_row).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["sac", "td3bc"])
def test_exploring_draws_what_the_policy_says(name):
    job = job_of(name, "naive", "online")
    learner, seen = trained(job, (0,)), np.full((1, 4000, 2), 0.5)
    uniform = ((np.arange(4000) + 0.5) / 4000)[None, :, None]
    actions = learner.explore(seen, uniform)[0][0, :, 0]
    assert np.median(actions) == pytest.approx(learner.act(seen)[0, 0, 0], abs=1e-3)
    assert actions.std() > 0.5 if name == "sac" else actions.std() == pytest.approx(0.2, abs=0.02)


def test_discrete_actions_are_drawn_by_their_probabilities():
    job = job_of("sac", "naive", {"kind": "drift", "env": "recommender", "episodes": 60}, learning_rate=0.03)
    learner, uniform = trained(job, (0,)), ((np.arange(5000) + 0.5) / 5000)[None, :, None]
    shares = np.bincount(learner.explore(np.zeros((1, 5000), int), uniform)[0][0], minlength=5) / 5000
    seen = torch.from_numpy(learner._scaler.observations(np.ones((1, 1))))
    np.testing.assert_allclose(shares, learner._executor.nets(0).actor(seen).parameters[0], atol=1e-3)
    assert shares.max() > 0.22


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("ppo", "naive", "logs first"), "holds only for its latest policy's data"),
        (("ppo", "replay", "online"), "trains on old rows"),
        (("ppo", "agem", "drift"), "trains on old rows"),
        (("sac", "naive", "online", 0), "cannot be 0"),
        (("sac", "naive", {"stages": [{"online": 5}]}), "needs an `env`"),
        (("sac", "naive", {"env": "Corridor-v0", "stages": [{"online": 5, "shards": 2}]}), "takes only the keys"),
    ],
)
def test_refusals(row, message):
    with pytest.raises(cb.InputError, match=message):
        job_of(*row)
