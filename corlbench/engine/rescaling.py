"""Rewriting a part's weights when the scales change, so that it computes what it did in the data's own units."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from corlbench.engine.nets import Network
from corlbench.engine.scaling import Scale, Scaler
from corlbench.engine.schedule import Role
from corlbench.nn.distributions import Categorical, Gaussian
from corlbench.nn.modules import Dense

_GAIN_IN_TRAINING = {"actor": 4.0, "critic": 1.0, "value": 1.0}
"""The most that an input's weights are magnified. More would saturate an actor on the wider data, and critics and
values measurably learn better with none."""
_GAIN_IN_COPIES = 1e4
"""The same for a copy that is only kept, which float32 could not hold exactly beyond this."""
_PROBE_ROWS, _FIT_ROWS, _FIT_STEPS = 16, 2048, 100
_TOLERANCE = 1e-3


@attrs.frozen(eq=False)
class _Affine:
    gain: Tensor
    shift: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return self.gain * values + self.shift


@attrs.frozen(eq=False)
class _LayerCall:
    """A linear layer as it was called, with its input laid out [..., rows, features]."""

    name: str
    inputs: Tensor
    outputs: Tensor


class Rescaling:
    """A change from one scaler to another."""

    def __init__(self, old: Scaler, new: Scaler, horizon: float, device: str) -> None:
        """`horizon` is what a reward of 1 at every step is worth."""
        self._old, self._new, self._device = old, new, device
        gain = np.where(old.reward.unit > 0, old.reward.unit * new.reward.factor, 1)
        self._value = self._affine(gain, horizon * new.reward(old.reward.origin))
        self._action = self._affine(old.action.unit * new.action.factor, new.action(old.action.origin))

    def affects(self, role: Role) -> bool:
        read = {"actor": ("observation", "action"), "critic": ("observation", "action", "reward")}
        read |= {"value": ("observation", "reward"), "aux": ()}
        return not all(getattr(self._old, name).equals(getattr(self._new, name)) for name in read[role])

    def carry(self, network: Network, role: Role, weights: Tensor, in_training: bool) -> Tensor:
        """New weights: exactly through the first and last linear layers where those will do, and else by a fit."""
        maps = [self._old_from_new(self._old.observation, self._new.observation, role, in_training)]
        if role == "critic":
            maps.append(self._old_from_new(self._old.action, self._new.action, role, in_training))
        generator = torch.Generator().manual_seed(0)
        inputs = [self._where_old_data_lay(old_from_new, generator) for old_from_new in maps]
        if role == "critic" and self._new.spec.discrete:
            inputs[1] = nn.functional.one_hot(inputs[1].argmax(1), inputs[1].shape[1]).float()
        probe = [values[:_PROBE_ROWS] for values in inputs]
        try:
            output, calls = _traced(network, weights, probe)
        except Exception:  # it takes other inputs than its role's, so what it computes is unknown
            return weights
        if not isinstance(output, Tensor | Gaussian | Categorical):
            return weights

        def error_on(rows: list[Tensor]) -> Callable[[Tensor], Tensor]:
            with torch.no_grad():
                before = network(weights, *(to_old(values) for to_old, values in zip(maps, rows, strict=True)))
                wanted = self._in_new_units(role, before)
            size = wanted.square().mean().clamp(min=1)
            return lambda candidate: (_numbers(network(candidate, *rows)) - wanted).square().mean() / size

        rewritten = weights.clone()
        pieces = network.named(rewritten)
        for call in calls:
            weight, bias = pieces.get(f"{call.name}weight"), pieces.get(f"{call.name}bias")
            if weight is not None and bias is not None:
                for old_from_new, values in zip(maps, probe, strict=True):
                    _absorb_input(weight, bias, call.inputs, values, old_from_new)
                if role != "actor" and _is_head(call, output):
                    weight.mul_(self._value.gain)
                    bias.copy_(self._value(bias))
        if error_on(probe)(rewritten) < _TOLERANCE**2:
            return rewritten
        return _fitted(rewritten, error_on(inputs))

    def _old_from_new(self, old: Scale, new: Scale, role: Role, in_training: bool) -> _Affine:
        # A feature that never moved has untrained weights. Training can start from them; a copy ignores it still.
        gain = np.where(old.unit > 0, new.unit * old.factor, float(in_training))
        gain = np.minimum(gain, _GAIN_IN_TRAINING[role] if in_training else _GAIN_IN_COPIES)
        return self._affine(gain, -gain * new(old.origin))

    def _where_old_data_lay(self, old_from_new: _Affine, generator: torch.Generator) -> Tensor:
        """Random rows in the new units. The old data itself may be gone."""
        rows = torch.randn(_FIT_ROWS, len(old_from_new.gain), generator=generator).to(self._device)
        return (rows - old_from_new.shift) / old_from_new.gain.clamp(min=1)

    def _in_new_units(self, role: Role, output: Any) -> Tensor:
        numbers = _numbers(output)
        if role != "actor":
            return self._value(numbers)
        return self._action(numbers) if numbers.shape[-1:] == self._action.gain.shape else numbers

    def _affine(self, gain: Any, shift: Any) -> _Affine:
        return _Affine(*(torch.tensor(values, dtype=torch.float32, device=self._device) for values in (gain, shift)))


def _numbers(output: Any) -> Tensor:
    if isinstance(output, Gaussian):
        return output.mode
    return output.parameters if isinstance(output, Categorical) else output


def _traced(network: Network, weights: Tensor, inputs: list[Tensor]) -> tuple[Any, list[_LayerCall]]:
    """The network's output, and the first call of each of its linear layers."""
    names = {layer: f"{name}." if name else "" for name, layer in network.module.named_modules()}
    calls: dict[nn.Module, _LayerCall] = {}

    def note(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        read = arguments[0].mT if isinstance(layer, Dense) else arguments[0]
        calls.setdefault(layer, _LayerCall(names[layer], read.detach(), output))

    hooks = [layer.register_forward_hook(note) for layer in names if isinstance(layer, Dense | nn.Linear)]
    try:
        with torch.enable_grad():
            return network(weights.detach().requires_grad_(), *inputs), list(calls.values())
    finally:
        for hook in hooks:
            hook.remove()


def _is_head(call: _LayerCall, output: Any) -> bool:
    """Whether the network passes on some of this layer's numbers as they are, and makes no other use of them.

    Looking for equal numbers will not do: among those of a large ensemble's hidden layers, some match by chance.
    """
    with torch.enable_grad():
        total = _numbers(output).sum()
    if not (total.requires_grad and call.outputs.requires_grad):
        return False
    (slopes,) = torch.autograd.grad(total, call.outputs, retain_graph=True, materialize_grads=True)
    return slopes[slopes != 0].unique().tolist() == [1]


def _absorb_input(weight: Tensor, bias: Tensor, read: Tensor, given: Tensor, old_from_new: _Affine) -> None:
    """Fold the map into those columns of a layer that read the given input directly."""
    read = read.squeeze(-2) if read.ndim > 2 else read  # a window of one step
    if read.ndim < 2 or read.shape[-2] != len(given):
        return
    feature_of = {tuple(column): feature for feature, column in enumerate(given.T.tolist())}
    columns = map(tuple, read.reshape(-1, *read.shape[-2:])[0].T.tolist())
    found = {place: feature_of[column] for place, column in enumerate(columns) if column in feature_of}
    places, features = list(found), list(found.values())
    bias.add_((weight[..., places] @ old_from_new.shift[features]).view_as(bias))
    weight[..., places] *= old_from_new.gain[features]


def _fitted(start: Tensor, error: Callable[[Tensor], Tensor]) -> Tensor:
    if not len(start):
        return start
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=_FIT_STEPS, history_size=10, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        loss = error(weights)
        loss.backward()
        return loss

    optimiser.step(evaluate)
    return weights.detach()
