"""What a strategy sees of a part and of a stage, for one seed."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from corlbench.core.stream import Spec
from corlbench.engine.batch import Batch
from corlbench.engine.layers import Layer, activations, hidden_layers
from corlbench.engine.nets import Nets, Network
from corlbench.engine.pool import Pool
from corlbench.engine.schedule import Part, Role
from corlbench.nn.distributions import Distribution
from corlbench.nn.modules import Critic, Value
from corlbench.util.seeding import random_generator

_JACOBIAN_ENTRIES = 2**21
"""Per-sample gradients are taken a few rows at a time, to bound their memory."""


@attrs.frozen
class MemoryBatch:
    batch: Batch
    """Rows drawn uniformly from the memory alone."""
    filled: Tensor
    """0 while the memory is empty, when `batch` is only filler, and 1 afterwards."""
    gradient: Callable[[str], Tensor]
    """The gradient of the algorithm's loss on `batch`, by part name. Zero while the memory is empty."""


@attrs.frozen
class Step:
    """The update in progress."""

    batch: Batch
    _memory: MemoryBatch | None

    @property
    def memory(self) -> MemoryBatch:
        if self._memory is None:
            raise AttributeError('a strategy that uses part.step.memory must list "memory_batch" in `needs`')
        return self._memory


@attrs.frozen
class PartView:
    name: str
    role: Role
    weights: Tensor
    """All the part's weights as one vector."""
    _network: Network
    _nets: Nets
    _step: Step | None = None
    tasks: int = 0
    """How many the learner can be told apart."""
    _inputs_of: Callable[[Batch], tuple[Tensor, ...]] = attrs.Factory(
        lambda view: Part(view.role, view._network.module).inputs_of, takes_self=True
    )
    follows_q: bool = False
    """Whether its output is the policy's action or distribution, in an algorithm that has a critic."""

    @property
    def step(self) -> Step:
        if self._step is None:
            raise AttributeError("part.step exists only in `penalty`, `gradient` and `after_step`")
        return self._step

    def __call__(self, batch: Batch, weights: Tensor | None = None) -> Any:
        """The part's output on a batch, under its own weights or the given ones."""
        inputs = self._inputs_of(batch)
        return self._nets.call(self.name, *inputs) if weights is None else self._network(weights, *inputs)

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of any vector that is laid out like `weights`, in the module's own names and shapes."""
        return self._network.named(vector)

    def layers(self, vector: Tensor) -> list[Layer]:
        """Views of any vector that is laid out like `weights`, by hidden layer."""
        return hidden_layers(self._network, vector)

    def activations(self, batch: Batch) -> list[Tensor]:
        """What the units of each of `layers` give on a batch, as [members, rows, units]."""
        return activations(self._network, self.weights, self._inputs_of(batch))

    def fisher(self, batch: Batch) -> Tensor:
        """The diagonal Fisher information, from per-sample gradients.

        It is exact for a distribution, and otherwise the mean of (∂f)², summed over outputs.
        """
        # Members of these ensembles share no weights, so one backward pass serves them all.
        independent_outputs = isinstance(self._network.module, Critic | Value)

        def whitened(output: Any) -> Tensor:
            if isinstance(output, Distribution):
                return output.whitened()
            return output.sum() if independent_outputs else output

        return self.mean_per_sample(batch, whitened, torch.square)

    def mean_per_sample(
        self, batch: Batch, of_output: Callable[[Any], Tensor], of_gradient: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The mean over rows of Σ_k of_gradient(∂y_k/∂weights), where y = of_output(the row's output)."""

        def one_row(*row: Tensor) -> Tensor:
            def outputs(weights: Tensor) -> Tensor:
                return of_output(self._network(weights, *(column[None] for column in row))).flatten()

            return of_gradient(torch.func.jacrev(outputs)(self.weights)).sum(0)

        inputs = self._inputs_of(batch)
        chunk = max(1, _JACOBIAN_ENTRIES // self.weights.numel())
        chunks = zip(*(column.split(chunk) for column in inputs), strict=True)
        total = torch.zeros_like(self.weights)
        for rows in chunks:
            total += torch.vmap(one_row)(*rows).sum(0)
        return total / len(inputs[0])


@attrs.frozen(kw_only=True, slots=False)
class StageView:
    index: int
    stages: int
    """In the whole stream."""
    task: int
    progress: float
    """The share of the stage that is done."""
    updates: int
    """So far, over the whole stream."""
    rescaled: bool
    """Whether its task has come before with other scales, for which the weights from then were made."""
    online: bool
    """Whether the learner collects the stage's data itself."""
    fresh_weights: Callable[[], Tensor]
    """The part's weights as a new network would have them. They differ from one moment to another."""
    # Most calls of a strategy need none of these, so they are made on demand.
    _pool: Callable[[], Pool]
    _sample: Callable[[np.random.Generator, int], Batch]
    _key: tuple[int | str, ...]

    @functools.cached_property
    def pool(self) -> Pool:
        return self._pool()

    def sample(self, count: int) -> Batch:
        """Rows drawn uniformly from this stage's data, with replacement."""
        return self._sample(self._random, count)

    @functools.cached_property
    def _random(self) -> np.random.Generator:
        return random_generator(*self._key)


@attrs.frozen
class PastView:
    """One seed as the previous stage left it."""

    spec: Spec
    tasks: tuple[int, ...]
    """The task of each stage so far."""
    nets: Nets
    act: Callable[[Tensor], Tensor]
    device: str
    random: np.random.Generator
