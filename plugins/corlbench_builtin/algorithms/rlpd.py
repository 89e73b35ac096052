import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.sac import SAC


@attrs.frozen
class HalfPriorData(cb.Strategy):
    @property
    def needs(self) -> tuple[str, ...]:
        return ("memory",)

    def sampling_weights(self, pool: cb.Pool) -> cb.Array:
        remembered = pool.per_row(pool.remembered)
        return 1 / np.where(remembered, remembered.sum(), (~remembered).sum())


@attrs.frozen(kw_only=True)
class RLPD(SAC):
    """RL with prior data: SAC with many normalised critics and many updates, on batches that are half logs."""

    critics: int = attrs.field(default=10, validator=cb.between(2))
    updates_per_step: float = attrs.field(default=20.0, validator=cb.positive)
    pretrains: bool = False

    def parts(self, spec: cb.Spec) -> dict[str, cb.Part]:
        critic = cb.Critic(spec, self.hidden, members=self.critics, layer_norm=True)
        return super().parts(spec) | {"critic": cb.Part("critic", critic)}

    def noise(self, spec: cb.Spec) -> dict[str, cb.Noise]:
        return super().noise(spec) | {"critics": cb.Noise((self.critics,))}

    def schedule(self) -> cb.Schedule:
        critic, actor, track = super().schedule()
        assert isinstance(actor, cb.Fit)
        return critic, attrs.evolve(actor, every=max(1, round(self.updates_per_step))), track

    def target_q(self, nets: cb.Nets, batch: cb.Batch, action: Tensor) -> Tensor:
        """The lesser of two critics, which are drawn anew for each update."""
        lots = batch.noise["critics"][0]
        first = lots.argmax()
        second = torch.where(torch.arange(self.critics, device=lots.device) == first, -torch.inf, lots).argmax()
        return nets.target.critic(batch.next_observation, action, torch.stack([first, second])).amin(0)

    def actor_q(self, q: Tensor) -> Tensor:
        return q.mean(0)

    def learner(self, setup: cb.Setup) -> cb.Learner:
        """Online, it keeps the earlier data itself, unless a strategy chooses the rows."""
        if setup.spec.online and not any(strategy.defines("sampling_weights") for strategy in setup.strategies):
            setup = attrs.evolve(setup, strategies=(*setup.strategies, HalfPriorData()))
        return super().learner(setup)
