import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import corlbench as cb
from corlbench import api
from corlbench.cli import app
from corlbench.leaderboards.rerun import allowed_gap, rerun
from corlbench.leaderboards.submissions import read_submission
from corlbench.runner.plan.identity import Identifier
from corlbench.util.files import digest
from helpers import PENDULUM


def leaderboard(*arguments):
    done = CliRunner().invoke(app, ["leaderboard", *map(str, arguments)])
    return done.exit_code, done.output + str(done.exception or "")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    (folder / "tiny.toml").write_text(PENDULUM)
    runs = {
        "baselines": {},
        "newcomer": {"strategies": ["naive", "l2"], "seeds": 3},
        "generous": {"strategies": ["l2"], "set": {"budget.updates_per_stage": 20}},
    }
    for name, options in runs.items():
        cb.run(folder / "tiny.toml", folder / name, workers=1, **options)
        assert leaderboard("add", folder / name, folder / "root", "--name", name)[0] == 0
    return folder


@pytest.fixture
def root(published, tmp_path):
    return shutil.copytree(published / "root", tmp_path / "root")


def edit_table(path, change):
    if path.suffix == ".parquet":
        change(pd.read_parquet(path)).to_parquet(path)
        return
    change(pd.read_csv(path, keep_default_na=False)).to_csv(path, index=False)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("name", ["halfcheetah-good-only", "cartpole-scrambled", "recommender-speeds-deep-2"])
def test_a_published_method_is_described_as_it_is_today(name):
    """Otherwise a newcomer's run of a baseline would not count as a copy of it."""
    about = read_submission(Path(__file__).parents[2] / "leaderboard/submissions" / name).run.about
    plan = api.make_plan(about.scenario, (), (), None, None, "cpu", ())
    identifier = Identifier(plan.scenario.file, "fp32")
    today = {own.row.names: identifier.identity(own, {}) for own in plan.scenario.combinations}
    for row in about.rows:
        for part in ("algorithm", "strategies"):
            assert today[row.names][part] == row.facts.identity[part]


def test_rows_meet_only_under_the_same_budget(root):
    assert leaderboard("build", root)[0] == leaderboard("verify", root)[0] == 0
    boards = sorted((pd.read_csv(path) for path in root.glob("boards/*.csv")), key=len)
    assert boards[0][["strategy", "submission"]].to_numpy().tolist() == [["l2", "generous"]]
    shared = {("naive", "newcomer", 3), ("l2", "newcomer", 3), ("replay", "baselines", 2)}
    assert set(boards[1][["strategy", "submission", "seeds"]].itertuples(index=False, name=None)) == shared
    assert boards[1]["lst"].is_monotonic_decreasing
    assert all(
        f'href="{path.stem}.html"' in (root / "site/index.html").read_text() for path in root.glob("boards/*.csv")
    )


def test_the_oldest_board_of_a_scenario_has_its_plain_name(published, tmp_path):
    for name, added in {"generous": "2001", "baselines": "2002"}.items():
        shutil.copytree(published / "root/submissions" / name, tmp_path / "submissions" / name)
        edit_json(tmp_path / "submissions" / name / "submission.json", lambda own, added=added: own.update(added=added))
        assert leaderboard("build", tmp_path)[0] == 0
        assert pd.read_csv(tmp_path / "boards/tiny.csv")["submission"].tolist() == ["generous"]
    assert len(list(tmp_path.glob("boards/tiny-*.csv"))) == 1


def test_a_sweep_that_was_tuned_point_by_point_is_one_page(published, tmp_path):
    for updates, expectile in {20: 0.8, 5: 0.9}.items():
        pair = {"algorithm": {"name": "iql", "expectile": expectile}, "strategy": "naive", "trials": 8}
        settings = {"budget": {"sweep": {"updates_per_stage": [updates]}}, "algorithms": [], "pairs": [pair]}
        cb.run(published / "tiny.toml", tmp_path / "out", set=settings, workers=1)
        assert leaderboard("add", tmp_path / "out", tmp_path / "root", "--name", f"at-{updates}")[0] == 0
    assert leaderboard("build", tmp_path / "root")[0] == leaderboard("verify", tmp_path / "root")[0] == 0
    assert sorted(path.name for path in tmp_path.glob("root/site/*.html")) == ["index.html", "tiny.html"]
    board = pd.read_csv(tmp_path / "root/boards/tiny.csv")
    assert board[["submission", "trials"]].to_numpy().tolist() == [["at-5", 8], ["at-20", 8]]
    page = (tmp_path / "root/site/tiny.html").read_text()
    summary = page.partition("</table>")[0]
    assert summary.count("IQL + naive") == 1 and summary.count(" ± ") == 2
    assert "expectile=0.9" in page and "discount=0.99" in page and "The return after the last stage." in page


def test_the_first_page_has_the_tracks_and_then_the_other_boards(root):
    (root / "site.toml").write_text('[[tracks]]\ntitle = "<First>"\nquestion = "Why?"\nboards = ["TINY"]')
    assert leaderboard("build", root)[0] == 0
    page = (root / "site/index.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == ["&lt;First&gt;", "Other boards", "How to submit"] and "Why?" in page
    (root / "site.toml").write_text('[[tracks]]\ntitle = "All"\nboards = ["tiny*"]\nranking = true')
    assert leaderboard("build", root)[0] == 0
    ranking = (root / "site/index.html").read_text().partition("</table>")[0]
    assert "IQM" in ranking and "IQL + L2" in ranking and "naive" not in ranking
    assert re.findall('<figure class="(.*)">', (root / "site/index.html").read_text()) == [
        "wide not-on-phones",
        "on-phones",
    ]
    (root / "site.toml").write_text('[[tracks]]\ntitle = "All"\nboards = ["tinny"]')
    status, said = leaderboard("build", root)
    assert status and "site.toml: tracks: item 1: boards: there is no board 'tinny'. Did you mean 'tiny'?" in said


def test_panels_with_few_methods_each_show_them_all_and_forecasters_read_as_settings(tmp_path):
    for name in ("recommender-speeds-4", "recommender-bases", "spin"):
        shutil.copytree(Path(__file__).parents[2] / "leaderboard/submissions" / name, tmp_path / "submissions" / name)
    assert leaderboard("build", tmp_path)[0] == 0
    figure = base64.b64decode(re.search('base64,(.*?)"', (tmp_path / "site/index.html").read_text())[1]).decode()
    assert len(set(re.findall(r">((?:Pro-|ONPG|FTRL|SPIN)[^<]*)<", figure))) >= 9
    assert "forecaster=Fourier forecaster.terms=7" in (tmp_path / "site/recommender-bases.html").read_text()


def test_a_figure_of_several_panels_fits_one_column_on_phones(published, tmp_path):
    cb.run(published / "tiny.toml", tmp_path / "out", set={"evaluation.probe_stage": 1}, workers=1)
    assert leaderboard("add", tmp_path / "out", tmp_path)[0] == leaderboard("build", tmp_path)[0] == 0
    page = (tmp_path / "site/tiny.html").read_text()
    drawn = dict(re.findall(r'<figure class="(.*)">\n.*base64,(.*?)"', page))
    for kind, points in {"wide not-on-phones": 486, "on-phones": 234}.items():
        svg = base64.b64decode(drawn[kind]).decode()
        assert f'width="{points}pt"' in svg and "V on the probed data" in svg


def test_scores_are_not_stored_and_come_back_to_the_last_bit(published, tmp_path):
    settings = {"stream.reference": [-1234.5, 7], "metrics": ["nlst"]}
    records = cb.run(published / "tiny.toml", tmp_path / "out", set=settings, workers=1).records
    assert leaderboard("add", tmp_path / "out", tmp_path, "--name", "a")[0] == leaderboard("verify", tmp_path)[0] == 0
    assert pd.read_parquet(tmp_path / "submissions/a/records.parquet")["score"].isna().all()
    assert read_submission(tmp_path / "submissions/a").run.records["score"].tolist() == records["score"].tolist()


def test_a_submission_is_not_overwritten_unasked(published, root):
    status, said = leaderboard("add", published / "newcomer", root, "--name", "baselines")
    assert status and "exists already" in said


def raise_one(column):
    return lambda table: table.assign(**{column: table[column] + 100 * (table.index == table.index[-1])})


def rewrite_budget(run, everywhere):
    run["scenario"]["budget"]["updates_per_stage"] = 7
    for facts in (row["facts"] for row in run["rows"] if everywhere):
        facts["identity"]["budget"]["updates_per_stage"] = 7
        facts["key"] = digest(facts["identity"])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("leaderboard.csv", raise_one("per"), ": per is "),
        ("leaderboard.csv", lambda table: table[::-1], "not in the order"),
        ("leaderboard.csv", lambda table: table[:1], "is missing"),
        ("records.parquet", raise_one("return"), "iql + replay, seed 1: its records were edited"),
        ("records.parquet", lambda table: table[table["seed"] != 1], "iql + naive, seed 1 is missing from the records"),
        ("cells.csv", lambda table: table[:-1], "iql + replay, seed 1 is missing"),
        (
            "run.json",
            lambda run: rewrite_budget(run, False),
            "updates_per_stage is 7 in the scenario, but 10 in the row",
        ),
        ("run.json", lambda run: rewrite_budget(run, True), "updates_per_stage is 7, but its records show 10 updates"),
        ("run.json", lambda run: run["rows"][0].update(algorithm="=1+1"), "the name '=1+1' must start with a letter"),
    ],
)
def test_verify_names_each_edit(root, file, change, message):
    (edit_json if file.endswith("json") else edit_table)(root / "submissions/baselines" / file, change)
    status, said = leaderboard("verify", root)
    assert status == 1 and message in said
    assert leaderboard("build", root)[0] != 0


def test_verify_checks_the_built_boards_too(root):
    edit_table(next(root.glob("boards/*.csv")), raise_one("lst"))
    status, said = leaderboard("verify", root)
    assert status == 1 and "lst is" in said


def test_a_rerun_confirms_real_records_and_exposes_forged_ones(root):
    submission = read_submission(root / "submissions/baselines")
    assert rerun(submission, None, "replay", 1, ()) == (True, "iql + replay, seed 1: the rerun gave the same 3 returns")
    submission.run.records["return"] += 5
    agrees, verdict = rerun(submission, None, "replay", 1, ())
    assert not agrees and "the returns differ" in verdict
    submission.run.about.scenario["stream"]["env"] = "this:Anything-v0"
    with pytest.raises(cb.InputError, match="names a module to import"):
        rerun(submission, None, None, None, ())


@pytest.mark.slow
def test_on_other_hardware_a_rerun_allows_the_noise_of_seeds_and_no_more(root):
    submission = read_submission(root / "submissions/baselines")
    run = submission.run
    run.cells["hardware"] = "another processor"
    run.records["return"] += 5
    agrees, verdict = rerun(submission, None, "replay", 1, ())
    assert agrees and "differs in its hardware" in verdict and "over 10 seeds" in verdict
    run.records["return"] *= 4 * run.records["seed"] - 2  # a mean near 0, with a spread that would excuse it
    agrees, verdict = rerun(submission, None, "replay", 1, ())
    assert not agrees and "beyond" in verdict


def test_the_gap_that_a_rerun_allows():
    # Ten scores with a standard deviation of 1,000, against five stated ones: t(9, 99.5%) is 3.2498.
    scores = 4000 + 1000 * 0.9**0.5 * np.array([1, -1] * 5)
    assert allowed_gap(5, scores) == pytest.approx(3.2498 * 1000 * (1 / 5 + 1 / 10) ** 0.5, rel=1e-4)
