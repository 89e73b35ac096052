"""The strategies on streams of tasks, against answers worked out by other means."""

import itertools

import attrs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import corlbench as cb
from corlbench.engine.memory import Memory
from corlbench.engine.task_scaling import TaskScaler
from corlbench_builtin.strategies.generative import Generator
from helpers import SPEC, STRATEGIES, TASKS, UNSCALED, algorithm, episodes, in_task, make_learner, stage_of, train

ACTIONS = (0.6, -0.6, 0.2)
PROBE = episodes(seed=9)


def lesson(task, action=None, **columns):
    """Each task wants an action of its own in the same states."""
    actions = np.full((60, 2), ACTIONS[task] if action is None else action, np.float32)
    return in_task(episodes(seed=task, actions=actions, **columns), task)


def cloner(*strategies, **setup):
    method = algorithm("bc", hidden=(32, 32), learning_rate=3e-3)
    return make_learner(method, *strategies, **{"spec": TASKS, "stages": 3, "mode": "stacked", "updates": 300} | setup)


def acts(learner, task):
    return learner.act(in_task(PROBE, task).observations[None])


@pytest.mark.parametrize("strategy", ["packnet", "separate"])
def test_earlier_tasks_are_kept_to_the_last_bit_while_later_ones_are_learned(strategy):
    learner, after = cloner(strategy, scaling=cb.Scaling()), []
    for task in range(3):
        wider = attrs.evolve(lesson(task), rewards=np.arange(60.0) * 10**task)
        train(learner, wider, first=task + 1)
        after.append(acts(learner, task))
        assert after[-1].mean() == pytest.approx(ACTIONS[task], abs=0.05)
    assert all(np.array_equal(acts(learner, task), after[task]) for task in range(3))


@pytest.mark.parametrize("strategy", ["replay", "return-weighted", "ratchet", "generative-replay", "joint"])
def test_replay_keeps_the_task_that_naive_forgets(strategy):
    def error(strategy):
        """The first task pays far less, so a ranking across tasks would drop it."""
        learner = cloner(strategy)
        train(learner, *(lesson(task, rewards=np.full(60, 10.0 * task)) for task in range(3)))
        return max(abs(acts(learner, task).mean() - ACTIONS[task]) for task in range(3))

    assert error(strategy) < 0.1 and error("naive") > 0.2


def test_packnet_gives_each_stage_an_equal_share_and_keeps_the_largest_weights():
    packnet, learner = STRATEGIES["packnet"](), cloner("packnet", updates=50)
    list(itertools.islice(blocks := learner.learn(stage_of(learner, 1, lesson(0))), 1))
    network = learner._executor.nets(0).network("actor")
    before = network.named(learner._executor.state["actor/weights"][0].clone())["mlp.layers.1.weight"].abs()
    list(blocks)
    owners = network.named(train(learner, lesson(1), lesson(2), first=2)["actor/strategy0/owner"][0])
    assert torch.bincount(owners["mlp.layers.1.weight"].flatten().long()).tolist() == [0, 342, 341, 341]
    assert before[owners["mlp.layers.1.weight"] == 1].min() > before[owners["mlp.layers.1.weight"] > 1].max()
    assert (owners["mlp.layers.1.bias"] == 1).all() and packnet.roles == ("actor",)


def test_a_separate_model_is_the_one_that_its_task_alone_would_give():
    together, alone = (make_learner("eiql", "separate", updates=60) for _ in range(2))
    train(together, lesson(0), lesson(1))
    train(alone, lesson(1), first=2)
    assert np.array_equal(acts(together, 1), acts(alone, 1))


def test_a_task_that_returns_carries_on_from_its_own_model():
    learner = cloner("separate", updates=200)
    train(learner, lesson(0), lesson(1))
    learner._setup = attrs.evolve(learner._setup, budget=cb.Budget(updates_per_stage=1))
    train(learner, lesson(0, action=-1), first=3)
    assert acts(learner, 0).mean() == pytest.approx(ACTIONS[0], abs=0.15)


@pytest.mark.parametrize("make", [lambda: cb.Critic(TASKS, (4,)), lambda: torch.nn.Sequential(torch.nn.Linear(6, 2))])
def test_each_row_uses_its_own_tasks_head(make):
    torch.manual_seed(0)
    plain = make()
    torch.manual_seed(0)
    headed = STRATEGIES["multi-head"]().adapt(cb.Part("critic", make()), TASKS).module
    bias = list(headed.parameters())[-1]
    with torch.no_grad():
        bias.view(-1, 3, 1 if isinstance(plain, cb.Critic) else 2).add_(torch.tensor([10.0, 20, 30])[:, None])
    rows = torch.cat([torch.randn(4, 3), torch.eye(3)[[2, 0, 1, 2]]], 1)
    inputs = (rows, torch.randn(4, 2)) if isinstance(plain, cb.Critic) else (rows,)
    gaps = headed(*inputs) - plain(*inputs)
    torch.testing.assert_close(gaps if len(inputs) == 2 else gaps.T, torch.tensor([[30.0, 10, 20, 30]] * 2))


def test_the_generators_loss_is_the_negative_evidence_bound():
    generator = Generator(SPEC, (), latents=2)
    with torch.no_grad():
        for parameter in generator.parameters():
            parameter.zero_()
        generator.encoder.head.bias[0, :, 0] = torch.tensor([1.0, -2, 0.1, 0])
    batch = cb.Batch(*(torch.ones(shape) for shape in [(1, 3), (1, 2), (1,), (1, 3), (1, 2), (1,)]))
    error, divergence = generator(torch.zeros(1, 2), batch)
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(
        normal(torch.tensor([1.0, -2]), torch.tensor([0.1, 0]).exp()), normal(0, 1)
    )
    assert (error.item(), divergence.item()) == pytest.approx((10, expected.sum().item()), abs=1e-4)


def test_made_up_rows_are_like_the_tasks_and_are_not_kept():
    strategy = STRATEGIES["generative-replay"](hidden=(32,), transitions=2000, actions="generator", learning_rate=0.01)
    learner = cloner(strategy, scaling=cb.Scaling())
    data = episodes([200], observations=np.random.default_rng(0).normal([50, 0, -5], [4, 1, 0.1], (201, 3)))
    train(learner, in_task(data, 0))
    next(blocks := learner.learn(stage_of(learner, 2, lesson(1))))
    made = learner.state_dict()["memory"]["table"].numpy()
    assert np.abs((made[:, :3].mean(0) - [50, 0, -5]) / [4, 1, 0.1]).max() < 0.4 and (made[:, 3] == 1).all()
    assert np.all(np.abs(made[:, :3].std(0) / [4, 1, 0.1] - 0.9) < 0.3)
    list(blocks)
    sizes = learner.measurements(None)
    generator_weights = sum(weights.numel() for weights in Generator(TASKS, (32,), 8).parameters())
    assert not len(learner.state_dict()["memory"]["table"]) and sizes["stored_bytes"] == 4 * generator_weights
    assert sizes["weights"] == (6 + 1) * 32 + 33 * 32 + 33 * 2


@pytest.mark.parametrize("strategy", ["packnet", "separate", "multi-head", "generative-replay", "ratchet"])
@pytest.mark.parametrize("stop", [(2, 50), (2, 100), (3, 110)])
def test_resuming_repeats_an_unbroken_run(strategy, stop):
    def fresh():
        return make_learner("bc", strategy, spec=TASKS, updates=110, seeds=(0, 1), mode="stacked", scaling=cb.Scaling())

    unbroken, resumed = fresh(), fresh()
    stages = [stage_of(unbroken, index, lesson(task)) for index, task in enumerate((0, 1, 0), 1)]
    for stage in stages:
        for step in unbroken.learn(stage):
            if (stage.index, step) == stop:
                resumed.load_state_dict(unbroken.state_dict())
    for stage in stages[stop[0] - 1 :]:
        list(resumed.learn(stage))
    torch.testing.assert_close(resumed.state_dict()["tensors"], unbroken.state_dict()["tensors"], rtol=0, atol=0)


def test_ratchet_judges_data_against_its_own_task():
    learner, lengths = cloner("ratchet", memory=400), [10] * 12

    def stage(task, action, reward):
        data = episodes(lengths, seed=int(reward) + 100)
        return in_task(attrs.evolve(data, actions=action + data.actions / 20, rewards=data.rewards + reward), task)

    train(learner, stage(0, 0.6, 0), stage(1, -0.6, 50))
    held = acts(learner, 0)
    train(learner, stage(0, -0.6, -5), first=3)
    assert np.array_equal(acts(learner, 0), held)
    train(learner, stage(0, 0, 5), first=4)  # better, though far below the other task's
    assert [acts(learner, task).mean() for task in (0, 1)] == pytest.approx([0, -0.6], abs=0.08)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(1, 9), min_size=1, max_size=4)), min_size=1, max_size=5),
    st.integers(0, 40),
)
def test_no_task_is_cut_short_while_another_holds_more(stages, budget):
    memory, scaler = Memory((0,), TASKS, "cpu"), TaskScaler(TASKS, UNSCALED)
    for index, (task, lengths) in enumerate(stages, 1):
        memory.open_stage(index, in_task(episodes(lengths), task), scaler, task)
        pool = memory.pool(0, None)
        offered = np.bincount(pool.tasks, pool.lengths, 3)
        memory.close_stage([pool.tasks + pool.lottery()], cb.Budget(memory_transitions=budget))
        held = memory.state_dict()["table"][:, 3:6].sum(0).numpy()
        assert held.sum() == min(budget, offered.sum()) and np.all((held == offered) | (held >= held.max() - 1))


def test_each_task_is_scaled_by_its_own_data():
    first, second = episodes(seed=1), episodes(seed=2)
    moved = attrs.evolve(
        second, observations=1e3 * second.observations.astype(float) + 1e6, rewards=second.rewards / 50
    )
    learners = [make_learner("iql", "replay", spec=TASKS, scaling=cb.Scaling()) for _ in range(2)]
    weights = [train(own, first, data)["critic/weights"] for own, data in zip(learners, (second, moved), strict=True)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
