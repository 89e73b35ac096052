"""The only way to past data: a memory of trajectories, held to its budget."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array, Episodes, ranges
from corlbench.core.learner import Budget
from corlbench.core.stream import Spec
from corlbench.engine.batch import Batch, RawTransitions, row_size, scaled_table
from corlbench.engine.scaling import Scaler
from corlbench.util.seeding import random_generator


@attrs.frozen(eq=False)
class Pool:
    """One seed's remembered trajectories, then the current stage's. Arrays have an entry per trajectory."""

    seed: int
    current_stage: int
    stages: Array
    """The stage that each trajectory came from."""
    numbers: Array
    """Its position within that stage."""
    lengths: Array
    returns: Array
    """Of the whole episode, in the environment's units, even if the memory holds only its start.

    While no episode has terminated, a shorter one is made up to the longest with steps of poor reward, so that
    their order does not depend on the rewards' offset.
    """
    _q_of_rows: Callable[[], Array]
    _read: Callable[[Array], Batch]

    @property
    def remembered(self) -> Array:
        return self.stages < self.current_stage

    @property
    def first_rows(self) -> Array:
        """The number of each trajectory's first row."""
        return np.cumsum(self.lengths) - self.lengths

    def batch(self, rows: Array) -> Batch:
        """The rows with these numbers, on the processor."""
        return self._read(rows)

    def per_row(self, values: Array) -> Array:
        """Repeat each trajectory's value for each of its rows."""
        return np.repeat(values, self.lengths)

    def mean_q(self) -> Array:
        """The mean over each trajectory of the current critics' Q(s, a)."""
        return np.add.reduceat(self._q_of_rows(), self.first_rows) / self.lengths

    def lottery(self) -> Array:
        """A uniform number that stays with each trajectory. Keeping the highest is reservoir sampling."""
        tickets = np.empty(len(self.lengths))
        for stage in np.unique(self.stages).tolist():
            numbers = self.numbers[self.stages == stage]
            drawn = random_generator(self.seed, "lottery", stage).random(numbers.max() + 1)
            tickets[self.stages == stage] = drawn[numbers]
        return tickets


class Memory:
    """One table on the device: every row that any seed remembers, then the current stage's rows.

    Seeds share the table, and each has a list of trajectories that point into it. What is remembered is kept in the
    data's own units, and the table is made from it at each stage, whose scales may be new.
    """

    _COLUMNS = ("starts", "stages", "numbers", "lengths", "returns", "whole_lengths")

    def __init__(self, seeds: Sequence[int], spec: Spec, device: str) -> None:
        self.table = torch.empty(0, row_size(spec), device=device)
        self._seeds, self._spec = seeds, spec
        self._remembered = np.empty((0, row_size(spec)))
        nothing = {name: np.empty(0, np.float64 if name == "returns" else np.int64) for name in self._COLUMNS}
        self._kept = [nothing] * len(seeds)
        self._current = nothing
        self._stage = 0

    @property
    def stage_rows(self) -> Tensor:
        return self.table[len(self._remembered) :]

    def transitions(self) -> Array:
        """How many rows each seed remembers."""
        return np.array([kept["lengths"].sum() for kept in self._kept])

    def open_stage(self, index: int, episodes: Episodes, scaler: Scaler) -> None:
        self._stage, self._new_rows = index, RawTransitions(episodes, self._spec)
        self._poor_reward = scaler.poor_reward
        self.table = scaled_table([self._remembered, self._new_rows], self._spec, scaler).to(self.table.device)
        self._current = {
            "starts": len(self._remembered) + episodes.starts,
            "stages": np.full(len(episodes), index),
            "numbers": np.arange(len(episodes)),
            "lengths": episodes.lengths,
            "returns": episodes.returns,
            "whole_lengths": episodes.lengths,
        }

    def row_numbers(self, position: int) -> Array:
        """Where in the table the rows of a seed's pool are."""
        return _expand(self._trajectories(position))

    def pool(self, position: int, q: Callable[[Tensor], Tensor]) -> Pool:
        def q_of_rows() -> Array:
            chunks = torch.from_numpy(self.row_numbers(position)).to(self.table.device).split(4096)
            return torch.cat([q(self.table[chunk]) for chunk in chunks]).double().cpu().numpy()

        def read(rows: Array) -> Batch:
            return Batch.unpack(self.table[torch.from_numpy(self.row_numbers(position)[rows])].cpu(), self._spec)

        columns = self._trajectories(position)
        del columns["starts"]
        whole_lengths = columns.pop("whole_lengths")
        columns["returns"] += (whole_lengths.max() - whole_lengths) * self._poor_reward
        return Pool(self._seeds[position], self._stage, q_of_rows=q_of_rows, read=read, **columns)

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

    def _trajectories(self, position: int) -> dict[str, Array]:
        return {name: np.concatenate([self._kept[position][name], self._current[name]]) for name in self._COLUMNS}


def _expand(trajectories: dict[str, Array]) -> Array:
    return ranges(trajectories["starts"], trajectories["lengths"])


def _select(trajectories: dict[str, Array], priorities: Array | None, budget: Budget) -> dict[str, Array]:
    """The highest-priority trajectories that fit. The last is cut short, so that no room is wasted."""
    lengths = np.zeros_like(trajectories["lengths"])
    if priorities is not None:
        order = np.argsort(-priorities, kind="stable")[: budget.memory_trajectories]
        order = order[priorities[order] != -np.inf]
        ends = np.cumsum(trajectories["lengths"][order])
        if budget.memory_transitions is not None:
            ends = np.minimum(ends, budget.memory_transitions)
        lengths[order] = np.diff(ends, prepend=0)
    return {name: column[lengths > 0] for name, column in (trajectories | {"lengths": lengths}).items()}
