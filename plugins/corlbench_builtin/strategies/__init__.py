"""Continual-learning strategies, and the reference rows that they are compared with."""

import corlbench as cb
from corlbench_builtin.strategies.agem import AGEM
from corlbench_builtin.strategies.anchored import EWC, L2, MAS
from corlbench_builtin.strategies.average import Average
from corlbench_builtin.strategies.by_return import ReturnWeighted, TopEpisodes, UpperGroup
from corlbench_builtin.strategies.distillation import LwF, ReplayCloning
from corlbench_builtin.strategies.forecast import Forecast
from corlbench_builtin.strategies.generative import GenerativeReplay
from corlbench_builtin.strategies.multi_head import MultiHead
from corlbench_builtin.strategies.packnet import PackNet
from corlbench_builtin.strategies.path_integral import SI, RWalk
from corlbench_builtin.strategies.plasticity import ContinualBackprop, L2Init, ReDo
from corlbench_builtin.strategies.ratchet import Ratchet
from corlbench_builtin.strategies.references import Foresight, Joint, Naive, Separate
from corlbench_builtin.strategies.replay import Recency, Replay
from corlbench_builtin.strategies.restarts import Scratch, ShrinkPerturb


@cb.hookimpl
def corlbench_strategies() -> dict[str, type[cb.Strategy]]:
    return {
        "naive": Naive,
        "replay": Replay,
        "replay-cloning": ReplayCloning,
        "ewc": EWC,
        "si": SI,
        "rwalk": RWalk,
        "agem": AGEM,
        "mas": MAS,
        "l2": L2,
        "lwf": LwF,
        "shrink-perturb": ShrinkPerturb,
        "redo": ReDo,
        "continual-backprop": ContinualBackprop,
        "l2-init": L2Init,
        "average": Average,
        "recency": Recency,
        "forecast": Forecast,
        "return-weighted": ReturnWeighted,
        "top-episodes": TopEpisodes,
        "upper-group": UpperGroup,
        "ratchet": Ratchet,
        "generative-replay": GenerativeReplay,
        "multi-head": MultiHead,
        "packnet": PackNet,
        "separate": Separate,
        "scratch": Scratch,
        "joint": Joint,
        "foresight": Foresight,
    }
