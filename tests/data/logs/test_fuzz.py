"""Whatever is in a log, the outcome is sound episodes or a refusal that a user can read."""

import json

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import corlbench as cb
from corlbench.data.importing import summarise
from log_helpers import read, table

NAMES = "episode step time date obs_0 obs_1 obs_kind next_obs_0 next_obs_1 action_0 reward terminated truncated done"
NAMES = [*NAMES.split(), "is_first", "not_done", "prob", "log_prob", "site", "indices"]
WORDS = ["", " ", "0", "1", "-1", "2", "1,5", "1.234", "1e999", "nan", "yes", "red", "[1, 2]", "[]", "[[1],[2]]", "٣"]
WORDS += ["12:30", "25:61", "2024-01-10", "31/12/24", "2024-01-10 08:00+02:00", "9" * 30, "0000-00-00", '"', "\ud7ff"]
CELLS = st.sampled_from([*WORDS, None, True, 0, 1, -2.5, np.nan, np.inf, 10**20, [1, 2], [], {"a": 1}, pd.Timestamp(0)])
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "episodes": st.sampled_from(["rows", "series", 1, 3]),
        "time_limit": st.sampled_from([1, 4, 5]),
        "ids_restart": st.booleans(),
        "row_order": st.sampled_from(["file", "time"]),
        "columns": st.dictionaries(
            st.sampled_from(["group", "category", "episode", "start"]), st.sampled_from(NAMES), max_size=1
        ),
    },
) | st.just({})


@st.composite
def spoilt_tables(draw):
    columns = {name: list(values) for name, values in table().astype({"time": str}).items()}
    for name in draw(st.sets(st.sampled_from(["episode", "time", "terminated", "truncated", "log_prob"]))):
        del columns[name]
    for name in draw(st.sets(st.sampled_from(NAMES), max_size=2)):
        columns[name] = np.resize(np.fromiter(draw(st.lists(CELLS, min_size=1, max_size=3)), object), 12).tolist()
    for _ in range(draw(st.integers(0, 2))):
        columns[draw(st.sampled_from(sorted(columns)))][draw(st.integers(0, 11))] = draw(CELLS)
    rows = draw(st.sampled_from([1, 2, 12, 12, 12]))
    return {name: values[:rows] for name, values in columns.items()}


def check(source, options, may_be_damaged=False):
    try:
        log = read(source, **options)
        facts = summarise(log)
    except cb.InputError as refusal:
        assert may_be_damaged or "cannot be read" not in str(refusal), repr(refusal.__cause__)
        return
    episodes = log.episodes
    assert len(episodes.observations) == episodes.transitions + len(episodes) and episodes.lengths.min() > 0
    assert np.isfinite(episodes.actions).all() and np.isfinite(facts["mean_return"])
    assert np.isfinite(episodes.observations).all() or log.first_gap


@settings(max_examples=300)
@given(spoilt_tables(), OPTIONS, st.booleans())
def test_columns_from_python(columns, options, as_frame):
    check(pd.DataFrame(columns) if as_frame else columns, options)


@settings(max_examples=200)
@given(spoilt_tables(), OPTIONS, st.lists(st.tuples(st.integers(0, 600), st.binary(max_size=2)), max_size=2))
def test_csv(tmp_path_factory, columns, options, edits):
    content = bytearray(pd.DataFrame(columns).to_csv(index=False).encode())
    for place, inserted in edits:
        content[place : place + 1] = inserted
    (path := tmp_path_factory.mktemp("log") / "log.csv").write_bytes(content)
    check(path, options, may_be_damaged=bool(edits))


@settings(max_examples=60)
@given(spoilt_tables(), OPTIONS)
def test_json_lines(tmp_path_factory, columns, options):
    rows = [
        json.dumps(dict(zip(columns, row, strict=True)), default=str) for row in zip(*columns.values(), strict=True)
    ]
    (path := tmp_path_factory.mktemp("log") / "log.jsonl").write_text("\n".join(rows))
    check(path, options, may_be_damaged=True)
