"""Putting runs together: `corlbench merge` and `corlbench report`."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import attrs
import pandas as pd

from corlbench.errors import InputError, at
from corlbench.protocols import Metric
from corlbench.registry import Registry
from corlbench.report.outputs import Results, output_names, results_folder, write_outputs
from corlbench.report.tables import Tables
from corlbench.rows import Row
from corlbench.runs import Run, read_run
from corlbench.store import Store
from corlbench.table_files import ROW

Folder = str | os.PathLike[str]


def merge(folders: Sequence[Folder], out: Folder, plugins: Iterable[object] = ()) -> Results:
    """Join the folders of one scenario, such as its shards, into `out`. A run there goes on from all their cells."""
    out = Path(out).expanduser()
    owned = results_folder(out)
    owned.require(["run.json"])
    runs = _read_all([*folders, out] if (out / "run.json").exists() else folders)
    if len(groups := _comparable(runs)) > 1:
        first, second = (next(iter(group)) for group in groups[:2])
        raise InputError(
            f"{first} and {second} differ in scenario, stream or budget, or in protocol. `corlbench report` takes both"
        )
    merged = join(runs)
    metrics = find_metrics(merged.about.scenario["metrics"], Registry(plugins, only="metrics"))
    owned.require(output_names(merged.about.rows))
    for folder, run in runs.items():
        for row in run.about.rows:
            Store(out).copy_from(Store(folder), row.facts.key)
    with owned.lock():
        return write_outputs(merged, metrics, owned)


def make_report(
    folders: Folder | Sequence[Folder],
    out: Folder | None = None,
    *,
    metrics: Sequence[str] = (),
    plugins: Iterable[object] = (),
) -> pd.DataFrame:
    """Write a report from stored records, and return its leaderboard. `metrics` come before the runs' own."""
    all_tables, _ = report_on([folders] if isinstance(folders, str | os.PathLike) else folders, out, metrics, plugins)
    return pd.concat([tables.leaderboard for tables in all_tables], ignore_index=True)


def report_on(
    folders: Sequence[Folder], out: Folder | None, metrics: Sequence[str], plugins: Iterable[object]
) -> tuple[list[Tables], Path]:
    from corlbench.report.document import write_report

    registry, all_tables = Registry(plugins, only="metrics"), []
    wanted = find_metrics(metrics, registry)
    for group in _comparable(_read_all(folders)):
        run = join(group)
        own = find_metrics(run.about.scenario["metrics"], registry, optional=True)
        suited = {name: metric for name, metric in wanted.items() if _suits(metric, run)}
        all_tables.append(Tables(run, suited | own))
        if missing := len(run.missing()):
            logging.getLogger("corlbench").warning("%s lacks %d of its cells.", run.about.name, missing)
    for name in wanted.keys() - {name for tables in all_tables for name in tables.metrics}:
        raise InputError(f"the metric {name} needs a column or a reference row that these records lack")
    folder = Path(out or (Path(folders[0], "report") if len(folders) == 1 else "report")).expanduser()
    write_report(all_tables, folder)
    return all_tables, folder


def find_metrics(names: Iterable[str], registry: Registry, optional: bool = False) -> dict[str, Metric]:
    metrics = {}
    for name in names:
        try:
            metrics[registry.spelling("metric", name)] = registry.get("metric", name)
        except InputError as error:
            if not optional:
                raise InputError(f"{error} If a plugin has it, install that or give it with --plugin.") from None
            logging.getLogger("corlbench").warning("The metric %s is left out: its plugin is not loaded.", name)
    return metrics


def _suits(metric: Metric, run: Run) -> bool:
    has_columns = {*metric.needs, *["score"] * metric.normalised} <= set(run.records.columns)
    return has_columns and metric.reference in (None, *(row.strategy for row in run.about.rows))


def _read_all(folders: Sequence[Folder]) -> dict[Path, Run]:
    if not folders:
        raise InputError("name at least one folder")
    paths = {Path(folder).expanduser().resolve(): Path(folder).expanduser() for folder in folders}
    return {path: read_run(path) for path in paths.values()}


def _comparable(runs: Mapping[Path, Run]) -> list[dict[Path, Run]]:
    groups: dict[frozenset[str], dict[Path, Run]] = defaultdict(dict)
    for folder, run in runs.items():
        groups[frozenset(row.facts.board for row in run.about.rows)][folder] = run
    return list(groups.values())


def join(runs: Mapping[Path, Run]) -> Run:
    """The union of the runs' rows and cells, in the order that one run of them all would have."""
    first, *others = runs.values()
    if not others:
        return first
    rows: dict[tuple[str, str, str], tuple[Row, Path]] = {}
    for folder, run in runs.items():
        for row in run.about.rows:
            known, origin = rows.setdefault(row.names, (row, folder))
            if known.facts.key != row.facts.key:
                parts = [part for part, value in row.facts.identity.items() if known.facts.identity.get(part) != value]
                with at(f"{origin} and {folder}"):
                    raise InputError(
                        f"both have {row.label}, but differ in the code or settings of its {', '.join(parts)}"
                    )
    seeds = list(dict.fromkeys(seed for run in runs.values() for seed in run.about.seeds))
    metrics = list(dict.fromkeys(name for run in runs.values() for name in run.about.scenario["metrics"]))
    scenario = first.about.scenario | {"metrics": metrics} | ({} if seeds == first.about.seeds else {"seeds": seeds})
    about = attrs.evolve(first.about, scenario=scenario, rows=tuple(row for row, _ in rows.values()))
    cell, places = [*ROW, "seed"], {names: place for place, names in enumerate(rows)}
    cells = pd.concat([run.cells.assign(source=n) for n, run in enumerate(runs.values())], ignore_index=True)
    # Of two copies of a cell, one that raised gives way.
    cells = cells.sort_values("status", key=lambda status: status == "raised", kind="stable").drop_duplicates(cell)
    seed_places = {seed: place for place, seed in enumerate(seeds)}
    order = [(places[tuple(names)], seed_places[seed]) for *names, seed in cells[cell[1:]].itertuples(index=False)]
    cells = cells.iloc[sorted(range(len(order)), key=order.__getitem__)].reset_index(drop=True)
    records = pd.concat(
        [run.records.assign(source=n) for n, run in enumerate(runs.values()) if len(run.records)]
        or [first.records.assign(source=0)]
    )
    records = cells[[*cell, "source"]].merge(records, on=[*cell, "source"])
    return Run(about, cells.drop(columns="source"), records.drop(columns="source"))
