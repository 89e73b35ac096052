import attrs
from torch import Tensor

import corlbench as cb
from corlbench_builtin.strategies.by_role import ByRole


@attrs.frozen(kw_only=True)
class ShrinkPerturb(ByRole):
    """Shrink and perturb: blend in fresh weights before each stage, to restore plasticity."""

    search_space = {"keep": {"low": 0.2, "high": 0.99}}

    keep: float = attrs.field(default=0.8, validator=cb.between(0, 1))

    def restart(self, part: cb.PartView, fresh: Tensor) -> Tensor:
        return self.keep * part.weights + (1 - self.keep) * fresh


@attrs.frozen(kw_only=True)
class Scratch(cb.Strategy):
    """Reference: start every stage from fresh weights."""

    @property
    def roles(self) -> tuple[cb.Role, ...]:
        return ("actor", "critic", "value", "aux")

    def restart(self, part: cb.PartView, fresh: Tensor) -> Tensor:
        return fresh
