"""Filling an update's inputs from the memory and the current stage."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.engine.batch import row_size
from corlbench.engine.memory import Memory
from corlbench.engine.nets import State
from corlbench.engine.pool import Pool
from corlbench.engine.sampling import draw_noise, draw_rows, weight_runs
from corlbench.engine.strategy import defining, needs_of
from corlbench.engine.update import Program
from corlbench.util.seeding import random_generator


def input_buffers(program: Program, setup: Setup) -> State:
    """The tensors that an update reads. Their shapes do not depend on the data, so one graph serves all stages."""
    rows = (len(setup.seeds), program.algorithm.batch_size)
    shapes: dict[str, tuple[int, ...]] = {"rows": (*rows, row_size(setup.spec))}
    shapes |= {f"noise/{name}": (*rows, *noise.shape) for name, noise in program.noise.items()}
    if defining("loss_weights", setup.strategies):
        shapes["loss_weights"] = rows
    if "memory_batch" in needs_of(setup.strategies):
        shapes |= {"memory_rows": shapes["rows"], "has_memory": rows[:1]}
    return {name: torch.zeros(shape, device=setup.device) for name, shape in shapes.items()}


def checked(values: Array, count: int, method: str, unit: str) -> Array:
    values = np.asarray(values, dtype=np.float64)
    if values.shape != (count,):
        raise ValueError(f"`{method}` must give one number per {unit} ({count}), not the shape {values.shape}")
    return values


class Feed:
    def __init__(self, program: Program, setup: Setup, memory: Memory) -> None:
        self.inputs = input_buffers(program, setup)
        self._setup, self._memory = setup, memory
        self._batch_size, self._noise = program.algorithm.batch_size, program.noise
        self._weights: list[dict[str, Array]] = []
        self._row_numbers: list[Array] = []

    def weigh(self, pools: Sequence[Pool], diverged: Sequence[int]) -> None:
        """Ask the strategies for this stage's weights. They may rest on the critics, so they are saved."""
        self._weights = []
        for pool in pools:
            strategies = () if pool.seed in diverged else self._setup.strategies
            rows = int(pool.lengths.sum())
            factors = {
                method: [checked(getattr(s, method)(pool), rows, method, "row") for s in defining(method, strategies)]
                for method in ("sampling_weights", "loss_weights")
            }
            sampling = factors["sampling_weights"] or [pool.per_row(~pool.remembered).astype(np.float64)]
            weights = {"knots": weight_runs(np.prod(sampling, axis=0))}
            if "loss_weights" in self.inputs:
                weights["loss"] = np.prod([np.ones(rows), *factors["loss_weights"]], axis=0).astype(np.float32)
            self._weights.append(weights)

    def open_stage(self) -> None:
        self._row_numbers = [self._memory.row_numbers(position) for position in range(len(self._setup.seeds))]
        if "has_memory" in self.inputs:
            self.inputs["has_memory"].copy_(torch.from_numpy(self._memory.transitions() > 0))

    def draw(self, stage: int, block: int, updates: int) -> State:
        """The row numbers and the noise for a block of updates, each laid out [updates, seeds, rows, ...]."""
        per_seed = [self._draw(position, stage, block, updates) for position in range(len(self._setup.seeds))]
        return {key: torch.stack([one[key] for one in per_seed], 1) for key in per_seed[0]}

    def load(self, block: State) -> Iterator[None]:
        """Fill `inputs` for each update of a block in turn, with no wait for the device in between."""
        updates, drawn = len(block["rows"]), {key: values.to(self._setup.device) for key, values in block.items()}
        table = self._memory.table
        gathers = [
            (self.inputs[key].view(-1, table.shape[1]), drawn.pop(key).flatten(1).unbind())
            for key in ("rows", "memory_rows")
            if key in drawn
        ]
        copies = [(self.inputs[key], values.unbind()) for key, values in drawn.items()]
        for update in range(updates):
            for buffer, numbers in gathers:
                torch.index_select(table, 0, numbers[update], out=buffer)
            for buffer, values in copies:
                buffer.copy_(values[update])
            yield

    def state_dict(self) -> list[dict[str, Any]]:
        return [{name: torch.tensor(array) for name, array in weights.items()} for weights in self._weights]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self._weights = [{name: tensor.numpy() for name, tensor in weights.items()} for weights in state]

    def _draw(self, position: int, stage: int, block: int, updates: int) -> State:
        seed, shape = self._setup.seeds[position], (updates, self._batch_size)
        weights, row_numbers = self._weights[position], self._row_numbers[position]
        chosen = draw_rows(weights["knots"], random_generator(seed, "rows", stage, block).random(shape))
        drawn = {"rows": row_numbers[chosen]}
        if "loss" in weights:
            drawn["loss_weights"] = weights["loss"][chosen]
        if "memory_rows" in self.inputs:  # remembered rows come first in the pool
            remembered = max(1, self._memory.transitions()[position])
            chosen = random_generator(seed, "memory rows", stage, block).integers(remembered, size=shape)
            drawn["memory_rows"] = row_numbers[chosen]
        noise = draw_noise(self._noise, shape, seed, "noise", stage, block, device=self._setup.device)
        return {key: torch.from_numpy(values) for key, values in drawn.items()} | noise
