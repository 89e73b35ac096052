"""Networks for algorithms. Any `torch.nn.Module` can be a part; these add ensembles and bf16."""

from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import Literal

import torch
from torch import Tensor, nn

from corlbench.core.stream import Spec
from corlbench.nn.distributions import Categorical, Gaussian

Arithmetic = Literal["fp32", "bf16", "emulated-bf16"]
LOG_STD_MIN, LOG_STD_MAX = -5.0, 2.0
Members = slice | Tensor
"""Some of an ensemble's, as a slice or by number."""
ALL = slice(None)


def _round_to_bf16(values: Tensor) -> Tensor:
    return values.bfloat16().float()


def _in_arithmetic(arithmetic: Arithmetic, product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    if arithmetic == "bf16":
        return product(a.bfloat16(), b.bfloat16()).float()
    if arithmetic == "emulated-bf16":  # bf16 hardware also accumulates in fp32 and rounds once
        return _round_to_bf16(product(_round_to_bf16(a), _round_to_bf16(b)))
    return product(a, b)


class Linear(nn.Linear):
    """A hidden layer of any network, which the engine may train in bf16."""

    arithmetic: Arithmetic = "fp32"

    def forward(self, input: Tensor) -> Tensor:
        product = _in_arithmetic(self.arithmetic, nn.functional.linear, input, self.weight)
        return product if self.bias is None else product + self.bias


class Dense(nn.Module):
    """Independent linear layers, one per member, on activations laid out [members, features, rows].

    With rows last, a layer whose members share their input is a single matrix product, and scalar heads
    vectorise along the batch.
    """

    def __init__(self, members: int, inputs: int, outputs: int, init_bound: float | None = None) -> None:
        super().__init__()
        bound = inputs**-0.5 if init_bound is None else init_bound
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, outputs, 1).uniform_(-bound, bound))

    def forward(self, x: Tensor, arithmetic: Arithmetic = "fp32", members: Members = ALL) -> Tensor:
        return _in_arithmetic(arithmetic, self._product, self.weight[members], x) + self.bias[members]

    @staticmethod
    def _product(weight: Tensor, x: Tensor) -> Tensor:
        members, outputs, inputs = weight.shape
        if outputs == 1:  # fuses with the activation before it, which a matrix product cannot
            return (weight.mT * x).sum(1, keepdim=True)
        if x.ndim == 2:
            return (weight.reshape(-1, inputs) @ x).view(members, outputs, -1)
        return torch.bmm(weight, x)


class FeatureNorm(nn.Module):
    """Layer normalisation for Dense's layout."""

    def __init__(self, members: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, features, 1))
        self.bias = nn.Parameter(torch.zeros(members, features, 1))

    def forward(self, x: Tensor, members: Members = ALL) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        normalised = centred * (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        return normalised * self.weight[members] + self.bias[members]


class MLP(nn.Module):
    """An ensemble of ReLU networks: [rows, inputs] or [members, rows, inputs] to [members, rows, outputs]."""

    arithmetic: Arithmetic = "fp32"
    """Of the hidden layers, set by the engine. Heads stay fp32: bf16 values near 300 are 2 apart."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        *,
        members: int = 1,
        layer_norm: bool = False,
        head_bound: float | None = None,
    ) -> None:
        super().__init__()
        sizes = (inputs, *hidden)
        self.layers = nn.ModuleList(Dense(members, *pair) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(FeatureNorm(members, size) for size in hidden if layer_norm)
        self.head = Dense(members, sizes[-1], outputs, head_bound)

    def forward(self, x: Tensor, members: Members = ALL) -> Tensor:
        x = x.mT
        for layer, norm in zip_longest(self.layers, self.norms):
            x = layer(x, self.arithmetic, members).relu()
            x = x if norm is None else norm(x, members)
        return self.head(x, members=members).mT


class Critic(nn.Module):
    """Q(s, a) as [members, rows]."""

    def __init__(
        self,
        spec: Spec,
        hidden: Sequence[int],
        members: int = 2,
        layer_norm: bool = False,
        head_bound: float | None = 3e-3,
    ) -> None:
        super().__init__()
        self.discrete = spec.discrete
        inputs, outputs = (0, spec.action_size) if spec.discrete else (spec.action_size, 1)
        inputs += spec.observation_size
        self.mlp = MLP(inputs, hidden, outputs, members=members, layer_norm=layer_norm, head_bound=head_bound)

    def forward(self, observation: Tensor, action: Tensor | None = None, members: Members = ALL) -> Tensor:
        """`action` is [rows, size], or [members, rows, size] to give each member its own.

        Discrete actions are one-hot. Without one, the result is [members, rows, choices].
        """
        if self.discrete or action is None:
            each = self.mlp(observation, members)
            return each if action is None else (each * action).sum(-1)
        observation = observation.expand(*action.shape[:-1], -1)
        return self.mlp(torch.cat([observation, action], -1), members).squeeze(-1)


class Value(nn.Module):
    """V(s) as [members, rows]."""

    def __init__(self, spec: Spec, hidden: Sequence[int], members: int = 1) -> None:
        super().__init__()
        self.mlp = MLP(spec.observation_size, hidden, 1, members=members, head_bound=3e-3)

    def forward(self, observation: Tensor) -> Tensor:
        return self.mlp(observation).squeeze(-1)


class Scalar(nn.Module):
    """One learned number, such as a log temperature."""

    def __init__(self, initial: float = 0.0) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.tensor(initial))

    def forward(self) -> Tensor:
        return self.value


class DeterministicActor(nn.Module):
    def __init__(self, spec: Spec, hidden: Sequence[int]) -> None:
        super().__init__()
        self.mlp = MLP(spec.observation_size, hidden, spec.action_size)

    def forward(self, observation: Tensor) -> Tensor:
        return self.mlp(observation).squeeze(0).tanh()


class GaussianActor(nn.Module):
    """A tanh mean and a spread that does not depend on the state, as in IQL."""

    def __init__(self, spec: Spec, hidden: Sequence[int]) -> None:
        super().__init__()
        self.mean = DeterministicActor(spec, hidden)
        self.spread = nn.Parameter(torch.zeros(spec.action_size))

    def forward(self, observation: Tensor) -> Gaussian:
        mean = self.mean(observation)
        # A clamp would give a spread that once reached a bound no gradient in any later stage.
        log_std = LOG_STD_MIN + (LOG_STD_MAX - LOG_STD_MIN) * self.spread.sigmoid()
        return Gaussian(mean, log_std.expand_as(mean))


class SquashedActor(nn.Module):
    """A tanh-squashed Gaussian whose spread depends on the state, as in SAC."""

    def __init__(self, spec: Spec, hidden: Sequence[int]) -> None:
        super().__init__()
        self.mlp = MLP(spec.observation_size, hidden, 2 * spec.action_size, head_bound=1e-3)

    def forward(self, observation: Tensor) -> Gaussian:
        mean, log_std = self.mlp(observation).squeeze(0).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(LOG_STD_MIN, LOG_STD_MAX), squashed=True)


class CategoricalActor(nn.Module):
    def __init__(self, spec: Spec, hidden: Sequence[int]) -> None:
        super().__init__()
        self.mlp = MLP(spec.observation_size, hidden, spec.action_size)

    def forward(self, observation: Tensor) -> Categorical:
        return Categorical(self.mlp(observation).squeeze(0).log_softmax(-1))
