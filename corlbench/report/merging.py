"""`corlbench merge`: one folder from the shards of a run."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from corlbench.plugin.registry import FOR_REPORTS, Registry
from corlbench.report.analysis.metrics import find_metrics
from corlbench.report.analysis.standings import Standings
from corlbench.report.outputs import Results, output_names, results_folder, write_outputs
from corlbench.results.joining import Folder, comparable, join, read_runs
from corlbench.results.store import Store
from corlbench.util.errors import InputError


def merge(folders: Sequence[Folder], out: Folder, plugins: Iterable[object] = ()) -> Results:
    """Join the folders of one scenario, such as its shards, into `out`. A run there goes on from all their cells."""
    out = Path(out).expanduser()
    owned = results_folder(out)
    owned.require(["run.json"])
    runs = read_runs([*folders, out] if (out / "run.json").exists() else folders)
    if len(groups := comparable(runs)) > 1:
        first, second = (next(iter(group)) for group in groups[:2])
        raise InputError(
            f"{first} and {second} differ in scenario, stream or budget, or in protocol. `corlbench report` takes both"
        )
    merged, registry = join(runs), Registry(plugins, only=FOR_REPORTS)
    metrics = find_metrics(merged.about.scenario["metrics"], registry)
    owned.require(output_names(merged.about.rows))
    for folder, run in runs.items():
        for row in run.about.rows:
            Store(out).copy_from(Store(folder), row.facts.key)
    with owned.lock():
        return write_outputs(Standings(merged, metrics, registry.all("look")), owned)
