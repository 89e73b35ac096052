"""Filling an update's inputs with the rows that a source chooses."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.engine.batch import Batch, row_size
from corlbench.engine.memory import Memory
from corlbench.engine.nets import State
from corlbench.engine.sampling import draw_noise
from corlbench.engine.strategy import defining, needs_of
from corlbench.engine.update import Program
from corlbench.engine.windows import PLACE_SIZE, rows_around
from corlbench.util.seeding import random_generator

BLOCK = 50
"""Updates whose random numbers are drawn together. The runner can regain control between blocks."""

_REWARDS_OF = {"rows": "rewards", "memory_rows": "memory_rewards"}
"""Each input of rows, and what the rewards that a strategy gives them are drawn as."""


class Source(Protocol):
    """A stage's dataset, a replay buffer, or the latest rollout; each beside what is remembered."""

    def choose(self, position: int, moment: int, block: int, shape: tuple[int, int]) -> dict[str, Array]:
        """For one seed, [updates, rows] each: the table's row numbers as "rows", and any further inputs."""


def input_buffers(program: Program, setup: Setup) -> State:
    """The tensors that an update reads. Their shapes do not depend on the data, so one graph serves all stages."""
    rows = (len(setup.seeds), program.algorithm.batch_size)
    data: dict[str, tuple[int, ...]] = {"rows": (*rows, row_size(setup.spec))}
    if program.reach:
        data = {"rows": (*rows, program.reach.length, row_size(setup.spec)), "places": (*rows, PLACE_SIZE)}
    shapes = dict(data)
    shapes |= {f"noise/{name}": (*rows, *noise.shape) for name, noise in program.noise.items()}
    shapes |= {f"notes/{name}": rows for name in program.algorithm.notes}
    if defining("loss_weights", setup.strategies):
        shapes["loss_weights"] = rows
    if "memory_batch" in needs_of(setup.strategies):
        shapes |= {f"memory_{name}": shape for name, shape in data.items()} | {"has_memory": rows[:1]}
    return {name: torch.zeros(shape, device=setup.device) for name, shape in shapes.items()}


class Feed:
    def __init__(self, program: Program, setup: Setup, memory: Memory) -> None:
        self.inputs = input_buffers(program, setup)
        self._program, self._setup, self._memory = program, setup, memory
        self._batch_size, self._noise, self._reach = program.algorithm.batch_size, program.noise, program.reach
        self._rewards: Array | None = None
        """[seeds, the table's rows], while a strategy replaces any."""

    def open_stage(self, rewards: Sequence[Array | None] = ()) -> None:
        """`rewards` replace those of each seed's pool, where it has any."""
        self._rewards = None
        if any(own is not None for own in rewards):
            logged = Batch.unpack(self._memory.table, self._setup.spec).reward.cpu().numpy()
            self._rewards = np.tile(logged, (len(rewards), 1))
            for position, own in enumerate(rewards):
                if own is not None:
                    self._rewards[position, self._memory.row_numbers(position)] = own
        if "has_memory" in self.inputs:
            self._remembered = list(map(self._memory.remembered_rows, range(len(self._setup.seeds))))
            self.inputs["has_memory"].copy_(torch.from_numpy(self._memory.transitions() > 0))

    def draw(self, source: Source, moment: int, block: int, updates: int) -> State:
        """The row numbers and the noise for a block of updates, each laid out [updates, seeds, rows, ...].

        `moment` and `block` seed them. The first is the stage's number or, online, that of a round of updates.
        """
        shape = (updates, self._batch_size)
        per_seed = [self._draw(source, position, moment, block, shape) for position in range(len(self._setup.seeds))]
        return {key: torch.stack([one[key] for one in per_seed], 1) for key in per_seed[0]}

    def load(self, block: State) -> Iterator[None]:
        """Fill `inputs` for each update of a block in turn, with no wait for the device in between."""
        updates, drawn = len(block["rows"]), {key: values.to(self._setup.device) for key, values in block.items()}
        table = self._memory.table
        gathers = [
            (self.inputs[key].view(-1, table.shape[1]), drawn.pop(key).flatten(1).unbind())
            for key in _REWARDS_OF
            if key in drawn
        ]
        buffers = self.inputs | {
            rewards: Batch.unpack(self.inputs[rows], self._setup.spec).reward
            for rows, rewards in _REWARDS_OF.items()
            if rewards in drawn
        }
        copies = [(buffers[key], values.unbind()) for key, values in drawn.items()]
        for update in range(updates):
            for buffer, numbers in gathers:
                torch.index_select(table, 0, numbers[update], out=buffer)
            for buffer, values in copies:
                buffer.copy_(values[update])
            yield

    def sample(self, position: int, span: range, random: np.random.Generator, count: int) -> Batch:
        """A batch for use outside an update, drawn evenly from these of the table's rows."""
        device, rows, places = self._setup.device, span.start + random.integers(len(span), size=count), None
        if self._reach:
            places = self._memory.places(position, rows)
            rows = rows_around(rows, places, self._reach)
        noise = self._program.noise_for(count, device, int(random.spawn(1)[0].integers(2**62)))
        table = self._memory.table[torch.from_numpy(rows).to(device)]
        return self._program.batch(table, None if places is None else torch.from_numpy(places).to(device), noise)

    def _draw(self, source: Source, position: int, moment: int, block: int, shape: tuple[int, int]) -> State:
        seed, drawn = self._setup.seeds[position], source.choose(position, moment, block, shape)
        if "memory_rows" in self.inputs:
            remembered = self._remembered[position]
            filled = remembered if len(remembered) else drawn["rows"][0, :1]
            chosen = random_generator(seed, "memory rows", moment, block).integers(len(filled), size=shape)
            drawn["memory_rows"] = filled[chosen]
        for prefix in ("", "memory_"):
            if self._reach and (rows := drawn.get(f"{prefix}rows")) is not None:
                places = drawn[f"{prefix}places"] = self._memory.places(position, rows)
                drawn[f"{prefix}rows"] = rows_around(rows, places, self._reach)
        if self._rewards is not None:
            drawn |= {own: self._rewards[position, drawn[rows]] for rows, own in _REWARDS_OF.items() if rows in drawn}
        noise = draw_noise(self._noise, shape, seed, "noise", moment, block, device=self._setup.device)
        return {key: torch.from_numpy(values) for key, values in drawn.items()} | noise
