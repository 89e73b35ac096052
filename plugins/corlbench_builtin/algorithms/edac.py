import attrs
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.algorithms.sac_n import SACN


@attrs.frozen(kw_only=True)
class EDAC(SACN):
    """EDAC: SAC-N whose critics are pushed to slope in different directions around the logged actions."""

    search_space = {**cb.Algorithm.search_space, "diversity": cb.log_range(0.1, 10)}

    diversity: float = attrs.field(default=1.0, validator=cb.between(0))

    def critic_loss(self, nets: cb.Nets, batch: cb.Batch) -> Tensor:
        actions = batch.action.expand(self.critics, -1, -1)  # a copy for each critic, to keep their slopes apart
        q, pull_back, *_ = torch.func.vjp(lambda action: nets.critic(batch.observation, action), actions)
        (slopes,) = pull_back(torch.ones_like(q))
        directions = slopes * (slopes.square().sum(-1, keepdim=True) + 1e-20).rsqrt()
        # Σ_{i≠j} cos(i, j) = ‖Σ_i d_i‖² − Σ_i ‖d_i‖², which is linear in the number of critics.
        similarity = directions.sum(0).square().sum(-1) - directions.square().sum((0, -1))
        error = self.bellman_error(q, batch, self.next_value(nets, batch))
        return error + self.diversity * similarity / (self.critics - 1)
