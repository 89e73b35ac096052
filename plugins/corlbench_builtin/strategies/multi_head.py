from typing import Any

import attrs
import torch
from torch import Tensor, nn

import corlbench as cb
from corlbench_builtin.strategies.by_role import ByRole


@attrs.frozen(kw_only=True)
class MultiHead(ByRole):
    """A last layer for each task. Each row uses its own task's, so it combines with replay."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("tasks",)

    def adapt(self, part: cb.Part, spec: cb.Spec) -> cb.Part:
        linear = [layer for layer in part.module.modules() if isinstance(layer, nn.Linear | cb.MLP)]
        if not linear:
            raise cb.InputError(f"the {part.role} has no linear layer to give each task")
        head: Any = linear[-1].head if isinstance(linear[-1], cb.MLP) else linear[-1]
        rows_last, tasks = not isinstance(head, nn.Linear), len(spec.tasks)
        head.weight = _repeated(head.weight, tasks, axis=-2)
        if head.bias is not None:
            head.bias = _repeated(head.bias, tasks, axis=-2 if rows_last else -1)
        ids: list[Tensor] = []
        """Those of the call in progress."""

        def choose(_head: nn.Module, _inputs: object, every: Tensor) -> Tensor:
            by_task = (every.mT if rows_last else every).unflatten(-1, (tasks, -1))
            own = (by_task * ids[-1][..., None]).sum(-2)
            return own.mT if rows_last else own

        part.module.register_forward_pre_hook(lambda _, inputs: ids.append(inputs[0][..., -tasks:]))
        head.register_forward_hook(choose)
        part.module.register_forward_hook(lambda *_: ids.clear())
        return part


def _repeated(parameter: nn.Parameter, times: int, axis: int) -> nn.Parameter:
    return nn.Parameter(torch.cat([parameter.detach()] * times, axis), parameter.requires_grad)
