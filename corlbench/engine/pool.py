"""What a strategy sees of the data: one seed's memory and the current stage."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from corlbench.core.episodes import Array, ranges
from corlbench.engine.batch import Batch
from corlbench.util.seeding import random_generator


@attrs.frozen(eq=False)
class Pool:
    """One seed's remembered trajectories, then the current stage's. Arrays have an entry per trajectory."""

    seed: int
    current_stage: int
    stages: Array
    """The stage that each trajectory came from. It is 0 for rows that a strategy made up."""
    numbers: Array
    """Its position within that stage."""
    lengths: Array
    returns: Array
    """Of the whole episode, in the environment's units, even if the memory holds only its start.

    While no episode has terminated, a shorter one is made up to the longest with steps of poor reward, so that
    their order does not depend on the rewards' offset.
    """
    _q_of_rows: Callable[[], Array] | None
    _read: Callable[[Array], Batch]
    tasks: Array = attrs.Factory(lambda pool: np.zeros_like(pool.stages), takes_self=True)
    """Returns can be compared only within a task."""
    _results: dict[object, Any] = attrs.field(factory=dict)

    def once[Result](self, work: Callable[[Pool], Result]) -> Result:
        """`work(pool)`, which is done only once for all the hooks that see the same data."""
        if work not in self._results:
            self._results[work] = work(self)
        return self._results[work]

    @property
    def remembered(self) -> Array:
        return self.stages < self.current_stage

    @property
    def current_task(self) -> int:
        return int(self.tasks[-1])

    @property
    def has_q(self) -> bool:
        """Whether the algorithm has a critic."""
        return self._q_of_rows is not None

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

    def of_task(self, task: int) -> Pool:
        """Only that task's trajectories."""
        own, q = self.tasks == task, self._q_of_rows
        rows = ranges(self.first_rows[own], self.lengths[own])
        columns = {name: getattr(self, name)[own] for name in ("stages", "tasks", "numbers", "lengths", "returns")}
        return attrs.evolve(
            self,
            q_of_rows=q and (lambda: q()[rows]),
            read=lambda numbers: self._read(rows[numbers]),
            results={},
            **columns,
        )

    def weigh_by_task(self, weigh: Callable[[Pool], Array]) -> Array:
        """Sampling weights from each task's own pool. The current task gets half, and the others share the rest."""
        tasks = np.unique(self.tasks).tolist()
        if len(tasks) == 1:
            return weigh(self)
        weights, task_of_row = np.empty(self.lengths.sum()), self.per_row(self.tasks)
        for task in tasks:
            own, share = weigh(self.of_task(task)), 1 if task == self.current_task else 1 / (len(tasks) - 1)
            weights[task_of_row == task] = share * own / own.sum()
        return weights

    def mean_q(self) -> Array:
        """The mean over each trajectory of the current critics' Q(s, a)."""
        if self._q_of_rows is None:
            raise ValueError('the algorithm has no critic; a strategy that uses Q must list "q" in `needs`')
        return np.add.reduceat(self._q_of_rows(), self.first_rows) / self.lengths

    def lottery(self) -> Array:
        """A uniform number that stays with each trajectory. Keeping the highest is reservoir sampling."""
        tickets = np.empty(len(self.lengths))
        for stage in np.unique(self.stages).tolist():
            numbers = self.numbers[self.stages == stage]
            drawn = random_generator(self.seed, "lottery", stage).random(numbers.max() + 1)
            tickets[self.stages == stage] = drawn[numbers]
        return tickets
