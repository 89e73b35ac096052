"""Draws the manual's figures from the published boards: python leaderboard/doc_figures.py"""

from published import ROBOTS, ROOT, board
from suite_tables import suite

from corlbench.report.figures.curves import plot_returns
from corlbench.report.figures.drawing import as_png, printed
from corlbench.report.figures.overview import plot_environments, plot_scores

FIGURES = {
    "suite": lambda: plot_scores(suite()),
    "dicorl": lambda: plot_environments([board(f"dicorl-{robot.lower()}") for robot in ROBOTS]),
    "halfcheetah-quick": lambda: plot_returns(board("halfcheetah-quick")),
    "speeds": lambda: plot_environments([board(f"{task}-speeds") for task in ("recommender", "reacher", "diabetes")]),
}

if __name__ == "__main__":
    with printed():
        for name, plot in FIGURES.items():
            (ROOT / f"leaderboard/figures/{name}.png").write_bytes(as_png(plot()))
