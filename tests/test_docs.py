"""The manual's examples run."""

import importlib
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import corlbench as cb
from commands import command
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.labels import labels
from corlbench.results.runs import read_about
from corlbench.scenario.loading import load
from helpers import PENDULUM
from log_helpers import table

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(("page", "rows"), [("scenarios.md", 9), ("drift.md", 2), ("tuning.md", 2), ("online.md", 3)])
def test_scenarios_load(tmp_path, page, rows):
    (text,) = examples(page, "toml")
    (tmp_path / "example.toml").write_text(text, encoding="utf-8")
    assert len(load(tmp_path / "example.toml", Registry()).combinations) == rows


def test_the_python_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(*examples("scenarios.md", "python"), names)
    assert names["results"].leaderboard["regret"].notna().sum() == 4


def test_the_plugins_work_together(tmp_path):
    files = [tmp_path / f"example_{number}.py" for number in range(4)]
    for file, text in zip(files, examples("plugins.md", "python"), strict=True):
        file.write_text(text, encoding="utf-8")
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    chosen = {"algorithms": ["robust-bc", "iql"], "strategies": ["online-ewc"], "set": {"metrics": ["worst"]}}
    results = cb.run(tmp_path / "tiny.toml", tmp_path / "out", plugins=files, workers=1, **chosen)
    worst = results.scores.query("stage > 0").groupby(["algorithm", "seed"])["return"].min().groupby("algorithm").mean()
    assert results.leaderboard.set_index("algorithm")["worst"].to_dict() == pytest.approx(worst.to_dict())
    assert len(worst) == 2


def commands(page):
    return [shlex.split(line) for block in examples(page, "sh") for line in block.splitlines()]


SHORT = ["--set", "budget.updates_per_stage=5", "--set", "training.hidden=[8]", "--workers", "1", "--seeds", "2"]
UNCOMPILED = ["--set", "engine.mode=stacked"]  # compiling would be most of so short a run


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    """At a small size, and with --plugin in place of installing, which test_plugin_kit.py covers."""
    source = tmp_path / "best-half/corlbench_best_half/__init__.py"
    (code,) = examples("tutorial.md", "python")
    small = ["--set", 'stream.stages=[{generate="random",transitions=6000,shards=6}]', "--set", "evaluation.episodes=1"]
    for _, *arguments in (line for line in commands("tutorial.md") if line[0] == "corlbench"):
        extra = [*SHORT, *small, "--plugin", source] if arguments[0] == "run" else []
        done = command(*arguments, *extra, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        source.write_text(code)
    assert len(code.splitlines()) <= 25
    assert "best-half" in (tmp_path / "results/idea/report/tables.tex").read_text()
    assert "best-half" in next(tmp_path.glob("leaderboard/boards/*.csv")).read_text()


@pytest.mark.slow
def test_a_family_of_tasks_in_one_file(tmp_path):
    (tmp_path / "heading.py").write_text(*examples("tasks.md", "python"))
    (tmp_path / "heading.toml").write_text(*examples("tasks.md", "toml"))
    for _, *arguments in commands("tasks.md"):
        done = command(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    board = pd.read_csv(tmp_path / "results/heading/leaderboard.csv").set_index("strategy")
    assert board["performance"]["naive"] < 5 and board["performance"].drop("naive").min() > 15
    assert board["forgetting"]["packnet"] == 0


def test_running_on_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    log = table([3] * 12, [True] * 12)
    log.assign(time=log["time"].min() + (log["time"] - log["time"].min()) / 5, profit=1.0).to_csv("logs/robot.csv")
    Path("robot.toml").write_text(*examples("logs.md", "toml"))
    inspect, run = (arguments for _, *arguments in commands("logs.md"))
    for done in (command(*inspect), command(*run, *SHORT)):
        assert done.returncode == 0, done.stderr
    assert cb.load_policy("results/robot", "iql", "replay")([0.3, -1.2]).shape == (1,)


@pytest.mark.slow
def test_from_raw_files_to_exported_policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for _, *arguments in commands("deploy.md"):
        done = command(*arguments, *(UNCOMPILED if arguments[0] == "run" else []))
        assert done.returncode == 0, done.stderr
    names, truth = {}, runpy.run_path("examples/make_logs.py")
    for code in examples("deploy.md", "python"):
        exec(code, names)
    assert examples("deploy.md", "toml")[0] in Path("examples/pricing.toml").read_text()
    assert names["prices"][0] <= 15 and names["prices"][1] >= 30 and names["heater"] == 1

    offers = truth["pricing"](np.random.default_rng(1), 20_000)
    prices = cb.load_policy("results/pricing")(offers)
    earned = (prices * truth["chance_of_sale"](offers["Segment"], offers["Rival price"], prices)).mean()
    best = pd.read_csv("results/pricing/leaderboard.csv").iloc[0]
    assert best["lst_low"] < earned < best["lst_high"] and best["gain_over_log_low"] > 0
    (heater,) = onnxruntime.InferenceSession("heating.onnx").run(
        None, {"observation": np.float32([[19, 5], [23, np.nan]])}
    )
    assert heater.tolist() == [1, 0]


def test_the_tables_are_those_of_the_published_boards(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "leaderboard")
    tables = runpy.run_path(ROOT / "leaderboard/doc_tables.py")
    pages = [page.read_text(encoding="utf-8") for page in tables["PAGES"]]
    assert list(map(tables["with_fresh_tables"], pages)) == pages, "run python leaderboard/doc_tables.py"
    assert sorted(re.findall(r"<!-- table (\S+) -->", "".join(pages))) == sorted(tables["TABLES"])


def test_methods_on_one_published_board_differ_in_colour(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "leaderboard")
    board = importlib.import_module("published").board
    for path in (ROOT / "leaderboard/boards").glob("*.csv"):
        standings = board(path.stem)
        colours = {row.method[:2]: label.colour for row, label in labels(standings.ranked, standings.looks).items()}
        assert len(set(colours.values())) == len(colours), (path.name, colours)


def test_each_recipe_gives_the_rows_of_its_published_submission():
    script, registry = runpy.run_path(ROOT / "leaderboard/regenerate.py"), Registry()
    for name, (scenario, recipe) in script["RECIPES"].items():
        planned = load(scenario, registry, settings=script["settings_of"](recipe))
        about = read_about(ROOT / "leaderboard/submissions" / name)
        rows = [combination.row for combination in planned.combinations]
        if recipe.get("tuned"):
            trials = script["budget_of"](name)["trials"]
            assert {(row.method, row.trials) for row in about.rows} == {(row.method, trials) for row in rows}
        else:
            assert {row.names for row in about.rows} == {row.names for row in rows}, name
        assert about.scenario["training"] == planned.file.training, name


def test_no_tuned_row_is_clearly_below_its_defaults(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "leaderboard")
    script = importlib.import_module("against_defaults")
    checked = pd.read_csv(script.OUTCOME).set_index(["submission", "row"])
    published = {(name, row.titled("")): own.interval(row, own.ranking)[0] for name, own, row in script.rows_in_doubt()}
    assert checked["tuned"].to_dict() == pytest.approx(published), "run python leaderboard/against_defaults.py"
    assert (checked["gain_high"] >= 0).all()


def test_the_published_results_stay_under_20_mb():
    folders = [ROOT / "leaderboard" / name for name in ("submissions", "boards", "trials", "figures")]
    assert sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()) < 20e6


@pytest.mark.parametrize(
    ("robot", "suffix", "count"),
    [("halfcheetah", "", 6), ("hopper", "", 6), ("walker2d", "", 6), ("ant", "", 6), ("halfcheetah", "-large", 4)],
)
def test_a_robots_scenario_has_the_tuned_rows_of_its_board(robot, suffix, count):
    published = pd.read_csv(ROOT / f"leaderboard/boards/dicorl-{robot}.csv", keep_default_na=False)
    rows = {combination.row.names for combination in load(f"dicorl-{robot}{suffix}", Registry()).combinations}
    assert len(rows) == count
    assert rows <= set(published[["algorithm", "strategy", "params"]].itertuples(index=False, name=None))
