"""The built-in methods' titles and colours. Methods that meet on a published board have colours far apart."""

import corlbench as cb

_BLUE, _ORANGE, _GREEN, _RED, _PURPLE, _BROWN = "#0072b2", "#e69f00", "#009e73", "#d1361f", "#8a5fbf", "#8c564b"
_PINK, _GREY, _OLIVE, _SKY, _BLACK, _NAVY = "#d86fb5", "#8a8a8a", "#a3a322", "#45b5e6", "#222222", "#27348b"

_CAPITALS = "bc iql eiql cql sac-n edac awac fql dt sac ppo rlpd onpg ftrl-pg spin ewc si mas l2"
_TITLES = {name: name.upper() for name in _CAPITALS.split()} | {
    "td3bc": "TD3+BC",
    "rebrac": "ReBRAC",
    "pro-ols": "Pro-OLS",
    "pro-wls": "Pro-WLS",
    "eiql+replay": "EREIQL",
    "rwalk": "RWalk",
    "agem": "A-GEM",
    "lwf": "LwF",
    "redo": "ReDo",
    "l2-init": "L2 Init",
    "packnet": "PackNet",
}
_METHODS_OF = {
    _RED: "iql+ratchet bc+ratchet pro-ols eiql+ewc sac+redo ppo+redo",
    _BLUE: "eiql+replay pro-wls ppo+shrink-perturb",
    _ORANGE: "iql+replay bc+replay sac+replay onpg eiql+agem",
    _GREEN: "iql+upper-group ftrl-pg td3bc+replay eiql+si sac+l2-init ppo+l2-init bc+return-weighted dt+naive",
    _PURPLE: "bc+upper-group bc+top-episodes bc+naive spin eiql+rwalk sac+continual-backprop ppo+continual-backprop",
    _BROWN: "iql+return-weighted iql+separate bc+separate iql+foresight ppo+naive td3bc+naive",
    _PINK: "iql+forecast iql+multi-head sac-n+replay sac-n+naive awac+naive",
    _GREY: "iql+naive",
    _OLIVE: "iql+generative-replay iql+recency edac+replay edac+naive eiql+scratch",
    _SKY: "iql+packnet bc+packnet eiql+naive cql+replay rlpd+naive dt+replay",
    _BLACK: "iql+joint bc+joint ppo+scratch cql+naive sac+naive",
    _NAVY: "iql+scratch fql+replay fql+naive awac+replay",
}


@cb.hookimpl
def corlbench_looks() -> dict[str, cb.Look]:
    colours = {name: colour for colour, names in _METHODS_OF.items() for name in names.split()}
    return {name: cb.Look(_TITLES.get(name, ""), colours.get(name, "")) for name in _TITLES | colours}
