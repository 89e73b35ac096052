"""Deep algorithms, offline and online."""

import corlbench as cb
from corlbench_builtin.algorithms.awac import AWAC
from corlbench_builtin.algorithms.bc import BC
from corlbench_builtin.algorithms.cql import CQL
from corlbench_builtin.algorithms.dt import DecisionTransformer
from corlbench_builtin.algorithms.edac import EDAC
from corlbench_builtin.algorithms.eiql import EIQL
from corlbench_builtin.algorithms.fql import FQL
from corlbench_builtin.algorithms.iql import IQL
from corlbench_builtin.algorithms.ppo import PPO
from corlbench_builtin.algorithms.rebrac import ReBRAC
from corlbench_builtin.algorithms.rlpd import RLPD
from corlbench_builtin.algorithms.sac import SAC
from corlbench_builtin.algorithms.sac_n import SACN
from corlbench_builtin.algorithms.td3bc import TD3BC


@cb.hookimpl
def corlbench_algorithms() -> dict[str, type[cb.Method]]:
    return {
        "bc": BC,
        "td3bc": TD3BC,
        "iql": IQL,
        "eiql": EIQL,
        "cql": CQL,
        "sac-n": SACN,
        "edac": EDAC,
        "awac": AWAC,
        "rebrac": ReBRAC,
        "fql": FQL,
        "dt": DecisionTransformer,
        "sac": SAC,
        "ppo": PPO,
        "rlpd": RLPD,
    }
