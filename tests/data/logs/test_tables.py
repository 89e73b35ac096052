import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corlbench as cb
from log_helpers import read, table

CLEAN = table().to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()


def from_text(folder, text, **options):
    (folder / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read(folder / "log.csv", **options)


def dated(form):
    return table().to_csv(index=False, date_format=form)


def test_a_clean_table_by_hand(tmp_path):
    log = from_text(tmp_path, CLEAN)
    episodes = log.episodes
    # The truncated episode's last row has no outcome: it gives the last observation, and its reward counts.
    assert (episodes.lengths.tolist(), episodes.terminated.tolist()) == ([4, 2, 5], [True, False, True])
    assert episodes.observations[:, 0].tolist() == [0, 1, 2, 3, 3, 100, 101, 102, 200, 201, 202, 203, 204, 204]
    assert episodes.returns.tolist() == [1233.75, 1234, 1233.5]
    assert episodes.log_probs[:6].tolist() == [0, -0.5, -1, -1.5, 0, -0.5]
    assert episodes.times.tolist() == [1704873600, 1705305600, 1705737600]
    assert "1 episodes stop without a terminal state or a last observation" in log.notes[0]


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "decimal commas": table().to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": table().to_csv(index=False, decimal=","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "European thousands": table().to_csv(index=False, sep=";", decimal=",").replace("1234,5", "1.234,5"),
    "tabs": table().to_csv(index=False, sep="\t"),
    "padding": CLEAN.replace(",", " , "),
    "header": CLEAN.replace(
        HEADER, " Episode ID,Timestamp,Obs 0,OBS[1],Action 0,Reward (€),Terminated,TRUNCATED,Log Prob"
    ),
    "Windows' encoding": CLEAN.replace("reward", "reward (€)").encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,,\n  \n", 3) + "\n\n",
    "title": "Robot log, week 2\nExported 2024-02-01,,,\n\n" + CLEAN,
    "yes and no": CLEAN.replace("True", "Yes").replace("False", "no"),
    "ones and blanks": CLEAN.replace("True", "1.0").replace("False", ""),
    "trailing commas": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "an index": table().to_csv(),
    "joined files": "\n".join([HEADER, *ROWS[:4], HEADER, *ROWS[4:]]),
    "newest first": "\n".join([HEADER, *ROWS[::-1]]),
    "interleaved": table().sort_values("log_prob", ascending=False, kind="stable").to_csv(index=False),
    "columns reversed": table().iloc[:, ::-1].to_csv(index=False),
    "Unix times": table().assign(time=lambda t: t["time"].astype("datetime64[ms]").astype(int)).to_csv(index=False),
    "a time zone": table()
    .assign(time=lambda t: t["time"] + pd.Timedelta(hours=2))
    .to_csv(index=False, date_format="%FT%T+02:00"),
    **{
        form: dated(form)
        for form in ("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %T", "%b %d, %Y %T", "%Y/%m/%d %R")
    },
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_equals_the_clean_one(tmp_path, way):
    assert from_text(tmp_path, SAVED[way]).episodes.content_hash() == read(table()).episodes.content_hash()


def with_line(number, old, new):
    lines = CLEAN.splitlines()
    lines[number - 1] = lines[number - 1].replace(old, new, 1)
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(7, "1234.5", "NaN"), "episode 1, line 7, column 'reward': it is empty or NaN"),
        ("title\n\n" + with_line(7, "-1.25", "inf"), "episode 1, line 9, column 'obs_1': it is infinite"),
        (with_line(7, "-0.375", "").replace("\n", "\n\n \n", 2), "episode 1, line 11, column 'action_0'"),
        (with_line(7, "-1.25", "high"), "line 7, column 'obs_1': 'high' is not a number"),
        (with_line(3, "1234.5", "lots"), "line 3, column 'reward': 'lots' is not a number"),
        (with_line(3, "False", "maybe"), "line 3, column 'terminated': expected true or false"),
        (with_line(3, "False", "True"), "episode 0, line 3: it is marked as the last step, but the episode has later"),
        (with_line(5, ",", ",7,"), "line 5: it has 10 cells, and the header has 9"),
        (CLEAN[:-20], "line 13: it has 6 cells"),
        (with_line(4, "2024-01-10", "soon"), "line 4, column 'time': 'soon 08:02:00' is not a date"),
        (CLEAN.replace("reward", "profit"), "no column holds the reward"),
        (CLEAN.replace("obs_1", "obs_2"), "there is a column 'obs_2', but none with the number 1"),
        (CLEAN.replace("obs_1", "Obs 0"), "'obs_0' and 'Obs 0' have the same meaning"),
        (CLEAN.replace("obs_1", "obs_0"), "two columns are named 'obs_0'"),
        ("episode;obs;action;reward\n0;1;0;1,234\n0;2;1;5\n", "line 2, column 'reward': the comma in '1,234' could be"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (HEADER, "no header that names its columns, with rows"),
        ("", "no header"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(cb.InputError, match=f"log.csv: .*{re.escape(message)}"):
        from_text(tmp_path, text)


def test_an_ambiguous_date_needs_an_option(tmp_path):
    text = table([2], [True]).to_csv(index=False, date_format="%d/%m/%Y %R")
    with pytest.raises(cb.InputError, match=r"line 2, column 'time': the date '10/01/2024 08:00' could have its day"):
        from_text(tmp_path, text)
    days = [from_text(tmp_path, text, day_first=first).episodes.times.astype("M8[s]").item() for first in (True, False)]
    assert [(day.month, day.day) for day in days] == [(1, 10), (10, 1)]


def test_done_is_never_taken_for_a_terminal_state_when_it_may_be_a_time_limit():
    log = table([4, 2, 4], [True] * 3).drop(columns="truncated").rename(columns={"terminated": "done"})
    with pytest.raises(cb.InputError, match="set time_limit = 4"):
        read(log)
    assert read(log, time_limit=4).episodes.terminated.tolist() == [False, True, False]
    assert read(log, columns={"terminated": "done"}).episodes.terminated.all()


def test_a_lost_row_is_found_by_its_step():
    log = table().assign(step=lambda t: t["obs_0"] % 100).drop(index=9)
    with pytest.raises(cb.InputError, match="episode 2, row 9, column 'step': step 3 follows step 1"):
        read(log)


def test_columns_can_be_mapped_by_name_and_pattern():
    names = {"episode": "Run", "obs_0": "q10", "obs_1": "q11", "action_0": "torque", "reward": "Profit"}
    log = table().rename(columns=names).iloc[:, ::-1].assign(note="x")
    mapping = {"episode": "run", "observation": "q*", "action": ["torque"], "reward": "profit"}
    assert read(log, columns=mapping).episodes.content_hash() == read(table()).episodes.content_hash()
    assert read(log, columns=mapping).columns["unused"] == ["note"]
    with pytest.raises(cb.InputError, match=r"columns: reward: unknown column 'proft'\. Did you mean 'Profit'"):
        read(log, columns=mapping | {"reward": "proft"})


def test_vectors_in_cells(tmp_path):
    log = table()
    log["obs"] = list(np.stack([log.pop("obs_0"), log.pop("obs_1")], 1))
    log.to_parquet(tmp_path / "log.parquet")
    for content in (read(log), read(tmp_path / "log.parquet"), from_text(tmp_path, log.to_csv())):
        assert content.episodes.content_hash() == read(table()).episodes.content_hash()
    log["obs"] = [cell[:1] if row == 5 else cell for row, cell in enumerate(log["obs"])]
    with pytest.raises(cb.InputError, match="row 5, column 'obs': it holds 1 numbers, and other rows hold 2"):
        read(log)


@given(
    st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=6),
    st.sampled_from(["next columns", "closing rows"]),
    st.booleans(),
)
def test_with_last_observations_every_row_is_a_transition_and_none_crosses_episodes(episodes, form, labelled):
    lengths, terminated = zip(*episodes, strict=True)
    log = table(lengths, terminated)
    if form == "next columns":
        log = log.assign(next_obs_0=log["obs_0"] + 1, next_obs_1=log["obs_1"] - 1.25)
    else:
        last = log.groupby("episode").tail(1)
        closing = last[["episode", "time", "obs_1"]].assign(obs_0=last["obs_0"] + 1)
        log = pd.concat([log, closing]).sort_values("obs_0")
    loaded = read(log if labelled else log.drop(columns="episode"))
    seen, position = loaded.episodes.observations[:, 0], loaded.episodes.observation_of_step
    assert (tuple(loaded.episodes.lengths), tuple(loaded.episodes.terminated)) == (lengths, terminated)
    assert (seen[position + 1] == seen[position] + 1).all()
    assert (loaded.episodes.actions[:, 0] == 0.125 * (seen[position] % 100) - 0.5).all()
    assert loaded.notes == []


def test_a_cut_off_last_episode_is_kept_as_truncated():
    episodes = read(table().drop(columns="episode")[:-2]).episodes
    assert (episodes.lengths.tolist(), episodes.terminated.tolist()) == ([4, 2, 2], [True, False, False])


def test_an_unmarked_reset_cuts_the_episode():
    log = table([3, 3], [False] * 2).drop(columns=["episode", "truncated"])
    loaded = read(log.assign(next_obs_0=log["obs_0"] + 1, next_obs_1=log["obs_1"] - 1.25))
    assert loaded.episodes.observations[:, 0].tolist() == [0, 1, 2, 3, 100, 101, 102, 103]
    assert "cut there" in loaded.notes[0]
