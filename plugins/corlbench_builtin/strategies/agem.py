import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.by_role import ByRole


@attrs.frozen(kw_only=True)
class AGEM(ByRole):
    """Averaged gradient episodic memory: remove the part of a gradient that would raise the memory's loss."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("memory_batch", "off_policy")

    def gradient(self, part: cb.PartView, state: cb.StrategyState, gradient: Tensor) -> Tensor:
        reference = part.step.memory.gradient(part.name)
        conflict = (gradient * reference).sum().clamp(max=0)
        return gradient - conflict / reference.square().sum().clamp(min=torch.finfo(gradient.dtype).tiny) * reference
