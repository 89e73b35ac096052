"""Each algorithm's update against its published equations, written again in NumPy and differenced numerically.

A reference loss takes `new`, the weights being differentiated, and `old`, all the weights as constants.
"""

import numpy as np
import pytest
import torch
from scipy import special, stats

import corlbench as cb
from corlbench.engine.batch import Batch
from corlbench.engine.executor import Executor
from corlbench.engine.feed import input_buffers
from corlbench.engine.update import Program
from helpers import SPEC, algorithm

ROWS, GAMMA = 6, 0.99


class Reference:
    def __init__(self, program, inputs):
        self.modules = {name: part.module for name, part in program.parts.items()}
        batch = Batch.unpack(inputs["rows"][0].double(), SPEC)
        self.s, self.a, self.r = batch.observation.numpy(), batch.action.numpy(), batch.reward.numpy()
        self.s2, self.a2, self.done = (x.numpy() for x in (batch.next_observation, batch.next_action, batch.terminated))
        self.noise = {key[6:]: value[0].double().numpy() for key, value in inputs.items() if key.startswith("noise/")}

    def named(self, part, flat):
        named, start = {}, 0
        for name, tensor in self.modules[part].named_parameters():
            named[name.split("mlp.")[-1]] = flat[start : start + tensor.numel()].reshape(tensor.shape)
            start += tensor.numel()
        return named

    def mlp(self, part, flat, x):
        """[members, rows, outputs], one member at a time."""
        w, outputs = self.named(part, flat), []
        for m in range(len(w["head.weight"])):
            h = np.maximum(x @ w["layers.0.weight"][m].T + w["layers.0.bias"][m, :, 0], 0)
            if "norms.0.weight" in w:
                h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
                h = h * w["norms.0.weight"][m, :, 0] + w["norms.0.bias"][m, :, 0]
            outputs.append(h @ w["head.weight"][m].T + w["head.bias"][m, :, 0])
        return np.array(outputs)

    def q(self, flat, s, a):
        return self.mlp("critic", flat, np.hstack([s, a]))[..., 0]

    def v(self, flat, s):
        return self.mlp("value", flat, s)[..., 0]

    def pi(self, flat, s):
        return np.tanh(self.mlp("actor", flat, s)[0])

    def sigma(self, flat):
        return np.exp(-5 + 7 * special.expit(self.named("actor", flat)["spread"]))

    def log_pi(self, flat, s, a):
        return stats.norm.logpdf(a, self.pi(flat, s), self.sigma(flat)).sum(1)

    def squashed(self, flat, s, noise):
        mean, log_std = np.split(self.mlp("actor", flat, s)[0], 2, axis=1)
        sigma = np.exp(np.clip(log_std, -5, 2))
        raw = mean + sigma * noise
        return np.tanh(raw), (stats.norm.logpdf(raw, mean, sigma) - np.log(1 - np.tanh(raw) ** 2)).sum(1)

    def td(self, flat, next_value):
        return ((self.q(flat, self.s, self.a) - self.r - GAMMA * (1 - self.done) * next_value) ** 2).mean(1).sum()


def bc(m):
    return [{"actor": lambda new, old: ((m.pi(new, m.s) - m.a) ** 2).mean()}]


def iql(m, tau=0.7, previous=False, fit_mean=False):
    def q_bar(old, a):
        return m.q(old["critic/target"], m.s, a).min(0)

    def weight(old, a):
        return np.minimum(np.exp(3 * (q_bar(old, a) - m.v(old["value/weights"], m.s).min(0))), 2.0)

    def value(new, old):
        v = m.v(new, m.s)
        u = q_bar(old, m.a) - (v.mean(0, keepdims=True) if fit_mean else v)
        return (np.abs(tau - (u < 0)) * u**2).mean(1).sum()

    def actor(new, old):
        actions = [m.a, m.pi(old["actor/snapshot"], m.s)] if previous else [m.a]
        return -sum((weight(old, a) * m.log_pi(new, m.s, a)).mean() for a in actions)

    def critic(new, old):
        return m.td(new, m.v(old["value/weights"], m.s2).min(0))

    return [{"value": value, "critic": critic, "actor": actor}]


def td3(m, rebrac=False):
    def critic(new, old):
        a2 = np.clip(m.pi(old["actor/target"], m.s2) + np.clip(0.2 * m.noise["target"], -0.5, 0.5), -1, 1)
        return m.td(new, m.q(old["critic/target"], m.s2, a2).min(0) - rebrac * 0.3 * ((a2 - m.a2) ** 2).sum(1))

    def actor(new, old):
        q, fixed = (m.q(old["critic/weights"], m.s, m.pi(w, m.s)) for w in (new, old["actor/weights"]))
        distance = (m.pi(new, m.s) - m.a) ** 2
        if rebrac:
            return 0.2 * distance.sum(1).mean() - q.min(0).mean() / np.abs(fixed.min(0)).mean()
        return distance.mean() - 2.5 / np.abs(fixed[0]).mean() * q[0].mean()

    return [{"critic": critic}, {"actor": actor}]


def sac(m, variant="sac-n"):
    def soft_td(new, old):
        a2, log_pi = m.squashed(old["actor/weights"], m.s2, m.noise["next_action"])
        entropy = 0 if variant == "cql" else np.exp(old["log_temperature/weights"]) * log_pi
        return m.td(new, m.q(old["critic/target"], m.s2, a2).min(0) - entropy)

    def diversity(new, old):
        w, slopes = m.named("critic", new), []
        for i in range(3):  # ∂Q/∂a of a one-layer ReLU network, in closed form
            active = np.hstack([m.s, m.a]) @ w["layers.0.weight"][i].T + w["layers.0.bias"][i, :, 0] > 0
            slope = (active * w["head.weight"][i]) @ w["layers.0.weight"][i][:, 3:]
            slopes.append(slope / (np.linalg.norm(slope, axis=1, keepdims=True) + 1e-10))
        return sum((slopes[i] * slopes[j]).sum(1).mean() for i in range(3) for j in range(3) if i != j) / 2

    def conservatism(new, old):
        terms = []
        for k in range(2):
            terms.append(m.q(new, m.s, m.noise["uniform"][:, k]) - np.log(0.5**2))
            for state, noise in ((m.s, "here"), (m.s2, "next")):
                action, log_pi = m.squashed(old["actor/weights"], state, m.noise[noise][:, k])
                terms.append(m.q(new, m.s, action) - log_pi)
        return 5 * (special.logsumexp(terms, axis=0) - m.q(new, m.s, m.a)).mean(1).sum()

    def actor(new, old):
        action, log_pi = m.squashed(new, m.s, m.noise["action"])
        return (np.exp(old["log_temperature/weights"]) * log_pi - m.q(old["critic/weights"], m.s, action).min(0)).mean()

    def temperature(new, old):
        return (-new * (m.squashed(old["actor/weights"], m.s, m.noise["action"])[1] - 2)).mean()

    extra = {"edac": diversity, "cql": conservatism}.get(variant, lambda new, old: 0)
    return [
        {"critic": lambda new, old: soft_td(new, old) + extra(new, old)},
        {"actor": actor, "log_temperature": temperature},
    ]


def awac(m):
    def draw(old, s, noise):
        return np.clip(m.pi(old["actor/weights"], s) + m.sigma(old["actor/weights"]) * m.noise[noise], -1, 1)

    def critic(new, old):
        return m.td(new, m.q(old["critic/target"], m.s2, draw(old, m.s2, "next_action")).min(0))

    def actor(new, old):
        logged, own = (m.q(old["critic/weights"], m.s, a).min(0) for a in (m.a, draw(old, m.s, "action")))
        return -(np.minimum(np.exp(3 * (logged - own)), 2.0) * m.log_pi(new, m.s, m.a)).mean()

    return [{"critic": critic}, {"actor": actor}]


CAP = {"max_weight": 2.0}  # low enough to bind
CASES = {
    "bc": ("bc", {}, bc),
    "iql": ("iql", CAP, iql),
    "eiql": ("eiql", CAP, lambda m: iql(m, 0.99, previous=True)),
    "eiql as in the authors' code": ("eiql", CAP | {"clone_previous": False}, lambda m: iql(m, 0.99)),
    "eiql as in Eq. 5": ("eiql", CAP | {"value_fit": "mean"}, lambda m: iql(m, 0.99, True, fit_mean=True)),
    "td3bc": ("td3bc", {"actor_every": 1}, td3),
    "rebrac": ("rebrac", {"actor_every": 1, "actor_cloning": 0.2, "critic_cloning": 0.3}, lambda m: td3(m, True)),
    "sac": ("sac", {}, sac),
    "sac-n": ("sac-n", {}, sac),
    "edac": ("edac", {}, lambda m: sac(m, "edac")),
    "cql": ("cql", {"actor_learning_rate": None}, lambda m: sac(m, "cql")),
    "awac": ("awac", CAP, awac),
}


def numerical_gradient(loss, weights, old):
    steps = 1e-6 * np.eye(len(weights))
    return np.array([(loss(weights + step, old) - loss(weights - step, old)) / 2e-6 for step in steps])


@pytest.mark.parametrize("case", CASES)
def test_one_update_follows_the_equations(case):
    name, settings, reference = CASES[case]
    method = algorithm(name, hidden=(6,), batch_size=ROWS, learning_rate=0.01, **settings)
    setup = cb.Setup(spec=SPEC, seeds=(0,), mode="stacked")
    program = Program(method, setup)
    executor = Executor(program, setup, input_buffers(program, setup))
    generator = torch.Generator().manual_seed(0)
    for key, value in executor.state.items():  # targets and snapshots differ from the weights
        if key.endswith(("weights", "target", "snapshot")):
            value.normal_(0, 0.4, generator=generator)
    executor.state["has_snapshot"].fill_(1)
    for key, value in executor.inputs.items():
        value.uniform_(*((-1, 1) if key in ("rows", "noise/uniform") else (-3, 3)), generator=generator)
    executor.inputs["rows"][0, :, -1] = torch.arange(ROWS) % 2
    expected = {key: value[0].double().numpy() for key, value in executor.state.items()}

    executor.update()

    for step in reference(Reference(executor.program, executor.inputs)):
        gradients = {part: numerical_gradient(f, expected[f"{part}/weights"], expected) for part, f in step.items()}
        for part, gradient in gradients.items():
            assert np.abs(gradient).max() > 0.01
            np.testing.assert_allclose(executor.state[f"{part}/momentum"][0] / 0.1, gradient, rtol=1e-3, atol=2e-5)
            # Adam's first step is the learning rate against the gradient's sign.
            moved = executor.state[f"{part}/weights"][0].double().numpy()
            clear = np.abs(gradient) > 1e-4
            np.testing.assert_allclose(
                (moved - expected[f"{part}/weights"])[clear], -0.01 * np.sign(gradient[clear]), atol=1e-5
            )
            expected[f"{part}/weights"] = moved
    for key in [key for key in expected if key.endswith("target")]:
        tracked = 0.995 * expected[key] + 0.005 * expected[key.replace("target", "weights")]
        np.testing.assert_allclose(executor.state[key][0], tracked, atol=1e-6)


def test_td3bc_starts_its_critics_as_pytorch_would():
    head = algorithm("td3bc", hidden=(256, 256)).parts(SPEC)["critic"].module.mlp.head.weight
    assert head.std().item() == pytest.approx(torch.nn.Linear(256, 100).weight.std().item(), rel=0.15)
