"""Policy gradients for drifting MDPs: Prognosticator, its baselines, and SPIN."""

import corlbench as cb
from corlbench_builtin.prognosticator.methods import FTRLPG, ONPG, ProOLS, ProWLS
from corlbench_builtin.prognosticator.spin import SPIN


@cb.hookimpl
def corlbench_algorithms() -> dict[str, type[cb.Method]]:
    return {"pro-ols": ProOLS, "pro-wls": ProWLS, "onpg": ONPG, "ftrl-pg": FTRLPG, "spin": SPIN}
