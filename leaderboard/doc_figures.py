"""Draws the manual's figures from the published boards: python leaderboard/doc_figures.py"""

from doc_tables import ROBOTS, ROOT
from suite_tables import standings_of, suite

from corlbench.report.figures.curves import plot_returns
from corlbench.report.figures.drawing import as_png, printed
from corlbench.report.figures.overview import plot_environments, plot_scores

FIGURES = {
    "suite": lambda: plot_scores(suite()),
    "dicorl": lambda: plot_environments(standings_of(*(f"dicorl-{robot}" for robot in ROBOTS.values()))),
    "halfcheetah-quick": lambda: plot_returns(*standings_of("halfcheetah-quick")),
    "speeds": lambda: plot_environments(standings_of("recommender-speeds", "reacher-speeds", "diabetes-speeds")),
}

if __name__ == "__main__":
    with printed():
        for name, plot in FIGURES.items():
            (ROOT / f"leaderboard/figures/{name}.png").write_bytes(as_png(plot()))
