"""No command replaces or deletes a user's file."""

import shutil
import tomllib

import pandas as pd
import pytest
from typer.testing import CliRunner

import corlbench as cb
from corlbench.cli import app
from helpers import PENDULUM
from log_helpers import table

SCENARIO = tomllib.loads(PENDULUM) | {"seeds": 1, "strategies": ["naive"]}


def run(out, scenario=SCENARIO, **options):
    return cb.run(scenario, out, workers=1, progress=False, **options)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def assert_refused(folder, file, action, cause=""):
    before = contents(folder)
    with pytest.raises(cb.InputError, match=rf"{file} {cause}"):
        action()
    assert contents(folder) == before


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("finished")).folder


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


@pytest.mark.parametrize("name", ["records.csv", "scores.csv", "run.json", "returns.png", "failures.csv"])
def test_a_run_or_merge_refuses_before_any_work_to_replace_a_users_file(tmp_path, finished, name):
    (tmp_path / name).write_text("mine")
    assert_refused(tmp_path, name, lambda: run(tmp_path), "was not written by corlbench")
    assert_refused(tmp_path, name, lambda: cb.merge([finished], tmp_path), "was not written by corlbench")


def test_a_run_never_replaces_its_input(tmp_path):
    table().to_csv(tmp_path / "records.csv")
    scenario = SCENARIO | {"stream": {"stages": [{"file": tmp_path / "records.csv"}]}}
    assert_refused(tmp_path, "records.csv", lambda: run(tmp_path, scenario), "is one of this command's inputs")


def test_an_edited_table_is_kept_and_a_deleted_one_is_made_again(out):
    original = (out / "leaderboard.csv").read_text()
    (out / "leaderboard.csv").write_text(original + "my note\n")
    assert_refused(out, "leaderboard.csv", lambda: run(out, seeds=2), "has changed since")
    (out / "leaderboard.csv").unlink()
    (out / "returns.png").unlink()
    run(out)
    assert (out / "leaderboard.csv").read_text() == original and (out / "returns.png").exists()


def test_only_our_own_outdated_figure_is_deleted(out):
    swept = {"algorithms": [{"name": "iql", "sweep": {"expectile": [0.6, 0.7]}}]}
    run(out, **swept)
    assert (out / "sweep.png").exists()
    run(out)
    assert not (out / "sweep.png").exists()
    (out / "sweep.png").write_text("mine")
    run(out, seeds=2)
    assert (out / "sweep.png").read_text() == "mine"
    assert_refused(out, "sweep.png", lambda: run(out, **swept))


@pytest.mark.parametrize("name", ["tables.tex", "report.tex", "tiny-returns.pdf"])
def test_a_report_replaces_only_its_own_unedited_files(out, name):
    for _ in range(2):
        cb.make_report(out)
    (out / "report" / name).write_text("mine")
    assert_refused(out, name, lambda: cb.make_report(out), "has changed")
    (paper := out / "paper").mkdir()
    (paper / name).write_text("mine")
    assert_refused(out, name, lambda: cb.make_report(out, paper), "was not written")


def test_tuning_keeps_an_edited_result_and_its_own_input(tmp_path):
    def tune(scenario=SCENARIO, out=tmp_path):
        return cb.tune(scenario, out, trials=1, seeds=1, workers=1, progress=False).scenario

    tuned = tune()
    assert_refused(tmp_path, "tuned.toml", lambda: tune(tuned), "is one of this command's inputs")
    assert_refused(tmp_path, "tuned.toml", lambda: tune(tuned, tuned), "is one of this command's inputs")
    tuned.write_text(tuned.read_text().replace("seeds = 1", "seeds = 10"))
    assert_refused(tmp_path, "tuned.toml", tune, "has changed")


def test_export_replaces_a_named_file_but_not_a_users_file_of_the_default_name(out):
    (out / "policy.onnx").write_text("mine")
    assert_refused(out, "policy.onnx", lambda: invoke("export", out))
    assert invoke("export", out, "--out", out / "policy.onnx").exit_code == 0
    assert (out / "policy.onnx").stat().st_size > 100


def test_leaderboards_leave_a_users_files(out, tmp_path):
    root = tmp_path / "root"
    invoke("leaderboard", "add", out, root, "--name", "first")
    (board,) = root.glob("boards/*.csv")
    (root / "site").mkdir()
    mine = [
        root / "boards/snapshot-20240105.csv",
        root / "site/talk-20240105.html",
        root / "submissions/first/NOTES.md",
    ]
    for path in mine:
        shutil.copyfile(board, path)
    for arguments in (["add", out, root, "--name", "first", "--replace"], ["build", root], ["verify", root]):
        assert invoke("leaderboard", *arguments).exit_code == 0
    assert all(path.exists() for path in mine)
    pd.read_csv(board).assign(note="mine").to_csv(board)
    assert_refused(root, board.name, lambda: invoke("leaderboard", "add", out, root, "--name", "second"))
    assert_refused(root, board.name, lambda: invoke("leaderboard", "build", root))


def test_a_board_goes_with_its_last_submission(out, tmp_path):
    invoke("leaderboard", "add", out, tmp_path / "root", "--name", "only")
    run(out, set={"budget.updates_per_stage": 3})
    invoke("leaderboard", "add", out, tmp_path / "root", "--name", "only", "--replace")
    assert len(list(tmp_path.glob("root/boards/*.csv"))) == 1


def test_a_policy_stays_loadable_after_a_run_of_other_rows_but_not_of_other_data(out):
    observation = [1.0, 0.0, 0.5]
    before = cb.load_policy(out, "iql")(observation)
    run(out, algorithms=["bc"])
    assert cb.load_policy(out, "iql")(observation) == before and cb.load_policy(out).label == "bc + naive"
    run(out, algorithms=["bc"], set={"stream.stages.1.seed": 5})
    with pytest.raises(cb.InputError, match="unknown algorithm 'iql'"):
        cb.load_policy(out, "iql")
