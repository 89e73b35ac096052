import itertools

import attrs
import pytest
import torch

import corlbench as cb
from helpers import ALGORITHMS, SPEC, STRATEGIES, algorithm, episodes, make_learner, tensors, train

PENALTIES = ["ewc", "si", "rwalk", "mas", "l2", "lwf", "replay-cloning"]
PARTS = ("actor", "critic", "value")


def movement(strategy, updates=40):
    """How far each part's outputs on the first stage's data move in the second stage."""
    learner = make_learner(algorithm("iql", learning_rate=3e-3), strategy, updates=updates, mode="stacked")
    first = episodes(seed=1)
    observation, action = torch.tensor(first.observations[first.observation_of_step]), torch.tensor(first.actions)
    outputs = []
    for index, data in enumerate([first, episodes(seed=2, rewards=first.rewards + 3)], 1):
        train(learner, data, first=index)
        nets = learner._executor.nets(0)
        outputs.append([nets.actor(observation).mean, nets.critic(observation, action), nets.value(observation)])
    return {part: (after - before).norm().item() for part, before, after in zip(PARTS, *outputs, strict=True)}


@pytest.fixture(scope="module")
def unprotected():
    return movement("naive")


def test_a_setting_may_have_the_name_of_a_hook():
    strategy = attrs.make_class("Own", ["noise", "step", "rows", "schedule"], (cb.Strategy,), slots=True)(1, 2, 3, 4)
    torch.testing.assert_close(train(make_learner("bc", strategy)), train(make_learner("bc")))


PAIRED_HERE = [name for name in ALGORITHMS if name not in ("sac", "fql", "dt")]
"""test_every_combination.py tries the others with each strategy."""


@pytest.mark.parametrize(("name", "strategy"), list(itertools.product(PAIRED_HERE, STRATEGIES)))
def test_every_pair_trains_or_is_refused_for_a_true_reason(name, strategy):
    if name == "bc" and strategy in ("replay", "replay-cloning"):
        with pytest.raises(cb.InputError, match="needs Q values, and the algorithm has no critic"):
            make_learner(name, STRATEGIES[strategy](rank="q"))
    elif strategy in ("ewc", "mas"):
        strategy = STRATEGIES[strategy](samples=8)
    learner = make_learner(name, strategy, updates=2)
    start = tensors(learner)["actor/weights"]
    assert not torch.equal(train(learner)["actor/weights"], start)
    assert not learner.diverged()


@pytest.mark.parametrize("name", PENALTIES)
def test_strength_zero_is_naive(name):
    naive, idle = train(make_learner("iql")), train(make_learner("iql", STRATEGIES[name](strength=0)))
    torch.testing.assert_close({key: idle[key] for key in naive}, naive, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", PENALTIES)
def test_a_large_strength_holds_every_part(name, unprotected):
    held = movement(STRATEGIES[name](strength=1e6))
    for part in PARTS:
        assert held[part] < 0.5 * unprotected[part], part


def test_roles_choose_what_is_held(unprotected):
    held = movement(STRATEGIES["l2"](strength=1e6, roles=("actor",)))
    assert held["actor"] < 0.1 * unprotected["actor"]
    assert held["critic"] == pytest.approx(unprotected["critic"], rel=1e-4)


def test_targets_and_temperatures_are_never_regularised():
    state = tensors(make_learner("sac-n", "ewc"))
    assert sorted(key for key in state if key.endswith("anchor")) == [
        "actor/strategy0/anchor",
        "critic/strategy0/anchor",
    ]


def test_after_step_sees_the_unpenalised_gradient_and_the_actual_step():
    @attrs.frozen
    class Watcher(cb.Strategy):
        def init(self, part):
            return {"gradient": torch.zeros_like(part.weights), "change": torch.zeros_like(part.weights)}

        def penalty(self, part, state):
            return 1000 * part.weights.sum()

        def after_step(self, part, state, gradient, change):
            return {"gradient": gradient, "change": change}

    watched = train(make_learner("bc", Watcher(), updates=1), episodes())
    plain = train(make_learner("bc", updates=1), episodes())
    torch.testing.assert_close(watched["actor/strategy0/gradient"], 10 * plain["actor/momentum"])
    torch.testing.assert_close(watched["actor/strategy0/change"], torch.full_like(plain["actor/weights"], -3e-4))


def test_the_memorys_gradient_is_zero_at_first_and_then_that_of_the_old_data():
    @attrs.frozen
    class OnlyMemory(STRATEGIES["agem"]):
        def gradient(self, part, state, gradient):
            return part.step.memory.gradient(part.name)

    old, new = (episodes(actions=torch.full((60, 2), action).numpy()) for action in (0.5, -0.5))
    learner = make_learner(algorithm("bc", learning_rate=0.01), OnlyMemory(), updates=100, memory=60)
    start = tensors(learner)["actor/weights"]
    assert torch.equal(train(learner, old)["actor/weights"], start)
    train(learner, new, first=2)
    assert learner.act(old.observations[None]).mean() == pytest.approx(0.5, abs=0.05)


def test_restarts_blend_in_fresh_weights_and_reset_the_target_and_optimiser():
    def restarted(strategy):
        learner = make_learner(algorithm("iql", learning_rate=1e-12, polyak=0), strategy, updates=3)
        return tensors(learner)["critic/weights"], train(learner)

    start, fresh = restarted("scratch")
    _, blended = restarted(STRATEGIES["shrink-perturb"](keep=0.6))
    assert (fresh["critic/weights"] - start).abs().mean() > 0.05
    torch.testing.assert_close(blended["critic/weights"], 0.6 * start + 0.4 * fresh["critic/weights"])
    torch.testing.assert_close(blended["critic/target"], blended["critic/weights"])
    assert blended["critic/steps"].item() == 3


@pytest.mark.parametrize(
    ("strategies", "options", "reason"),
    [
        (("replay", "joint"), {}, "only one memory"),
        (("packnet",), {"spec": SPEC}, "must be told the task"),
        (("packnet", "separate"), {}, "choose each task's weights"),
        (("replay",), {"memory": None}, "needs a memory"),
        ((STRATEGIES["ewc"](roles=("value",)),), {}, "acts on value, and the algorithm has none"),
    ],
)
def test_refusals(strategies, options, reason):
    with pytest.raises(cb.InputError, match=reason):
        make_learner("td3bc", *strategies, **options)
