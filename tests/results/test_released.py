"""What release 0.1.0 wrote keeps opening. tests/released/70e8f85 holds its files, as that commit wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import corlbench as cb
from corlbench.cli import app

RELEASED = Path(__file__).parents[1] / "released" / "70e8f85"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd() / "datasets"))


def succeeds(line):
    done = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize("folder", ["results", "leaderboard/submissions/tiny"])
def test_it_reports_and_verifies(folder):
    found, stated = cb.make_report(folder), pd.read_csv(RELEASED / folder / "leaderboard.csv")
    np.testing.assert_allclose(found[["lst", "per", "bwt_high"]], stated[["lst", "per", "bwt_high"]])
    succeeds(f"leaderboard verify {folder}")


@pytest.mark.parametrize("row", EXPECTED["actions"])
def test_its_policies_give_the_same_actions(row):
    policy = cb.load_policy("results", *row.split(), seed=1, plugins=["plugin.py"])
    np.testing.assert_allclose(policy(EXPECTED["observations"]).ravel(), EXPECTED["actions"][row], atol=1e-5)


def test_its_dataset_loads():
    stated = EXPECTED["dataset"]
    data = cb.data.MinariData(stated["id"]).load()
    np.testing.assert_allclose(data.returns, stated["returns"], rtol=1e-6)
    np.testing.assert_allclose(
        [*data.observations[-1], *data.actions[-1]], stated["last_observation"] + stated["last_action"]
    )


def test_its_folders_are_ours_and_its_rows_stay_apart_from_new_ones():
    (board,) = Path("leaderboard/boards").iterdir()
    published = pd.read_csv(board)
    succeeds("leaderboard add results --name tiny --replace")
    succeeds("run tiny.toml --out results --workers 1 -a iql")
    succeeds("report results")
    succeeds("tune tiny.toml -a iql -s naive --trials 1 --seeds 1 --workers 1 --out tuning --plugin plugin.py")
    for line in ("add results --name new", "build", "verify"):
        succeeds(f"leaderboard {line}")
    renamed = pd.read_csv(board.with_name("tiny-protocol-1.csv"))
    pd.testing.assert_frame_equal(renamed, published, rtol=1e-7)  # scipy's versions differ beyond that
    assert sorted(path.stem for path in board.parent.glob("*.csv")) == ["tiny", "tiny-protocol-1"]
    assert set(pd.read_csv(board.with_name("tiny.csv"))["submission"]) == {"new"}


def test_an_edit_that_shows_is_kept():
    Path("results/report/tables.tex").write_text(Path("results/report/tables.tex").read_text().replace("iql", "IQL"))
    with pytest.raises(cb.InputError, match=r"tables\.tex"):
        cb.make_report("results")


@pytest.mark.parametrize(("name", "lost"), [("records.csv", "line"), ("records.csv", "digits"), ("cells.csv", "line")])
def test_a_lost_end_is_noticed_without_checksums(name, lost):
    text = Path("results", name).read_text()
    Path("results", name).write_text(text[: text.rindex("\n", 0, -1) + 1] if lost == "line" else text[:-4])
    with pytest.raises(cb.InputError, match=name):
        cb.make_report("results")
