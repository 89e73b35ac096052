"""How a physical parameter changes with time."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs

import corlbench as cb


@attrs.frozen(kw_only=True)
class Drift:
    """A factor on one parameter, which is 1 at time 0."""

    parameter: str
    schedule: Literal["linear", "sinusoidal", "random-walk", "abrupt"] = "linear"
    to: float = attrs.field(validator=cb.positive)
    period: float = attrs.field(validator=cb.positive)

    def factor(self, time: float, seed: int) -> float:
        progress = time / self.period
        if self.schedule == "linear":
            return 1 + (self.to - 1) * min(progress, 1)
        if self.schedule == "sinusoidal":  # between `to` and 1/`to`, so that it stays positive
            return self.to ** math.sin(2 * math.pi * progress)
        if self.schedule == "abrupt":
            return self.to if progress >= 1 else 1.0
        steps = cb.random_generator(seed, "walk", self.parameter).standard_normal(int(time))
        return self.to ** float(steps.sum() / math.sqrt(self.period))


def physics_at(drifts: Sequence[Drift], time: float, seed: int) -> dict[str, float]:
    """Drifts of the same parameter multiply."""
    physics: dict[str, float] = {}
    for drift in drifts:
        physics[drift.parameter] = physics.get(drift.parameter, 1) * drift.factor(time, seed)
    return physics
