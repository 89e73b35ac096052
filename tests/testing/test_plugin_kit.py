import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import attrs
import pandas as pd
import pytest
import torch

import corlbench as cb
from commands import command
from corlbench.testing import Nonconformance, checks

EXAMPLE = Path(__file__).parents[2] / "plugins/corlbench-example"


class Pull(cb.Strategy):
    def penalty(self, part, state):
        return part.weights.square().sum()


class Branching(cb.Strategy):
    def penalty(self, part, state):
        return part.weights.sum() if part.weights.sum() > 0 else -part.weights.sum()


class Forgetful(cb.Strategy):
    """It counts stages on the object, where no checkpoint sees it and all seeds share it."""

    stages = 0

    def restart(self, part, fresh):
        self.stages += 1
        return part.weights / self.stages


class Hoarder(Pull):
    def init(self, part):
        return {"rows": torch.zeros(150, 3)}

    def end_stage(self, part, state, stage):
        return {"rows": stage.sample(150).observation} if stage.index == 1 else {}


class Misspelt(cb.Strategy):
    def penality(self, part, state):
        return part.weights.sum()


class OnTheCpu(cb.Strategy):
    def penalty(self, part, state):
        return (part.weights * torch.linspace(0, 1, len(part.weights))).sum()


class ToNumpy(cb.Strategy):
    def settle(self, part, state, stage):
        return part.weights / (1 + float(part.weights.numpy().std()))


class Broken(cb.Strategy):
    def penalty(self, part, state):
        return state["anchor"]


@attrs.frozen
class Mean(cb.SingleSeed):
    def agent(self, setup):
        return MeanAgent()


class MeanAgent(cb.Agent):
    def __init__(self):
        self.action = torch.rand(2) / 10

    def learn(self, episodes, updates):
        self.action = self.action / 2 + torch.tensor(episodes.actions)[torch.randperm(20)[:5]].mean(0)

    def act(self, observations):
        return self.action.expand(len(observations), 2).numpy()

    def state_dict(self):
        return {"action": self.action}

    def load_state_dict(self, state):
        self.action = state["action"]


@attrs.frozen
class Counting(cb.SingleSeed):
    """Its agent adds up the rewards of an episode."""

    forgets = True

    def agent(self, setup):
        agent = CountingAgent()
        agent.forgets, agent.earned = self.forgets, 0
        return agent


class CountingAgent(MeanAgent):
    def begin(self, episodes):
        self.earned *= not self.forgets

    def observe(self, actions, rewards):
        self.earned += rewards[0]

    def act(self, observations):
        return super().act(observations) + self.earned / 100 + torch.rand(2).numpy() / 100


class Leaky(Counting):
    forgets = False


class TwoInputs(torch.nn.Linear):
    def forward(self, first, second):
        return super().forward(first * second)


class Undeclared(cb.Algorithm):
    def parts(self, spec):
        return {"actor": cb.Part("actor", TwoInputs(spec.observation_size, 2))}

    def schedule(self):
        return (
            cb.Fit("actor", lambda nets, batch: (self.act(nets, batch.observation) - batch.action).square().sum(1)),
        )

    def act(self, nets, observation):
        return nets.actor(observation, observation)


def failures(cls):
    class Plugin:
        __name__ = "mine"

    hook = "corlbench_strategies" if issubclass(cls, cb.Strategy) else "corlbench_algorithms"
    setattr(Plugin, hook, cb.hookimpl(lambda self: {"tried": cls}))
    messages = []
    for check in checks(Plugin()):
        try:
            check()
        except Nonconformance as error:
            messages.append(str(error))
    return messages


@pytest.mark.parametrize(
    ("cls", "expected"),
    [
        (Pull, []),
        (Mean, []),
        (Counting, []),
        (Leaky, ["state leaks from one to the next"]),
        (Undeclared, ["must declare them"]),
        (Branching, ["cannot be stacked"]),
        (Forgetful, ["a resumed run differs", "alone than beside another"]),
        (Hoarder, ["with a budget of 50"]),
        (Misspelt, ["never calls `penality`. Did you mean 'penalty'?"]),
        (Broken, [f"KeyError: 'anchor' at {__file__}, line"] * 7),
        (OnTheCpu, [f"it would fail on a GPU at {__file__}, line"]),
        (ToNumpy, [f"it would fail on a GPU at {__file__}, line"]),
    ],
)
def test_each_fault_fails_its_own_check(cls, expected):
    found = failures(cls)
    assert len(found) == len(expected), found
    for message, piece in zip(found, expected, strict=True):
        assert re.match("plugin mine: (strategy|algorithm) tried: ", message) and piece in message


@pytest.mark.slow
def test_a_new_plugin_passes_its_own_tests(tmp_path):
    assert command("plugin", "new", "my-idea", cwd=tmp_path).returncode == 0
    assert len((tmp_path / "my-idea/corlbench_my_idea/__init__.py").read_text().splitlines()) <= 25
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "my-idea", capture_output=True, text=True
    )
    assert "7 passed" in tested.stdout
    assert "exists already" in command("plugin", "new", "my-idea", cwd=tmp_path).stderr


@pytest.mark.slow
def test_the_example_installs_into_a_new_environment_and_its_rows_appear(tmp_path):
    """The environment borrows corlbench and its libraries, so that nothing is downloaded."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    (packages / "borrowed.pth").write_text(
        "".join(f"import site; site.addsitedir({p!r})\n" for p in site.getsitepackages())
    )

    def run(*arguments):
        return subprocess.run([python, "-m", *arguments], cwd=tmp_path, capture_output=True, text=True)

    assert run("pip", "install", "--no-index", "--no-build-isolation", EXAMPLE).returncode == 0
    assert (packages / "corlbench_example/pendulum-example.toml").exists()
    assert (
        run("corlbench", "run", "pendulum-example", "--workers", "1", "--set", "budget.updates_per_stage=20").returncode
        == 0
    )
    board = pd.read_csv(tmp_path / "results/pendulum-example/leaderboard.csv").set_index(["algorithm", "strategy"])
    assert len(board) == 4 and board["worst"]["huber-bc", "newest"] < 0
    assert "16 of 16 checks passed" in run("corlbench", "plugin", "check", "corlbench-example").stdout
