"""Random episodes, written in every layout that people use, read back as they were."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corlbench as cb
from log_helpers import read


@st.composite
def episodes(draw):
    """Each one walks slowly from a start of its own, and no step pays nothing."""
    lengths = np.array(draw(st.lists(st.integers(2, 6), min_size=2, max_size=6)))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    starts = np.repeat(100.0 * np.arange(len(lengths)), lengths + 1)
    observations = (starts[:, None] + random.random((len(starts), 2))).round(4)
    actions, rewards = random.normal(size=(lengths.sum(), 1)).round(4), random.uniform(0.1, 2, lengths.sum()).round(4)
    return cb.Episodes(observations, actions, rewards, lengths, random.random(len(lengths)) < 0.5)


def by_step(data):
    at, last = data.observation_of_step, np.isin(np.arange(data.transitions), data.starts + data.lengths - 1)
    columns = {"episode": data.episode_of_step, "step": np.arange(data.transitions) - data.starts[data.episode_of_step]}
    columns |= {f"obs_{n}": data.observations[at, n] for n in (0, 1)}
    columns |= {f"next_obs_{n}": data.observations[at + 1, n] for n in (0, 1)}
    ended = data.terminated[data.episode_of_step]
    columns |= {
        "action": data.actions[:, 0],
        "reward": data.rewards,
        "terminated": last & ended,
        "truncated": last & ~ended,
    }
    return pd.DataFrame(columns)


def flags_alone(data, _):
    return by_step(data).drop(columns=["episode", "step"])


def start_flags(data, _):
    table = by_step(data)
    return table.assign(is_first=table["step"] == 0).drop(columns=["episode", "step", "truncated"])


def inverted_flags(data, _):
    table = by_step(data)
    return table.assign(not_terminal=~table.pop("terminated")).drop(columns="truncated")


def unbroken_runs(data, _):
    return by_step(data).drop(columns=["episode", "step", "truncated"])


def steps_alone(data, _):
    return by_step(data).drop(columns=["episode", "truncated"])


def shuffled(data, _):
    return by_step(data).sample(frac=1, random_state=0)


def two_id_columns(data, _):
    table = by_step(data)
    device, run = divmod(table.pop("episode"), 2)
    return table.assign(device=device, run=run).sample(frac=1, random_state=0), {
        "columns": {"episode": ["device", "run"]}
    }


def ids_that_restart(data, _):
    return by_step(data).eval("episode = episode % 2"), {"ids_restart": True}


def next_step_autoreset(data, _):
    table = flags_alone(data, _)
    ends, following = data.starts[1:] - 1, table.iloc[data.starts[1:]]
    resets = pd.DataFrame({"action": 0.5, "reward": 0.0, "terminated": False, "truncated": False}, index=ends + 0.5)
    resets[["obs_0", "obs_1"]] = table.iloc[ends][["next_obs_0", "next_obs_1"]].to_numpy()
    resets[["next_obs_0", "next_obs_1"]] = following[["obs_0", "obs_1"]].to_numpy()
    return pd.concat([table, resets]).sort_index()


def cut_at_indices(data, folder):
    arrays = {"obs": data.observations, "acts": data.actions, "rews": data.rewards, "terminal": data.terminated}
    np.savez(folder / "log.npz", indices=data.starts[1:], **arrays)
    return folder / "log.npz"


def one_more_observation_than_flags(data, _):
    flags = by_step(data)[["terminated", "truncated"]]
    return {"observations": data.observations, "actions": data.actions, "rewards": data.rewards, **flags}


def a_file_for_each_episode(data, folder):
    for number in range(len(data)):
        one = data[number : number + 1]
        arrays = {"obs": one.observations, "action": one.actions, "reward": one.rewards}
        np.savez(folder / f"{number * 5}.npz", terminated=by_step(one)["terminated"], **arrays)
    return folder


def json_lines(data, folder):
    rows = by_step(data).to_dict("records")
    for row in rows:
        row["obs"], row["next_obs"] = ([row.pop(f"{name}_{n}") for n in (0, 1)] for name in ("obs", "next_obs"))
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "log.jsonl"


def parquet_parts(data, folder):
    table = shuffled(data, folder)
    for part in range(3):
        table[part::3].to_parquet(folder / f"part-{part}.parquet", index=False)
    (folder / "_SUCCESS").touch()
    return folder


def pattern_of_csv_files(data, folder):
    table = by_step(data).drop(columns="step")
    table[:3].to_csv(folder / "week 9.csv")
    table[3:].iloc[:, ::-1].to_csv(folder / "week 10.csv", sep=";")
    (folder / "other.csv").write_text("not a log")
    return folder / "week *.csv"


LAYOUTS = [flags_alone, start_flags, inverted_flags, unbroken_runs, steps_alone, shuffled, two_id_columns]
LAYOUTS += [ids_that_restart, next_step_autoreset, cut_at_indices, one_more_observation_than_flags]
LAYOUTS += [a_file_for_each_episode, json_lines, parquet_parts, pattern_of_csv_files]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(episodes())
def test_episodes_come_back_as_they_were(tmp_path_factory, layout, data):
    written = layout(data, tmp_path_factory.mktemp("log"))
    source, options = written if isinstance(written, tuple) else (written, {})
    found = read(source, **options).episodes.arrays()
    assert found.keys() == data.arrays().keys()
    for name, expected in data.arrays().items():
        np.testing.assert_array_equal(found[name], expected, name)


@settings(max_examples=15)
@given(episodes(), st.integers(1, 5))
def test_a_series_cut_into_episodes_loses_no_step(data, most):
    rows = by_step(data)[["obs_0", "obs_1", "action", "reward"]]
    whole, cut = (read(rows, episodes=option).episodes for option in ("series", most))
    assert whole.lengths.tolist() == [len(rows) - 1] and set(cut.lengths[:-1]) <= {most} and not cut.terminated.any()
    np.testing.assert_array_equal(cut.observations[cut.observation_of_step + 1], whole.observations[1:])
    assert cut.returns.sum() == pytest.approx(rows["reward"].sum())


@settings(max_examples=15)
@given(episodes())
def test_each_row_can_be_an_episode_whatever_else_marks_them(data):
    found = read(by_step(data), episodes="rows").episodes
    assert found.terminated.all() and found.returns.tolist() == data.rewards.tolist()
    np.testing.assert_array_equal(found.observations[::2], data.observations[data.observation_of_step])
