"""The manual's examples run."""

import re
from pathlib import Path

import pytest

import corlbench as cb
from corlbench.registry import Registry
from corlbench.scenario.loading import load
from helpers import PENDULUM

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(("page", "rows"), [("scenarios.md", 9), ("drift.md", 2)])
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
    files = [tmp_path / f"example_{number}.py" for number in range(3)]
    for file, text in zip(files, examples("plugins.md", "python"), strict=True):
        file.write_text(text, encoding="utf-8")
    (tmp_path / "tiny.toml").write_text(PENDULUM)
    chosen = {"algorithms": ["robust-bc", "iql"], "strategies": ["online-ewc"], "set": {"metrics": ["worst"]}}
    results = cb.run(tmp_path / "tiny.toml", tmp_path / "out", plugins=files, workers=1, **chosen)
    worst = results.scores.query("stage > 0").groupby(["algorithm", "seed"])["return"].min().groupby("algorithm").mean()
    assert results.leaderboard.set_index("algorithm")["worst"].to_dict() == pytest.approx(worst.to_dict())
    assert len(worst) == 2


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("leaderboard/*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
