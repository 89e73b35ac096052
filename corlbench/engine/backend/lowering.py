"""Running a small graph in NumPy. On a few rows its calls cost less than torch's, and acting is all such calls."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule

from corlbench.core.episodes import Array
from corlbench.engine.backend.graphs import aten
from corlbench.engine.backend.torch_private import LOG_SOFTMAX, RESHAPE_OF_PRODUCT


def relu(values: Array) -> Array:
    return np.maximum(values, 0)


def clamp(values: Array, low: float | None = None, high: float | None = None) -> Array:
    values = values if low is None else np.maximum(values, low)
    return values if high is None else np.minimum(values, high)


def log_softmax(values: Array, axis: int, _widened: bool) -> Array:
    shifted = values - values.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def split(values: Array, size: int, axis: int = 0) -> list[Array]:
    return np.split(values, range(size, values.shape[axis], size), axis)


_FUNCTIONS: dict[object, Callable[..., Any]] = {
    aten.add.Tensor: np.add,
    aten.sub.Tensor: np.subtract,
    aten.mul.Tensor: np.multiply,
    aten.exp.default: np.exp,
    aten.clamp.default: clamp,
    LOG_SOFTMAX: log_softmax,
    aten.bmm.default: np.matmul,
    aten.relu.default: relu,
    aten.tanh.default: np.tanh,
    aten.split.Tensor: split,
    operator.getitem: operator.getitem,
}
_RESHAPES = (aten.view.default, RESHAPE_OF_PRODUCT, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default)


def in_numpy(graph: GraphModule, tensors: Sequence[Tensor]) -> Callable[..., Array] | None:
    """A function of the graph's further inputs, if all its operations are among these. It sees writes to `tensors`."""
    operations = [node for node in graph.graph.nodes if node.op == "call_function"]
    known = {*_FUNCTIONS, *_RESHAPES, aten.transpose.int}
    if any(node.target not in known or node.kwargs for node in operations):
        return None
    for node in operations:
        if node.target in _FUNCTIONS:
            node.target = _FUNCTIONS[node.target]
        elif node.target in _RESHAPES:
            node.op, node.target, node.args = "call_method", "reshape", (node.args[0], tuple(node.meta["val"].shape))
        else:
            node.op, node.target = "call_method", "swapaxes"
    return functools.partial(GraphModule(torch.nn.Module(), graph.graph).forward, *(t.numpy() for t in tensors))
