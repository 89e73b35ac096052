import itertools
import re
import shutil
import subprocess

import attrs
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corlbench as cb
from commands import command
from corlbench.plugin.registry import FOR_REPORTS, Registry
from corlbench.report.analysis.comparison import Across, indistinct
from corlbench.report.analysis.labels import labels
from corlbench.report.analysis.standings import Standings
from corlbench.report.figures.curves import plot_returns
from corlbench.report.figures.drawing import pens_for
from corlbench.report.figures.overview import plot_cost
from corlbench.report.figures.sweeps import plot_sweep
from corlbench.results.rows import Row
from corlbench.results.runs import read_run
from helpers import PENDULUM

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
        Registry([Named()], only=["metrics"])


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
    assert counts == ["9", "0", "0"] and "&lt;b&gt;=1+1" in page


def test_ties_follow_holms_steps():
    random = np.random.default_rng(0)
    rows = [
        random.normal(mean, spread, seeds)
        for mean, spread, seeds in zip(range(12), [0.5, 1, 3] * 4, [3, 5, 10, 4] * 3, strict=True)
    ]
    pairs = itertools.combinations(range(12), 2)
    chances = sorted((stats.ttest_ind(rows[a], rows[b], equal_var=False).pvalue, a, b) for a, b in pairs)
    expected = np.ones((12, 12), bool)
    for step, (chance, a, b) in enumerate(chances):
        if chance >= 0.05 / (66 - step):
            break
        expected[a, b] = expected[b, a] = False
    assert indistinct(rows).tolist() == expected.tolist() and 0 < step < sum(chance < 0.05 for chance, *_ in chances)
    assert indistinct([np.zeros(3), np.zeros(3), np.ones(3), np.array([9.0])])[0].tolist() == [True, True, False, True]


def test_many_equal_rows_are_seldom_told_apart():
    boards = np.random.default_rng(0).normal(size=(300, 12, 5))
    assert np.mean([not indistinct(list(rows)).all() for rows in boards]) < 0.07


@pytest.mark.skipif(not (shutil.which("pdffonts") and shutil.which("pdftotext")), reason="needs Poppler's tools")
@pytest.mark.parametrize(("name", "inches"), [("tiny-returns", 3.25), ("iqm", 3.25), ("environments", 6.75)])
def test_figures_fit_a_paper_with_truetype_fonts_and_no_title(folder, name, inches):
    path = folder / f"out/{name}.pdf"
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", path.read_bytes())[1]) == 72 * inches
    fonts = subprocess.check_output(["pdffonts", path], text=True).splitlines()[2:]
    assert fonts and all(re.search(r"TrueType +\S+ +yes", line) for line in fonts)
    text = subprocess.check_output(["pdftotext", path, "-"], text=True)
    assert "IQL + replay" in text and "interval" not in text


def standings_of(folder, metric="lst"):
    registry = Registry(only=FOR_REPORTS)
    return Standings(read_run(folder), {metric: registry.get("metric", metric)}, registry.all("look"))


def test_rows_of_much_the_same_time_keep_clear_of_the_cost_figures_edge(folder, monkeypatch):
    monkeypatch.setattr(Standings, "seconds", lambda self, row: np.array([1000.0 + self.ranked.index(row)]))
    (axes,) = plot_cost(standings_of(folder / "short")).axes
    left, right = axes.get_xlim()
    assert left == 0 and 1030 < right < 1100


@pytest.mark.parametrize(("metric", "title"), [("nregret", "Normalised regret"), ("regret", "Regret")])
def test_a_sweeps_axes_are_named_in_words(tmp_path, metric, title):
    settings = {"stream.episodes": 5, "stream.sweep.speed": [0, 2], "metrics": [metric]}
    cb.run("recommender-speeds", tmp_path, algorithms=["onpg"], seeds=2, set=settings, workers=1)
    (axes,) = plot_sweep(standings_of(tmp_path, metric)).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Speed", title)


def test_bands_lie_within_the_axes(folder):
    (axes,) = plot_returns(standings_of(folder / "short")).axes
    ends = np.concatenate([band.get_paths()[0].vertices[:, 1] for band in axes.collections])
    assert len(axes.collections) == 3 and axes.get_ylim()[0] <= ends.min() < ends.max() <= axes.get_ylim()[1]


def test_a_method_looks_the_same_whatever_stands_beside_it():
    def row(algorithm, strategy, **more):
        return Row(algorithm=algorithm, strategy=strategy, **{"settings": {}} | more)

    class Mine:
        @cb.hookimpl
        def corlbench_looks(self):
            return {"mine": cb.Look("Mine"), "bc+mine": cb.Look(colour="#123456")}

    rows = [row("eiql", "replay+average"), row("iql", "theirs"), row("bc", "mine"), row("spin", "naive", own_loop=True)]
    looks = Registry([Mine()], only=FOR_REPORTS).all("look")
    named = labels(rows, looks)
    assert [label.text for label in named.values()] == ["EREIQL + average", "IQL + theirs", "BC + Mine", "SPIN"]
    assert [named[rows[0]].colour, named[rows[2]].colour] == [looks["eiql+replay"].colour, "#123456"]
    for own in rows:
        assert pens_for(labels([own], looks).values())[named[own]] == pens_for(named.values())[named[own]]
    tuned = row("iql", "theirs", settings={"expectile": 0.9}, trials=8)
    assert [labels(own, looks)[tuned].text for own in ([tuned], [tuned, *rows])] == [
        "IQL + theirs",
        "IQL + theirs (tuned)",
    ]


def test_a_table_has_each_method_on_each_board(folder):
    table = (folder / "out/tables.md").read_text().partition("## Each method on each board")[2]
    (line, *_) = (line for line in table.splitlines() if line.startswith("| IQL + replay"))
    boards = [pd.read_csv(folder / name / "leaderboard.csv").set_index("strategy") for name in ("short", "long")]
    assert re.findall(r"(-?[\d,]+) ±", line) == [f"{board['lst']['replay']:,.0f}" for board in boards]
    assert "lst: The return after the last stage." in table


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
