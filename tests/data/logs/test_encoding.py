"""Categories, gaps and lists of actions, from a log to what a learner gets."""

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer

import corlbench as cb
from commands import command
from log_helpers import read, stream_of

SMALL = {"seeds": 1, "algorithms": ["bc"], "budget": {"updates_per_stage": 5}, "training": {"hidden": [8]}}


def decisions(**columns):
    return {
        "data": pd.DataFrame({"obs_kind": "a", "obs_level": [1.0, 2, 6], "action": 0.5, "reward": 1} | columns),
        "episodes": "rows",
    }


def rows_of(stream, stage):
    return stream._episodes(stage).observations[::2].tolist()


def test_categories_are_one_hot_and_gaps_are_filled_from_the_first_stage_and_flagged():
    first = decisions(obs_kind=["Web", "shop", "WEB "], obs_level=[1, np.nan, 4])
    later = decisions(obs_kind=["app", "web", "Shop"], obs_level=[np.nan, 90, 70])
    alone, both = stream_of(first), stream_of(first, later)
    spare = [0] * 5
    assert rows_of(both, 1) == [[0, 1, 0, *spare, 1, 0], [1, 0, 0, *spare, 2.5, 1], [0, 1, 0, *spare, 4, 0]]
    assert rows_of(both, 2) == [[0, 0, 1, *spare, 2.5, 1], [0, 1, 0, *spare, 90, 0], [1, 0, 0, *spare, 70, 0]]
    assert both.shortened(both.prepare(print), 1) == alone.prepare(print)  # so the first stage is not trained again


def test_numbers_can_be_categories_and_yes_and_no_are_numbers():
    stream = stream_of(
        decisions(obs_kind=[7001, 20, 7001.0], obs_level=["yes", "No", "yes"]) | {"columns": {"category": "obs_kind"}}
    )
    assert [[*row[:2], row[-1]] for row in rows_of(stream, 1)] == [[0, 1, 1], [1, 0, 0], [0, 1, 1]]


def test_a_category_is_one_in_any_unicode_form():
    assert (
        rows_of(stream_of(decisions(obs_kind=["café", "cafe\u0301", "ｃａｆé"], obs_level=0)), 1)[1:]
        == [[1, *[0] * 8]] * 2
    )


@pytest.mark.parametrize("pattern", ["{} °C", "${}", "{}%"])
def test_readings_with_a_unit_do_not_become_categories_unasked(pattern):
    stage = decisions(obs_kind=[pattern.format(n / 2) for n in range(30)], obs_level=0)
    with pytest.raises(cb.InputError, match="'obs_kind' holds numbers with a unit"):
        stream_of(stage)
    assert np.sum(rows_of(stream_of(stage | {"columns": {"category": "obs_kind"}}), 1)) == 30


def test_what_cannot_be_encoded_is_refused():
    with pytest.raises(cb.InputError, match="'obs_kind' holds numbers in one stage and categories in another"):
        stream_of(decisions(), decisions(obs_kind=3))
    with pytest.raises(cb.InputError, match="'obs_kind' has more than 256 categories"):
        stream_of(decisions(obs_kind=[f"user{n}" for n in range(300)], obs_level=0))
    with pytest.raises(cb.InputError, match="row 1, column 'obs_level': it is empty or NaN, and the environment's"):
        stream_of(decisions(obs_kind=0, obs_level=[0, np.nan, 0], obs_speed=0), env="Pendulum-v1")


def test_columns_chosen_by_a_pattern_line_up_between_files():
    stage = decisions(obs_kind=[7, 8, 9]) | {"columns": {"observation": "obs_*"}}
    stream = stream_of(stage, stage | {"data": stage["data"].iloc[:, ::-1]})
    assert rows_of(stream, 1) == rows_of(stream, 2)


@pytest.mark.parametrize(
    ("logged", "stated", "allowed"),
    [
        ({"action": [10, 40, 15]}, None, [10, 15, 40]),
        ({"action": np.tile(np.float32([9.99, 4.5, 12]), 20), "obs_level": 0}, None, [4.5, 9.99, 12]),
        ({"action": ["stay", "Call", "call"]}, None, ["Call", "stay"]),
        ({"action": [0.5, 0.5, 2]}, {"choices": [2, 0.5, 7]}, [2, 0.5, 7]),
        ({"action": [[0, 1], [1, 0], [0, 1]]}, None, [[0, 1], [1, 0]]),
        ({"action": [[0, 5], [1, 5], [0, 7]]}, {"choices": [[0, 1], [5, 7]]}, [[0, 5], [0, 7], [1, 5], [1, 7]]),
    ],
)
def test_a_learner_picks_from_the_allowed_actions(logged, stated, allowed):
    stream = stream_of(decisions(**logged), **({"actions": stated} if stated else {}))
    encoding = stream._spaces[1]

    def values(numbers):
        return encoding.choices.in_words(encoding.decode(numbers, np)).tolist()

    assert stream.spec.action_space == gym.spaces.Discrete(len(allowed))
    assert values(np.arange(len(allowed))) == allowed
    assert str(values(stream._episodes(1).actions)[1]).removesuffix(".0") == str(logged["action"][1])


def test_an_action_outside_the_stated_list_is_refused():
    with pytest.raises(cb.InputError, match="its actions include 3, but the allowed ones are 1, 5"):
        stream_of(decisions(action=[1, 3, 5]), actions={"choices": [1, 5]})


def test_categories_and_gaps_survive_an_import(tmp_path):
    stage = decisions(obs_kind=["b", "a", "b"], obs_level=[1, np.nan, 4], action=["go", "stop", "go"])
    stage["data"].to_csv(tmp_path / "offers.csv")
    assert command("data", "import", tmp_path / "offers.csv", "--episodes", "rows").returncode == 0
    imported, direct = stream_of({"minari": "logs/offers-v0"}), stream_of(stage)
    assert rows_of(imported, 1) == rows_of(direct, 1) and imported.encoding == direct.encoding


def test_too_many_short_episodes_are_refused_by_import(tmp_path):
    decisions(obs_level=np.arange(30_000))["data"].to_csv(tmp_path / "many.csv")
    done = command("data", "import", tmp_path / "many.csv", "--episodes", "rows")
    assert done.returncode == 2 and "for its 30,000 short episodes" in done.stderr


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_with_free_text_and_several_discrete_actions_trains(tmp_path):
    seen = {"facing": np.arange(4), "goal": ["up"] * 4, "speed": np.ones((4, 1), np.float32)}
    ends = {"terminations": np.arange(3) == 2, "truncations": np.zeros(3, bool)}
    buffer = EpisodeBuffer(observations=seen, actions=np.array([[0, 2], [1, 1], [1, 0]]), rewards=np.ones(3), **ends)
    space = {"facing": gym.spaces.Discrete(4), "goal": gym.spaces.Text(5), "speed": gym.spaces.Box(0, 1)}
    spaces = {"observation_space": gym.spaces.Dict(space), "action_space": gym.spaces.MultiDiscrete([2, 3])}
    minari.create_dataset_from_buffers("wordy-v0", [buffer, buffer], **spaces)
    folder = cb.data.MinariData("wordy-v0").folder
    assert "'goal' holds text, and is left out" in read(folder).notes[0]
    assert read(folder, columns={"observation": "speed"}).episodes.observations.shape == (8, 1)
    with pytest.raises(cb.InputError, match="time_limit: this format fixes"):
        read(folder, time_limit=3)
    cb.run(SMALL | {"stream": {"stages": [{"minari": "wordy-v0"}]}}, tmp_path, workers=1)
    assert cb.load_policy(tmp_path)({"facing": 1, "speed": [0.5]}) in spaces["action_space"]


class Lamps(gym.Env):
    """Each lamp pays 1 if its switch is as the observation asks."""

    observation_space, action_space = gym.spaces.MultiBinary(2), gym.spaces.MultiBinary(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(2, size=2)
        return self.wanted, {}

    def step(self, action):
        reward = float((action == self.wanted).sum())
        return self.reset()[0], reward, False, False, {}


def test_an_environment_with_switches_and_no_time_limit(tmp_path):
    gym.register("Lamps-v0", Lamps)
    stream = {"env": "Lamps-v0", "stages": [{"generate": "random", "transitions": 500}]}
    scenario = SMALL | {
        "algorithms": [{"name": "iql", "discount": 0, "polyak": 0.2, "learning_rate": 0.02}],
        "stream": stream,
    }
    with pytest.raises(cb.InputError, match=r"has no time limit.*max_episode_steps = 100"):
        cb.run(scenario, tmp_path, workers=1)
    changes = {"stream.env": {"id": "Lamps-v0", "max_episode_steps": 10}, "budget.updates_per_stage": 200}
    assert cb.run(scenario, tmp_path, set=changes, workers=1).leaderboard["lst"][0] == 20
