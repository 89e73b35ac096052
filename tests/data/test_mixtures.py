"""Generated data from several behaviours, or with random actions."""

import numpy as np
import pytest

import corlbench as cb
import corlbench_builtin.streams  # noqa: F401 - it registers the environments
from corlbench.api import make_plan


def push(*_):
    return [0.5]


def generated(behaviour, size=4000, **settings):
    return cb.data.GeneratedData("corlbench/Gamble-v0", behaviour, size, **settings)


def test_each_behaviour_has_its_share_of_every_stretch():
    data = generated({f"{__name__}:push": 0.25, "random": 0.75}).episodes(lambda *_: None)
    is_pushed = (data.actions.reshape(400, 10) == 0.5).all(1)
    assert is_pushed.reshape(20, 20).sum(1).tolist() == [5] * 20


def test_random_actions_replace_their_share_of_steps_and_make_other_data():
    actions = generated(push, random_actions=0.4).episodes(lambda *_: None).actions
    replaced = actions[actions != 0.5]
    assert len(replaced) / len(actions) == pytest.approx(0.4, abs=0.03)
    assert np.quantile(replaced, [0.25, 0.75]) == pytest.approx([-0.5, 0.5], abs=0.07)
    assert generated(push, random_actions=0.4).dataset != generated(push).dataset


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"generate": {"random": 0.2}}, "item 1: generate: .* must sum to 1"),
        ({"generate": {"random": "all"}}, "needs a share above 0"),
        ({"generate": {"random": 0.5, "medum": 0.5}}, "'medum'"),
        ({"generate": "random", "random_actions": 40}, "random_actions"),
    ],
)
def test_bad_shares_are_refused(stage, message):
    scenario = {"algorithms": ["bc"], "stream": {"env": "Pendulum-v1", "stages": [stage | {"transitions": 400}]}}
    with pytest.raises(cb.InputError, match=message):
        make_plan(scenario, (), (), None, None, "cpu", ())
