"""The files that a run writes beside its store."""

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path

import attrs
import pandas as pd
from PIL import Image

from corlbench.files import atomic
from corlbench.protocols import Metric
from corlbench.report.tables import Tables, scores
from corlbench.runs import ROW, Run, write_run, write_table


@attrs.frozen(eq=False)
class Results:
    """What `corlbench.run` returns. Each frame is also a CSV file in `folder`."""

    leaderboard: pd.DataFrame
    """A row per combination, best first."""
    scores: pd.DataFrame
    """A row per seed and stage."""
    records: pd.DataFrame
    """A row per evaluation episode."""
    failures: pd.DataFrame
    """A row per cell that raised or diverged."""
    folder: Path
    tables: Tables = attrs.field(repr=False)


def write_outputs(run: Run, metrics: Mapping[str, Metric], folder: Path) -> Results:
    """The caller holds the lock on the folder's outputs."""
    tables = Tables(run, metrics)
    failures = run.cells.loc[run.cells["status"] != "finished", [*ROW, "seed", "status", "error"]]
    results = Results(
        tables.leaderboard, scores(run.records), run.records, failures.reset_index(drop=True), folder, tables
    )
    for name in ("leaderboard", "scores", "failures"):
        write_table(getattr(results, name), folder / f"{name}.csv")
    write_run(run, folder)
    _write_figures(tables, folder)
    return results


def _write_figures(tables: Tables, folder: Path) -> None:
    shown = [(folder / name).read_bytes() for name in ("run.json", "records.csv", "leaderboard.csv")]
    stamp = hashlib.sha256(b"".join(shown)).hexdigest()
    with contextlib.suppress(OSError), Image.open(folder / "returns.png") as drawn:
        if drawn.info.get("Shows") == stamp:  # importing matplotlib and drawing would be most of a rerun
            return
    from corlbench.report import curves, sweeps

    for name, plot in {
        "sweep": sweeps.plot_sweep,
        "weights": sweeps.plot_weights,
        "returns": curves.plot_returns,  # last, since its stamp vouches for all
    }.items():
        if (figure := plot(tables)) is None:  # one from an earlier run would pass for this run's
            (folder / f"{name}.png").unlink(missing_ok=True)
        else:
            with atomic(folder / f"{name}.png") as draft:
                figure.savefig(draft, dpi=130, format="png", metadata={"Shows": stamp})
