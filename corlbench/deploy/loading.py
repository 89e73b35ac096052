"""Finding a policy in a run's folder. Its algorithm is looked up by name, so loading runs no code from the folder."""

import functools
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import gymnasium as gym
import numpy as np

from corlbench.core.episodes import Array
from corlbench.core.learner import Budget, Method, Scaling, Setup
from corlbench.core.spaces import deserialise_space, encode
from corlbench.core.stream import Spec
from corlbench.data.logs.encoding import Encoding
from corlbench.deploy.inputs import Inputs
from corlbench.deploy.module import PolicyModule
from corlbench.deploy.policy import InPlay, TrainedPolicy
from corlbench.engine.acting import lanes_for
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.executor import of_seed
from corlbench.engine.player import weights_of_task
from corlbench.engine.task_scaling import scaler_class
from corlbench.engine.update import Program
from corlbench.plugin.registry import Registry
from corlbench.results.ranked_rows import read_rows
from corlbench.results.rows import Row
from corlbench.results.runs import read_about
from corlbench.results.store import Store
from corlbench.results.table_files import ROW, read_table
from corlbench.util.errors import DamagedFile, InputError, at, unknown
from corlbench.util.settings import build


def load_policy(
    folder: str | os.PathLike[str],
    algorithm: str | None = None,
    strategy: str | None = None,
    *,
    params: str = "",
    seed: int | None = None,
    task: str | None = None,
    plugins: Iterable[object] = (),
) -> TrainedPolicy:
    """The final policy of the best row that has these names and settings, from its first seed that finished.

    If it was told its task in training, `task` names the one that it is to do.
    """
    folder = Path(folder).expanduser()
    row = choose_row(folder, algorithm, strategy, params)
    with at(f"{folder}: {row.label}"):
        seed, stack, saved = _final_checkpoint(folder, row, seed)
        observed, acted = map(deserialise_space, row.facts.spaces)
        trained_on = Spec(observed, acted, row.facts.on_policy, row.facts.horizon, tasks=row.facts.tasks)
        ids = _task_id(row, task)
        if len(ids):
            observed = gym.spaces.Box(-np.inf, np.inf, (trained_on.observation_size - len(ids),), np.float32)
        spec, registry = attrs.evolve(trained_on, observation_space=observed, tasks=()), Registry(plugins)
        method, state = _method(row, registry), saved["learner"]
        encoding = build(Encoding, row.facts.encoding or {})
        inputs = Inputs(observed, encoding.readings)
        if isinstance(method, Algorithm):
            tensors, number = of_seed(state["tensors"], stack.index(seed)), int(ids.argmax()) if len(ids) else 0
            adapters = tuple(_strategy(row, place, registry) for place in state.get("adapted_by", ()))
            program = Program(method, Setup(spec=trained_on, seeds=(), strategies=adapters))
            scaler = scaler_class(trained_on).from_state(trained_on, state).of(number)
            module = PolicyModule(program, spec, encoding, scaler, tensors | weights_of_task(tensors, number), ids)
            lanes = lanes_for(method, trained_on)
            by_module = functools.partial(module.on_rows, lanes=lanes)
            return TrainedPolicy(
                row.label, seed, spec, encoding, by_module, module, InPlay(lanes, 1) if lanes else None
            )
    budget, scaling = build(Budget, row.facts.identity["budget"]), build(Scaling, row.facts.identity["scaling"])
    learner = method.learner(
        Setup(spec=trained_on, seeds=stack, stages=row.facts.stages, budget=budget, scaling=scaling)
    )
    learner.load_state_dict(state)

    def by_learner(rows: Array) -> Array:
        rows = encode(observed, rows) if inputs.encoder is None else inputs.encoder.encode(rows, np)
        rows = rows.reshape(len(rows), *(observed.shape or [-1]))
        rows = np.hstack([rows, np.tile(ids, (len(rows), 1))]) if len(ids) else rows
        return encoding.decode(np.asarray(learner.act(np.stack([rows] * len(stack))))[stack.index(seed)], np)

    return TrainedPolicy(
        row.label,
        seed,
        spec,
        encoding,
        by_learner,
        None,
        InPlay(learner.episodic, len(stack)) if learner.episodic else None,
    )


def _task_id(row: Row, task: str | None) -> Array:
    """One-hot, or empty for a policy that is not told its task."""
    tasks = row.facts.tasks
    if tasks and task is None:
        raise InputError(f"it must be told its task (--task): {', '.join(tasks)}")
    if task is not None and task not in tasks:
        raise unknown("task", task, tasks) if tasks else InputError("it is never told its task, so name none")
    return np.array([name == task for name in tasks], np.float32)


def _final_checkpoint(folder: Path, row: Row, seed: int | None) -> tuple[int, tuple[int, ...], dict[str, Any]]:
    """The seed, the stack that it was trained in, and that stack's checkpoint."""
    store = Store(folder)
    stacks = {own: cell.stack for own, cell in sorted(store.cells(row.facts.key).items()) if cell.status == "finished"}
    planned = read_about(folder).seeds
    seeds = [*(own for own in planned if own in stacks), *(own for own in stacks if own not in planned)]
    # The first seed's policy must not turn into another's unnoticed.
    if seed not in stacks and (fault := next(store.faults(row.facts.key), None)):
        raise DamagedFile(f"{fault}. Repeat the `corlbench run` that wrote it, which trains it again")
    if not store.cells(row.facts.key):
        raise InputError("its final checkpoint is not in the folder's cells/")
    if not seeds or seed not in (None, *seeds):
        raise InputError(f"the seeds that finished are {seeds}" + ("" if seed is None else f", not {seed}"))
    seed = seeds[0] if seed is None else seed
    saved = store.checkpoint(row.facts.key, stacks[seed]) or {}
    if saved.get("progress", {}).get("next_stage", 0) <= row.facts.stages:
        path = store.checkpoint_path(row.facts.key, stacks[seed])
        raise DamagedFile(f"{path} is not its final checkpoint. Delete it, and repeat the `corlbench run`")
    return seed, tuple(stacks[seed]), saved


def _ranked_rows(folder: Path) -> list[Row]:
    """The latest command's, best first, and then those of earlier commands on the same boards."""
    by_names = {row.names: row for row in read_about(folder).rows}
    if (stored := read_rows(folder)) is not None:
        return [entry.row for entries in stored for entry in entries]
    ranked = read_table(folder / "leaderboard.csv", {})[ROW[1:]].itertuples(index=False, name=None)
    return [by_names[names] for names in ranked if names in by_names]


def choose_row(folder: Path, algorithm: str | None, strategy: str | None, params: str) -> Row:
    rows = _ranked_rows(folder)
    with at(folder):
        for kind, wanted in {"algorithm": algorithm, "strategy": strategy}.items():
            known = {getattr(row, kind) for row in rows}
            rows = [row for row in rows if wanted is None or getattr(row, kind).lower() == wanted.lower()]
            if not rows:
                raise unknown(kind, str(wanted), known)
        matching = [row for row in rows if set(params.split()) <= set(row.params.split())]
        if not matching:
            raise unknown("params", params, [row.params for row in rows])
        if len(conditions := {row.stated_conditions for row in matching}) > 1:
            raise InputError(f"its rows are ranked apart. Choose with params: {' or '.join(sorted(conditions))}")
        _require_grounds(folder, matching)
    return matching[0]


def _require_grounds(folder: Path, rows: list[Row]) -> None:
    """Take the first row for the best only if its estimate can be trusted. An only row is no choice, and is given."""
    if rows[0].facts.assessment is None:
        return
    first = {entry.row.names: entry for entries in read_rows(folder) or () for entry in entries}.get(rows[0].names)
    if first is None:  # the folder has lost the file that says so
        cause = "the run's ranking is not in the folder"
    elif doubt := first.doubt:
        cause = f"the estimates failed their self-test: {doubt}"
    elif first.merit is None:
        cause = "the log holds too little of what the policy does to estimate its return"
    else:
        return
    if len(rows) > 1:
        raise InputError(
            f"no row is known to be the best, because {cause}. Name one by its algorithm (-a), strategy (-s) "
            f"and params: {'; '.join(row.label for row in rows[:20])}"
        )
    logging.getLogger("corlbench").warning("Nothing vouches for %s, because %s.", rows[0].label, cause)


def _method(row: Row, registry: Registry) -> Method:
    settings: dict[str, Any] = dict(row.facts.identity["algorithm"]["settings"])
    if isinstance(described := settings.get("forecaster"), dict):
        by_class = {cls.__qualname__: cls for cls in registry.all("forecaster").values()}
        if described["class"] not in by_class:
            raise unknown("forecaster", described["class"], by_class)
        settings["forecaster"] = build(by_class[described["class"]], described["settings"])
    return build(registry.get("algorithm", row.algorithm), settings)


def _strategy(row: Row, place: int, registry: Registry) -> Any:
    settings = row.facts.identity["strategies"][place]["settings"]
    return build(registry.get("strategy", row.strategy.split("+")[place]), settings)
