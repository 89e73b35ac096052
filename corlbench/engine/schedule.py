"""The words in which an algorithm declares its parts, its noise and the order of its updates."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal

import attrs
from torch import Tensor, nn

if TYPE_CHECKING:
    from corlbench.engine.batch import Batch
    from corlbench.engine.nets import Nets

Role = Literal["actor", "critic", "value", "aux"]


@attrs.frozen
class Part:
    """A network with its own optimiser."""

    role: Role
    module: nn.Module
    learning_rate: float | None = None
    """None means the algorithm's."""
    weight_decay: float = 0.0
    """As in AdamW: each step shrinks the weights by this times the learning rate."""
    inputs: Callable[[Batch], tuple[Tensor, ...]] | None = None
    """What strategies call it with, rows first. None is (observation, action) for a critic, and else an observation."""

    def inputs_of(self, batch: Batch) -> tuple[Tensor, ...]:
        if self.inputs is not None:
            return self.inputs(batch)
        return (batch.observation, batch.action) if self.role == "critic" else (batch.observation,)


@attrs.frozen
class Reach:
    """How many of its episode's steps come with each row, as `batch.window`."""

    before: int = 0
    after: int = 0

    @property
    def length(self) -> int:
        return self.before + 1 + self.after


@attrs.frozen
class Noise:
    """Random numbers of the given shape for each row: standard normal, or uniform in ±1."""

    shape: tuple[int, ...]
    distribution: Literal["normal", "uniform"] = "normal"


def _names(parts: str | Iterable[str]) -> tuple[str, ...]:
    return (parts,) if isinstance(parts, str) else tuple(parts)


@attrs.frozen
class Fit:
    """One Adam step for `parts` on the mean of `loss`, which gives a value per row. Other parts are constant."""

    parts: tuple[str, ...] = attrs.field(converter=_names)
    loss: Callable[[Nets, Batch], Tensor]
    every: int = 1
    max_norm: float | None = None
    """A longer gradient, of all the parts together, is shortened to this."""


@attrs.frozen
class Track:
    """Move `nets.target.<part>` towards the part by the fraction `rate`."""

    part: str
    rate: float
    every: int = 1


@attrs.frozen
class Snapshot:
    """Keep the part as it stood at the end of the previous stage, as `nets.snapshot.<part>`."""

    part: str


Schedule = tuple[Fit | Track | Snapshot, ...]
