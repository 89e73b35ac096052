"""Logs that a guess would misread give the right episodes, or an error with the option that settles it."""

import re

import numpy as np
import pandas as pd
import pytest

import corlbench as cb
from log_helpers import read, table


def refused(message, source, **options):
    with pytest.raises(cb.InputError, match=re.escape(message)):
        read(source, **options)


def plain(rows, **columns):
    counted = np.arange(rows, dtype=float)
    return pd.DataFrame({"obs": counted, "action": np.sin(counted), "reward": 1.0} | columns)


def stage_sizes(log, **split):
    return list(map(len, cb.data.Split(**split).stages(log)))


def test_a_shared_prefix_does_not_make_a_column_an_action_or_a_reading():
    log = read(table().assign(action_mask_0=1, action_mask_1=0))
    assert (log.columns["action"], log.columns["unused"]) == (["action_0"], ["action_mask_0", "action_mask_1"])
    refused("(--column action=action_0)", table().assign(action_source=1))
    refused("(--column observation=obs_0,obs_1)", table().assign(obs_is_pad=False))


def test_a_terminal_flag_that_stays_on_at_a_goal_ends_nothing():
    at_goal = np.isin(np.arange(24), range(8, 12))
    log = plain(24, obs=np.arange(24) + 50.0 * (np.arange(24) >= 12), reward=1.0 * at_goal, terminals=at_goal)
    log["timeouts"] = np.arange(24) % 12 == 11
    assert read(log).episodes.returns.tolist() == [4, 0]
    assert read(log, columns={"terminated": "terminals"}).episodes.returns.tolist() == [1, 1, 1, 1, 0]


def test_one_step_episodes_in_a_row_are_still_episodes():
    log = plain(
        12, obs=[0, 0.1, 0.2, 9, -7, 5, 5.1, 5.2, 5.3, -3, -3.1, -3.2], terminals=np.isin(range(12), [2, 3, 4, 8])
    )
    assert len(read(log.assign(timeouts=np.arange(12) == 11)).episodes) == 5


def test_reset_rows_are_found_without_next_observations_but_unpaid_first_steps_are_kept():
    ends = np.arange(19) % 5 == 3
    log = plain(19, terminated=ends, reward=np.where(np.roll(ends, 1) & (np.arange(19) > 0), 0.0, 1.0))
    assert read(log).episodes.lengths.tolist() == [4] * 4
    assert read(log.assign(reward=1.0 * ends)).episodes.lengths.tolist() == [4, 5, 5, 5]


@pytest.mark.parametrize("name", ["episode_starts", "begins"])
def test_start_flags_are_not_taken_for_ends(name):
    log = plain(9, **{name: np.isin(range(9), [0, 4, 6])})
    refused(f"(--column start={name})", log, columns={"truncated": name})
    assert read(log, columns={"start": name}).episodes.returns.tolist() == [4, 2, 3]


def test_an_inverted_flag_is_not_taken_for_a_plain_one():
    refused("Map it as not_terminated", plain(4, not_done=[1, 0, 1, 0]), columns={"terminated": "not_done"})


def test_a_time_limit_holds_whatever_marks_the_ends():
    log = plain(30, terminated=np.arange(30) % 10 == 9)
    assert read(log).episodes.terminated.all()
    for source in (log, log.drop(columns="terminated"), log.assign(episode=np.arange(30) // 10)):
        episodes = read(source, time_limit=10).episodes
        assert (episodes.returns.tolist(), episodes.terminated.any()) == ([10] * 3, False)
    refused("row 6: it goes on beyond the time_limit of 7", log.assign(episode=np.arange(30) // 10), time_limit=7)


def test_a_date_beside_a_time_of_day():
    log = plain(6, episode=[0, 0, 1, 1, 2, 2], date=np.repeat(["2025-05-05", "2025-05-12", "2025-05-13"], 2))
    log["time"] = ["9:00", "9:05"] * 3
    assert stage_sizes(read(log), time="week") == [1, 2]
    assert str(read(log).episodes.times.astype("M8[s]")[1]) == "2025-05-12T09:00:00"
    with pytest.raises(cb.InputError, match="its times are not dates"):
        stage_sizes(read(log.drop(columns="date")), time="week")
    refused("'May 5' is not a date or a time", log.drop(columns="time").assign(date="May 5"))


@pytest.mark.parametrize("as_text", [False, True])
def test_days_are_the_logs_own(as_text):
    starts = pd.date_range("2025-02-03 07:00", periods=4, freq="12h", tz="Pacific/Auckland").repeat(2)
    times = starts + pd.to_timedelta([0, 1] * 4, "min")
    assert stage_sizes(
        read(plain(8, episode=np.arange(8) // 2, time=times.astype(str) if as_text else times)), time="day"
    ) == [2, 2]


@pytest.mark.parametrize("ids", [np.arange(48) // 8 % 2, np.arange(48) % 2], ids=["in turn", "side by side"])
def test_ids_that_restart_each_day(ids):
    times = pd.Timestamp("2025-05-05") + pd.to_timedelta(np.arange(48) // 16 * 24 * 60 + np.arange(48) % 16 + 1, "min")
    log = plain(48, episode=ids, time=times)
    refused("set ids_restart = true", log)
    assert stage_sizes(read(log, ids_restart=True), time="day") == [2, 2, 2]
    assert len(read(log, ids_restart=False).episodes) == 2


def test_ids_that_restart_without_times_or_in_each_file(tmp_path):
    refused("row 10: its id comes back after a break", plain(20, episode=np.arange(20) // 5 % 2))
    for day in (1, 2):
        plain(5, episode=0).to_csv(tmp_path / f"{day}.csv")
    refused("2.csv, line 2: its id comes back", tmp_path)
    assert read(tmp_path, ids_restart=True).episodes.returns.tolist() == [5, 5]


def test_clocks_that_go_back_do_not_reorder_rows():
    clock = ["01:10", "01:35", "02:00", "02:25", "02:50", "02:15", "02:40", "03:05"]
    log = plain(8, episode=0, time=[f"2025-10-26 {own}" for own in clock])
    refused("row 5, column 'time': its time is before that of row 4", log)
    assert read(log, row_order="file").episodes.observations[:, 0].tolist() == list(range(8))
    in_utc = read(log.assign(time=log["time"] + "Z")).episodes.content_hash()
    assert read(log, row_order="time").episodes.content_hash() == in_utc


def test_a_row_that_was_logged_twice():
    refused("row 2, column 'time': it has the same time as row 1", table().iloc[[0, 1, 1, 2, 3]].reset_index(drop=True))


def test_stages_by_a_decimal_column_are_in_the_order_of_its_numbers():
    log = plain(8, episode=np.arange(8) // 2, wear=np.repeat(["0.2", "0.05", "0.15", "0.1"], 2))
    stages = cb.data.Split(column="wear").stages(read(log, columns={"group": "wear"}))
    assert [own.tolist() for own in stages] == [[1], [3], [2], [0]]


def test_a_dot_that_may_mark_thousands(tmp_path):
    (path := tmp_path / "log.csv").write_text("episode;obs;action;reward\n0;1;0;950\n0;2;1;1.250\n")
    refused("line 3, column 'reward': the dot in '1.250' could be decimal or mark thousands", path)
    assert [read(path, decimal=mark).episodes.returns[0] for mark in ",."] == [2200, 951.25]


def test_another_encoding_is_named_and_read(tmp_path):
    table().assign(site="Zürich").to_csv(path := tmp_path / "log.csv", encoding="cp1252")
    refused('not UTF-8 text. Name its encoding, as in encoding = "cp1252"', path, columns={"group": "site"})
    assert read(path, columns={"group": "site"}, encoding="cp1252").groups.tolist() == [0, 0, 0]
    table().to_csv(path, encoding="utf-16")
    assert read(path, encoding="utf-16").episodes.content_hash() == read(table()).episodes.content_hash()


def test_an_unmarked_log_is_a_series_only_if_it_looks_like_one():
    assert read(plain(50)).episodes.lengths.tolist() == [49]
    decisions = plain(50, obs=np.random.default_rng(0).normal(size=50))
    refused('to "rows" if each row is a decision of its own', decisions)
    stopped = read(decisions.assign(action=np.append(np.ones(49), np.nan))).episodes
    assert (stopped.lengths.tolist(), stopped.returns.tolist()) == ([49], [49])


@pytest.mark.parametrize("blank", [["action"], ["reward"], ["action", "reward"]])
@pytest.mark.parametrize("options", [{"episodes": "series"}, {"episodes": "rows"}, {"episodes": 4}])
def test_a_missing_action_or_reward_inside_an_episode_is_an_error(blank, options):
    log = plain(9)
    log.loc[3, blank] = np.nan
    refused(f"row 3, column {blank[-1]!r}: it is empty or NaN", log, **options)


@pytest.mark.parametrize(
    "option",
    [{"day_first": True}, {"decimal": ","}, {"ids_restart": True}, {"row_order": "time"}, {"encoding": "cp1252"}],
)
def test_an_option_that_could_have_no_effect_is_refused(tmp_path, option):
    plain(4, terminated=True).to_parquet(tmp_path / "log.parquet")
    refused(f"log.parquet: {min(option)}: ", tmp_path / "log.parquet", **option)
