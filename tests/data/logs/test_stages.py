import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corlbench as cb
from log_helpers import pendulum, read, stream_of, table

WEEKS = table([2] * 6, [True] * 6)  # from Wednesday 10 January, five days apart


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ({"time": "week"}, [[0], [1, 2], [3], [4, 5]]),
        ({"time": "7d"}, [[0, 1], [2], [3, 4], [5]]),
        ({"time": "2 weeks"}, [[0, 1, 2], [3, 4, 5]]),
        ({"time": "month"}, [[0, 1, 2, 3, 4], [5]]),
        ({"episodes": 4}, [[0, 1, 2, 3], [4, 5]]),
        ({"column": "batch"}, [[1, 4], [2, 5], [0, 3]]),
        ({"column": "site"}, [[0, 2, 4], [1, 3, 5]]),
        ({"column": "day"}, [[1, 3, 5], [0, 2, 4]]),
    ],
)
def test_splits(split, expected):
    labels = {"batch": ["w10", "w2", "W9"], "site": ["north", "east"], "day": ["3 Feb 2024", "20 Jan 2024"]}
    log = WEEKS.assign(**{name: [own[e % len(own)] for e in WEEKS["episode"]] for name, own in labels.items()})
    loaded = read(log, columns={"group": split["column"]} if "column" in split else {})
    assert [piece.tolist() for piece in cb.data.Split(**split).stages(loaded)] == expected


@given(st.lists(st.integers(1, 6), min_size=1, max_size=12), st.data())
def test_taking_episodes_keeps_each_one_whole(lengths, data):
    episodes = read(table(lengths, [True] * len(lengths))).episodes
    numbers = data.draw(st.lists(st.sampled_from(range(len(lengths))), min_size=1))
    one_by_one = cb.Episodes.join([episodes[number : number + 1] for number in numbers])
    assert episodes.take(np.array(numbers)).arrays().keys() == one_by_one.arrays().keys()
    assert episodes.take(np.array(numbers)).content_hash() == one_by_one.content_hash()


def test_held_out_episodes_never_reach_the_learner_even_when_data_comes_twice():
    log = table([3] * 10, [True] * 10)
    stream = stream_of({"data": log}, {"data": log}, holdout=0.3)
    held = stream._scoring.estimator.evidence.held
    scored = (held.observations[held.starts + np.arange(len(held)), 0] // 100).tolist()
    trained = {episode for index in (1, 2) for episode in stream.stage(index, None).episodes.observations[:, 0] // 100}
    assert (len(scored), len(trained), trained.intersection(scored)) == (3, 7, set())


def test_named_columns_line_up_between_files():
    named = WEEKS.rename(columns={"obs_0": "obs_height", "obs_1": "obs_speed"})
    stream = stream_of({"data": named}, {"data": named.iloc[:, ::-1]})
    assert stream.stage(1, None).episodes.content_hash() == stream.stage(2, None).episodes.content_hash()
    with pytest.raises(cb.InputError, match="item 2: its observations are height, tilt, but the first stage's are"):
        stream_of({"data": named}, {"data": named.rename(columns={"obs_speed": "obs_tilt"})})


def test_action_spaces_without_an_environment():
    def space(*actions, **keys):
        return stream_of(
            *({"data": WEEKS.assign(action_0=np.resize(own, 12))} for own in actions), **keys
        ).spec.action_space

    assert space([0, 2, 1]) == gym.spaces.Discrete(3)
    assert space([0, 2, 1], actions={"choices": 5}) == gym.spaces.Discrete(5)
    assert space([0, 2, 1], actions={"low": -1, "high": 4}) == gym.spaces.Box(-1, 4, (1,))
    assert space([1000, 1002], [1001]) == gym.spaces.Discrete(3, start=1000)
    assert space([-1.97, 1.93], [0.5, 6.95]) == gym.spaces.Box(-1.97, 1.93, (1,))  # later stages have no say


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        ("HalfCheetah-v5", {}, r"observations have the shape \(3,\), but the environment's have \(17,\)"),
        ("Pendulum-v1", {"actions": np.zeros((40, 2))}, r"actions have the shape \(2,\)"),
        ("Pendulum-v1", {"actions": np.full((40, 1), 70)}, "100% of its actions, which span 70 to 70, lie outside"),
    ],
)
def test_a_log_that_does_not_match_the_environment_is_refused(tmp_path, env, changes, message):
    np.savez(tmp_path / "week.npz", **pendulum(2, steps=20) | changes)
    with pytest.raises(cb.InputError, match=rf"stages: item 1: .*week\.npz: .*{message}"):
        stream_of({"file": tmp_path / "week.npz"}, env=env)


def test_columns_fill_a_dict_space_by_name():
    space = gym.spaces.Dict({"position": gym.spaces.Box(-9, 9, (2,)), "gear": gym.spaces.Discrete(2)})
    columns = {"obs_position_1": [5, 6], "obs_gear": [1, 0], "obs_position_0": [3, 4], "action": [0, 1]}
    log = read(pd.DataFrame(columns | {"reward": [0, 0], "terminated": [0, 1]}))
    fitted = cb.data.fitted(log, cb.Spec(space, gym.spaces.Discrete(2)), "its")
    assert fitted.observations[0].tolist() == gym.spaces.flatten(space, {"position": [3, 5], "gear": 1}).tolist()
    with pytest.raises(cb.InputError, match="its actions include 1, but"):
        cb.data.fitted(log, cb.Spec(space, gym.spaces.Discrete(1)), "its")


def test_many_actions_beyond_the_bounds_are_other_units_and_a_few_are_clipped_aloud(caplog):
    def log(beyond):
        return pendulum(1, steps=100) | {"actions": np.where(np.arange(100) < beyond, 3.5, 1.0)[:, None]}

    with pytest.raises(cb.InputError, match=r"45% of its actions.*other units.*clip_actions"):
        stream_of({"data": log(45)}, env="Pendulum-v1")
    stream = stream_of({"data": log(45), "clip_actions": True}, env="Pendulum-v1")
    assert stream.stage(1, None).episodes.actions.max() == 2 and "clipped" not in caplog.text
    stream_of({"data": log(3)}, env="Pendulum-v1")
    assert "3.00% of its actions lie beyond the bounds, and are clipped" in caplog.text


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-8, 0), (1, 1e9)])
def test_a_break_between_rows_is_found_in_any_units(factor, offset):
    columns = pendulum(2, steps=10) | {"timeouts": np.arange(20) == 19}
    for name in ("observations", "next_observations"):
        columns[name] = columns[name].astype(float) * factor + offset
    assert read(columns).episodes.lengths.tolist() == [10, 10]
