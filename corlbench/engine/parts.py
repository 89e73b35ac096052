"""Refusing modules that the engine would train wrongly."""

from collections.abc import Mapping

import torch
from torch import nn

from corlbench.engine.schedule import Part
from corlbench.util.errors import InputError, at

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def check_parts(parts: Mapping[str, Part]) -> None:
    owners: dict[nn.Parameter, str] = {}
    for name, part in parts.items():
        with at(f"the part {name!r}"):
            _check_module(part.module)
        for parameter in part.module.parameters():
            if parameter.requires_grad and owners.setdefault(parameter, name) != name:
                raise InputError(
                    f"the parts {owners[parameter]!r} and {name!r} share trained weights, and each would get its own "
                    "copy. Make the shared network a part of its own"
                )


def _check_module(module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise InputError(f"{name} is lazy. Give the layer its sizes, which `spec` has")
        if parameter.requires_grad and parameter.dtype != torch.float32:
            raise InputError(f"{name} is {parameter.dtype}, and trained weights must be float32")
    for layer in module.modules():
        if isinstance(layer, _BATCH_NORMS) and (layer.training or not layer.track_running_stats):
            raise InputError(
                f"its {type(layer).__name__} makes each row depend on the others in its batch. "
                "Use LayerNorm, or freeze its statistics with .eval()"
            )
