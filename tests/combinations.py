"""Which algorithms, strategies and kinds of stream go together. Run it to rewrite the table in docs/online.md."""

import functools
import re
from collections import defaultdict
from pathlib import Path

import attrs

import corlbench as cb
from corlbench.plugin.registry import Registry
from corlbench.util.settings import build
from helpers import SMALL, algorithm

PAGE = Path(__file__).parents[1] / "docs/online.md"
REGISTRY = Registry(installed=False)
ALGORITHMS, STRATEGIES = REGISTRY.all("algorithm"), REGISTRY.all("strategy")
_DEEP = frozenset(name for name, method in ALGORITHMS.items() if issubclass(method, cb.Algorithm))
_FAMILIES = {_DEEP: "The deep ones", frozenset(ALGORITHMS) - _DEEP: "The [drift methods](drift.md#methods)"}
_ENV = {"id": "Pendulum-v1", "max_episode_steps": 10}
_LOGS, _ONLINE = {"generate": "random", "transitions": 40}, {"online": 25}
_DRIFT = [{"parameter": "m", "to": 2, "period": 4}]
STREAMS = {
    "datasets": ("datasets", {"env": _ENV, "stages": [_LOGS, _LOGS]}),
    "drifting datasets": ("drifting-datasets", {"env": "Pendulum-v1", "datasets": 2, "size": 200, "drift": _DRIFT}),
    "tasks": ("datasets", {"env": _ENV, "stages": [{"task": task, **_LOGS} for task in "ab"]}),
    "datasets, then online": ("datasets", {"env": _ENV, "stages": [_LOGS, _ONLINE]}),
    "online tasks": ("datasets", {"env": _ENV, "stages": [{"task": task, **_ONLINE} for task in "ab"]}),
    "drift": ("drift", {"env": "diabetes", "episodes": 6, "stage_episodes": 3}),
}


@functools.cache
def stream_of(name):
    kind, keys = STREAMS[name]
    return build(REGISTRY.get("stream kind", kind), keys).with_readers({})


def method_and_setup(name, strategy, stream):
    method = algorithm(name) if name in _DEEP else ALGORITHMS[name]()
    if isinstance(method, cb.Algorithm) and not method.on_policy:
        method = attrs.evolve(method, warm_up=2, updates_per_step=1 if stream == "drift" else 0.1)
    setup = cb.Setup(
        spec=stream_of(stream).spec,
        seeds=(0,),
        stages=len(stream_of(stream)),
        budget=cb.Budget(updates_per_stage=2, memory_transitions=30),
        strategies=(STRATEGIES[strategy](**SMALL.get(strategy, {})),),
        mode="plain",
    )
    return method, setup


def refusal(*combination):
    """The first sentence of the reason, or None."""
    method, setup = method_and_setup(*combination)
    try:
        method.check(setup)
    except cb.InputError as error:
        return re.split(r"\. |: ", str(error))[0]
    return None


def table():
    """Each reason is given for the algorithms, strategies and streams among which it comes up."""
    refused = defaultdict(lambda: ({}, {}, {}))
    for combination in ((a, s, stream) for a in ALGORITHMS for s in STRATEGIES for stream in STREAMS):
        if reason := refusal(*combination):
            for names, name in zip(refused[reason], combination, strict=True):
                names[name] = None
    lines = ["| Refused because | Algorithms | Strategies | Streams |", "|---|---|---|---|"]
    for reason, (algorithms, strategies, streams) in refused.items():
        listed = [_listed(algorithms, ALGORITHMS, "`"), _listed(strategies, STRATEGIES, "`"), _listed(streams, STREAMS)]
        listed[0] = _FAMILIES.get(frozenset(algorithms), listed[0])
        lines.append(f"| {reason[0].upper()}{reason[1:]} | {' | '.join(listed)} |")
    return "\n".join(lines)


def _listed(names, every, quote=""):
    others = [name for name in every if name not in names]
    shorter = others if len(others) < len(names) - 1 else [name for name in every if name in names]
    text = "; ".join(shorter) if not quote else ", ".join(f"`{name}`" for name in shorter)
    return text if shorter is not others else f"All but {text}" if others else "All"


if __name__ == "__main__":
    marked = re.compile(r"(?<=<!-- combinations -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda _: table() + "\n", PAGE.read_text(encoding="utf-8")), encoding="utf-8")
