"""A policy takes the log's own columns, and gives only the actions that the log allows."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import corlbench as cb

RANDOM = np.random.default_rng(0)
ROWS = 600


def cloned(folder, log, **columns):
    scenario = {
        "seeds": 1,
        "algorithms": [{"name": "bc", "hidden": [32], "learning_rate": 0.02, "batch_size": 64}],
        "stream": {"stages": [{"data": log.assign(reward=1, prob=1), "episodes": "rows", "columns": columns}]},
        "budget": {"updates_per_stage": 200},
        "engine": {"precision": "fp32"},
    }
    cb.run(scenario, folder, workers=1, progress=False)
    return cb.load_policy(folder)


def onnx_session(policy):
    return onnxruntime.InferenceSession(policy.serialised(".onnx"))


@pytest.fixture(scope="module")
def offers(tmp_path_factory):
    """Trade customers get a call, as does anyone whose age is missing. Others get mail if old, and else nothing."""
    log = pd.DataFrame({"segment": RANDOM.choice(["Retail", "Trade"], ROWS), "add": RANDOM.choice([20.0, 70], ROWS)})
    log.loc[::5, "add"], log["visits"] = np.nan, RANDOM.random(ROWS)
    log["offer"] = np.select(
        [(log["segment"] == "Trade") | log["add"].isna(), log["add"] > 40], ["call", "mail"], "nothing"
    )
    return log, cloned(tmp_path_factory.mktemp("run"), log, observation=["segment", "add", "visits"], action="offer")


def test_columns_are_taken_by_name_in_any_order_and_type(offers):
    log, policy = offers
    assert policy.columns == ["segment", "add", "visits"]
    for given in (
        log,
        log.iloc[:, ::-1],
        log.to_dict("list"),
        log.convert_dtypes(),
        log.astype({"segment": "category"}),
    ):
        assert policy(given).tolist() == log["offer"].tolist()
    assert policy(log.iloc[3]) == log["offer"][3]
    assert policy({"Visits": "0.5", "add": None, "segment": "retail"}) == "call"
    assert policy({"visits": 0.5, "add": 70, "segment": "a new one"}) in ("call", "mail", "nothing")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"segment": "Trade", "add": 20, "visits": np.nan},
            "'visits' is missing, and the policy was trained on no such gap",
        ),
        ({"segment": None, "add": 20, "visits": 0.5}, "'segment' is missing"),
        ({"segment": "Trade", "add": np.inf, "visits": 0.5}, "'add' is infinite"),
        ({"segment": "Trade", "add": "old", "visits": 0.5}, "'add' must hold numbers"),
        ({"segment": "Trade", "visits": 0.5}, "has no column 'add'"),
        ([0, 20, 0.5], "give a DataFrame or a dict with the columns segment, add, visits"),
    ],
)
def test_what_it_was_not_trained_on_is_refused(offers, given, message):
    with pytest.raises(cb.InputError, match=message):
        offers[1](given)


def test_exports_carry_the_names_the_categories_and_the_filling(offers, tmp_path):
    log, policy = offers
    session, numbers = onnx_session(policy), {name: log[name].to_numpy("f") for name in ("add", "visits")}
    (actions,) = session.run(["action"], numbers | {"segment": log["segment"].str.upper().to_numpy(object)})
    assert actions.tolist() == log["offer"].tolist()

    policy.export(tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2", extra_files=(files := {"corlbench.json": ""})).module()
    about = json.loads(files["corlbench.json"])
    assert about == json.loads(session.get_modelmeta().custom_metadata_map["corlbench"])
    codes = log["segment"].map(about["readings"]["columns"][0]["categories"].index)
    chosen = program(torch.tensor(codes.tolist()), *map(torch.tensor, numbers.values()))
    assert np.array(about["choices"]["allowed"][0])[chosen].tolist() == log["offer"].tolist()


def test_numeric_columns_are_one_input_and_a_switch_beside_a_dose_is_on_or_off(tmp_path):
    log = pd.DataFrame({"obs_low": RANDOM.normal(size=ROWS), "obs_high": RANDOM.normal(50, 9, ROWS)})
    log["action_0"], log["action_1"] = 5 * (log["obs_low"] > 0), log["obs_high"] / 7
    policy = cloned(tmp_path, log)
    actions, as_array = policy(log.iloc[:, ::-1]), log[policy.columns].to_numpy("f")
    assert set(actions[:, 0]) == {0, 5} and (actions[:, 0] == log["action_0"]).mean() > 0.95
    assert np.abs(actions[:, 1] - log["action_1"]).mean() < 0.3
    for same in (policy(as_array), *onnx_session(policy).run(None, {"observation": as_array})):
        np.testing.assert_allclose(same, actions, atol=1e-4)
    with pytest.raises(cb.InputError, match="row 0: 'obs_high' is missing"):
        policy([0, np.nan])
