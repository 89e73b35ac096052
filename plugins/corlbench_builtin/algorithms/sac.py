import attrs

import corlbench as cb
from corlbench_builtin.algorithms.sac_n import SACN


@attrs.frozen(kw_only=True)
class SAC(SACN):
    """Soft actor-critic: two critics, and a temperature that holds the policy's entropy at a target."""

    discrete_actions = True

    hidden: tuple[int, ...] = attrs.field(default=(256, 256), validator=cb.positive)
    critics: int = attrs.field(default=2, validator=cb.between(2))
