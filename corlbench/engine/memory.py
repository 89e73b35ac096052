"""The only way to past data: a memory of trajectories, held to its budget."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array, Episodes, ranges
from corlbench.core.learner import Budget
from corlbench.core.stream import Spec
from corlbench.engine.batch import Batch, RawTransitions, row_size, scaled_table, tasks_of_rows
from corlbench.engine.pool import Pool
from corlbench.engine.scaling import Scaler

_OF_A_CUT_START = ("first_times", "earned_before")
"""Not 0 only where a buffer has dropped an episode's first steps."""


class Memory:
    """One table on the device: every row that any seed remembers, then the current stage's rows.

    Seeds share the table, and each has a list of trajectories that point into it. What is remembered is kept in the
    data's own units, and the table is made from it at each stage, whose scales may be new.
    """

    _COLUMNS = ("starts", "stages", "tasks", "numbers", "lengths", "returns", "whole_lengths", *_OF_A_CUT_START)

    def __init__(self, seeds: Sequence[int], spec: Spec, device: str) -> None:
        self.table = torch.empty(0, row_size(spec), device=device)
        self._seeds, self._spec = seeds, spec
        self._remembered = np.empty((0, row_size(spec)))
        nothing = {
            name: np.empty(0, np.float64 if name in ("returns", "earned_before") else np.int64)
            for name in self._COLUMNS
        }
        self._kept = [nothing] * len(seeds)
        self._current = [nothing] * len(seeds)
        self._counted = [0] * len(seeds)
        """How many of each seed's current trajectories are in its pool. One that is still in progress is not."""
        self._results: list[dict[object, Any]] = [{} for _ in seeds]
        """Of `Pool.once`, for each seed's pool as it now is."""
        self._stage = 0
        self._earned: Array | None = None

    @property
    def first_new_row(self) -> int:
        return len(self._remembered)

    def stage_rows(self, position: int) -> range:
        current = self._current[position]
        return range(current["starts"][0], current["starts"][-1] + current["lengths"][-1])

    def places(self, position: int, rows: Array) -> Array:
        """Of a seed's rows in the table, as `windows` describes them."""
        own: dict[str, Array] = {
            name: np.append(self._kept[position][name], self._current[position][name]) for name in self._COLUMNS
        }
        if self._earned is None:
            rewards = Batch.unpack(self.table, self._spec).reward
            self._earned = np.append(0, np.zeros(len(rewards)) if rewards.is_meta else rewards.cpu().double().cumsum(0))
        totals = own["returns"] - own["earned_before"]
        for task in np.unique(own["tasks"]).tolist():
            scale, of_task = self._scaler.of(task).reward, own["tasks"] == task
            offsets = scale.origin * (own["whole_lengths"] - own["first_times"])
            totals[of_task] = ((totals - offsets) * scale.factor)[of_task]
        which = np.searchsorted(own["starts"], rows, "right") - 1
        starts, is_real = own["starts"][which], own["stages"][which] > 0  # made-up rows do not follow each other
        before, to_go = rows - starts, totals[which] - (self._earned[rows] - self._earned[starts])
        places = [before, own["lengths"][which] - 1 - before, own["first_times"][which] + before, to_go]
        return np.stack(places, -1, dtype=np.float32) * is_real[..., None]

    def remembered_rows(self, position: int) -> Array:
        """Their numbers in the table."""
        return _expand(self._kept[position])

    def transitions(self, made_up: bool = True) -> Array:
        """How many rows each seed remembers."""
        return np.array([kept["lengths"][made_up | (kept["stages"] > 0)].sum() for kept in self._kept])

    def add_made_up(self, position: int, rows: Array) -> None:
        """Raw rows that one seed remembers for the coming stage alone, as a trajectory for each task."""
        task_of_row = tasks_of_rows(rows, self._spec)
        tasks, lengths = np.unique(task_of_row, return_counts=True)
        added = {
            "starts": len(self._remembered) + np.cumsum(lengths) - lengths,
            "stages": np.zeros_like(tasks),
            "tasks": tasks,
            "numbers": np.arange(len(tasks)),
            "lengths": lengths,
            "returns": np.zeros(len(tasks)),
            "whole_lengths": lengths,
        } | {name: np.zeros_like(tasks) for name in _OF_A_CUT_START}
        self._kept[position] = {name: np.append(self._kept[position][name], added[name]) for name in added}
        self._remembered = np.concatenate([self._remembered, rows[np.argsort(task_of_row, kind="stable")]])

    def open_stage(self, index: int, episodes: Episodes, scaler: Scaler, task: int = 0) -> None:
        """With a dataset that all seeds share."""
        self.open_rows(index, RawTransitions(episodes, self._spec), scaler, task)
        lengths, zeros = episodes.lengths, np.zeros_like(episodes.lengths)
        columns = {"numbers": np.arange(len(lengths)), "lengths": lengths, "whole_lengths": lengths}
        columns |= {"returns": episodes.returns, "first_times": zeros, "earned_before": zeros}
        self.declare(0, 0, len(lengths), columns)
        self._current, self._counted = self._current[:1] * len(self._seeds), self._counted[:1] * len(self._seeds)

    def open_rows(self, index: int, rows: Array | RawTransitions, scaler: Scaler, task: int) -> None:
        """With raw rows that may yet change. `declare` says which are whose."""
        self._stage, self._task, self._new_rows, self._scaler = index, task, rows, scaler
        self.table = scaled_table([self._remembered, rows], self._spec, scaler).to(self.table.device)
        self._earned, self._results = None, [{} for _ in self._seeds]

    def refresh(self, rows: Array) -> None:
        """Take up the changes to these of the stage's raw rows."""
        scaled = scaled_table([self._new_rows[rows]], self._spec, self._scaler).to(self.table.device)
        self.table[torch.from_numpy(self.first_new_row + rows).to(self.table.device)] = scaled
        self._earned, self._results = None, [{} for _ in self._seeds]

    def declare(self, position: int, first: int, counted: int, columns: dict[str, Array]) -> None:
        """One seed's trajectories of this stage, which lie end to end from the stage's row `first`."""
        lengths, self._counted[position] = columns["lengths"], counted
        self._current[position] = columns | {
            "starts": self.first_new_row + first + np.cumsum(lengths) - lengths,
            "stages": np.full(len(lengths), self._stage),
            "tasks": np.full(len(lengths), self._task),
        }

    def row_numbers(self, position: int) -> Array:
        """Where in the table the rows of a seed's pool are."""
        return _expand(self._trajectories(position))

    def pool(self, position: int, q: Callable[[Tensor], Tensor] | None) -> Pool:
        numbers = functools.cache(functools.partial(self.row_numbers, position))

        def q_of_rows(q: Callable[[Tensor], Tensor]) -> Array:
            chunks = torch.from_numpy(numbers()).to(self.table.device).split(4096)
            return torch.cat([q(self.table[chunk]) for chunk in chunks]).double().cpu().numpy()

        def read(rows: Array) -> Batch:
            return Batch.unpack(self.table[torch.from_numpy(numbers()[rows])].cpu(), self._spec)

        columns = self._trajectories(position)
        for name in ("starts", *_OF_A_CUT_START):
            del columns[name]
        whole_lengths = columns.pop("whole_lengths")
        for task in np.unique(columns["tasks"]).tolist():
            own = (columns["tasks"] == task) & (columns["stages"] > 0)
            missing = whole_lengths[own].max(initial=0) - whole_lengths[own]
            columns["returns"][own] += missing * self._scaler.of(task).poor_reward
        q_of_own_rows = q and functools.partial(q_of_rows, q)
        results = self._results[position]
        return Pool(self._seeds[position], self._stage, q_of_rows=q_of_own_rows, read=read, results=results, **columns)

    def close_stage(self, priorities: Sequence[Array | None], budget: Budget) -> None:
        """Keep each seed's best trajectories (None keeps nothing), and drop every other row."""
        self._kept = [
            _select(self._trajectories(position), ranking, budget) for position, ranking in enumerate(priorities)
        ]
        wanted = np.zeros(len(self.table), bool)
        for kept in self._kept:
            wanted[_expand(kept)] = True
        new_position = np.cumsum(wanted) - 1
        for kept in self._kept:
            kept["starts"] = new_position[kept["starts"]]
        of_old, of_new = np.split(wanted, [len(self._remembered)])
        self._remembered = np.concatenate([self._remembered[of_old], self._new_rows[np.flatnonzero(of_new)]])
        self.table = self.table.new_empty(0, self.table.shape[1])

    def state_dict(self) -> dict[str, Any]:
        return {
            "table": torch.tensor(self._remembered),
            "kept": [{name: torch.tensor(column) for name, column in kept.items()} for kept in self._kept],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._remembered = state["table"].numpy()
        self._kept = [{name: column.numpy() for name, column in kept.items()} for kept in state["kept"]]
        for kept in self._kept:  # format 1 has none of these
            kept |= {name: kept.get(name, np.zeros_like(kept["stages"])) for name in ("tasks", *_OF_A_CUT_START)}

    def _trajectories(self, position: int) -> dict[str, Array]:
        kept, current = self._kept[position], self._current[position]
        return {name: np.append(kept[name], current[name][: self._counted[position]]) for name in self._COLUMNS}


def _expand(trajectories: dict[str, Array]) -> Array:
    return ranges(trajectories["starts"], trajectories["lengths"])


def _select(trajectories: dict[str, Array], priorities: Array | None, budget: Budget) -> dict[str, Array]:
    """Each task's highest-priority trajectories that fit its share. The last is cut short, so no room is wasted."""
    lengths = np.zeros_like(trajectories["lengths"])
    if priorities is not None:
        order = np.argsort(-priorities, kind="stable")
        order = order[(priorities[order] != -np.inf) & (trajectories["stages"][order] > 0)]
        tasks = trajectories["tasks"][order]
        queues = [order[tasks == task] for task in np.unique(tasks)]
        counts = _fair_shares(list(map(len, queues)), budget.memory_trajectories)
        queues = [queue[:count] for queue, count in zip(queues, counts, strict=True)]
        rows = _fair_shares([trajectories["lengths"][queue].sum() for queue in queues], budget.memory_transitions)
        for queue, most in zip(queues, rows, strict=True):
            lengths[queue] = np.diff(np.minimum(np.cumsum(trajectories["lengths"][queue]), most), prepend=0)
    return {name: column[lengths > 0] for name, column in (trajectories | {"lengths": lengths}).items()}


def _fair_shares(wanted: Sequence[int], total: int | None) -> list[int]:
    """Equal shares, with what one does not want going to the others."""
    shares, left = list(wanted), sum(wanted) if total is None else total
    for served, position in enumerate(np.argsort(wanted, kind="stable")):
        shares[position] = min(wanted[position], left // (len(wanted) - served))
        left -= shares[position]
    return shares
