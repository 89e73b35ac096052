import re
import shutil
import subprocess

import attrs
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corlbench as cb
from corlbench.plugin.registry import Registry
from corlbench.report.analysis.comparison import Across, indistinct
from helpers import PENDULUM, command

HOSTILE = "<b>=1+1 a_b% NA</b> | \\input{x} $é [y]"


@attrs.frozen
class Labelled(cb.Strategy):
    note: str = ""


class Plugin:
    @cb.hookimpl
    def corlbench_strategies(self):
        return {"a_b": Labelled}

    @cb.hookimpl
    def corlbench_metrics(self):
        return {"first": cb.Metric(lambda records: cb.stage_returns(records)[1], higher_is_better=True)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two budgets, and a report on both from their records alone."""
    folder = tmp_path_factory.mktemp("report")
    (folder / "tiny.toml").write_text(PENDULUM)
    strategies = ["replay", {"name": "a_b", "sweep": {"note": [HOSTILE, "NA"]}}]
    for name, updates in {"short": 5, "long": 20}.items():
        settings = {"budget.updates_per_stage": updates}
        cb.run(folder / "tiny.toml", folder / name, strategies=strategies, set=settings, plugins=[Plugin()], workers=1)
        shutil.rmtree(folder / name / "cells")
    cb.make_report([folder / "short", folder / "long"], folder / "out")
    return folder


def test_a_new_metric_needs_no_training(folder):
    board = cb.make_report(folder / "short", metrics=["first"], plugins=[Plugin()])
    scores = pd.read_csv(folder / "short/scores.csv").query("stage == 1 and strategy == 'replay'")
    assert board.set_index("strategy")["first"]["replay"] == pytest.approx(scores["return"].mean())
    assert board["first"].is_monotonic_decreasing and (folder / "short/report/report.html").exists()
    done = command("report", folder / "short", "-m", "regret")
    assert (done.returncode, "regret needs a column" in done.stderr) == (2, True)


def test_budgets_get_tables_of_their_own_and_text_stays_text(folder):
    markdown = (folder / "out/tables.md").read_text()
    assert re.findall(r"2 stages of (\d+) updates", markdown) == ["5", "20"] and "## Across 2 boards" in markdown
    assert r"&lt;b&gt;=1+1 a\_b% NA&lt;/b&gt; \| \\input{x} \$é \[y\]" in markdown
    assert {path.name for path in folder.glob("out/*.pdf")} >= {
        "tiny-2-cost.pdf",
        "iqm.pdf",
        "profiles.pdf",
        "improvement.pdf",
    }


@pytest.mark.parametrize("name", ["<b>", "=1+1", "a_b%", "NA"])
def test_hostile_names_are_refused_at_registration(name):
    class Named:
        @cb.hookimpl
        def corlbench_strategies(self):
            return {name: Labelled}

    with pytest.raises(cb.InputError, match=f"the name {re.escape(repr(name))}"):
        Registry([Named()], only="metrics")


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles(folder):
    subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=folder / "out", check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", folder / "out/report.pdf", "-"], text=True)
    assert "<b>=1+1" in text and "input{x}" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_sorts_and_shows_its_figures_in_chromium(folder, tmp_path):
    probe = """<script>onload = () => {
      const table = document.querySelector("table"), seen = [];
      const column = [...table.tHead.rows[0].cells].find(cell => cell.textContent.startsWith("lst"));
      for (const _ of [1, 2]) {
        column.querySelector("button").click();
        seen.push([...table.tBodies[0].rows].map(row => row.cells[column.cellIndex].dataset.value).join());
      }
      const images = [...document.images].filter(image => image.naturalWidth > 0).length;
      const fetched = performance.getEntriesByType("resource").length;
      const facts = [...seen, images, document.querySelectorAll("b").length, fetched];
      document.title = facts.join(";");
    }</script>"""
    (tmp_path / "page.html").write_text((folder / "out/report.html").read_text() + probe)
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}", *offline, "--dump-dom"]
    page = subprocess.run(
        ["chromium", *options, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    rising, falling, *counts = re.search("<title>(.*)</title>", page)[1].split(";")
    rising, falling = (list(map(float, values.split(","))) for values in (rising, falling))
    assert rising == sorted(rising) == falling[::-1] and rising[0] < rising[-1]
    assert counts == ["7", "0", "0"] and "&lt;b&gt;=1+1" in page


def test_ties_agree_with_scipy():
    random = np.random.default_rng(0)
    rows = [
        random.normal(mean, spread, seeds)
        for mean, spread, seeds in zip(range(12), [0.5, 1, 3] * 4, [3, 5, 10, 4] * 3, strict=True)
    ]
    expected = [[stats.ttest_ind(a, b, equal_var=False).pvalue >= 0.05 for b in rows] for a in rows]
    assert indistinct(rows).tolist() == expected
    assert indistinct([np.zeros(3), np.zeros(3), np.ones(3), np.array([9.0])])[0].tolist() == [True, True, False, True]


def test_aggregates_agree_with_scipy():
    own, rival = np.random.default_rng(0).normal([[[1]], [[0]]], 1, (2, 7, 3)).round()
    across = Across(3, "", {"own": own, "rival": rival}, [])
    assert across.iqm("own")[0] == pytest.approx(stats.trim_mean(own.ravel(), 0.25))
    assert across.improvement("own", "rival")[0] == pytest.approx(stats.mannwhitneyu(own, rival).statistic.mean() / 49)
    assert across.profile("own", np.array([0.5]))[0] == pytest.approx([(own > 0.5).mean()])


def test_intervals_cover_when_a_seed_sways_every_board():
    random = np.random.default_rng(0)
    runs = random.normal(size=(200, 5, 1)) + 0.2 * random.normal(size=(200, 5, 4))
    intervals = np.array([Across(4, "", {"m": scores}, []).iqm("m")[1:] for scores in runs])
    assert 0.88 < ((intervals[:, 0] < 0) & (intervals[:, 1] > 0)).mean() < 1


def test_tensorboard_gets_each_evaluation(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (tmp_path / "tiny.toml").write_text(PENDULUM)
    results = cb.run(
        tmp_path / "tiny.toml", tmp_path, strategies=["naive"], set={"loggers": ["tensorboard"]}, workers=1
    )
    events = EventAccumulator(str(tmp_path / "tensorboard/iql+naive/seed-1")).Reload().Scalars("return")
    assert [event.step for event in events] == [0, 10, 20]
    assert [event.value for event in events] == pytest.approx(results.scores.query("seed == 1")["return"].tolist())
