"""A trained policy, with its scaling built in."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from corlbench.core.episodes import Array
from corlbench.core.learner import Setup
from corlbench.core.spaces import entries, entry_at, float_type, key_name, leaves, one_hot_ranges
from corlbench.core.stream import Spec
from corlbench.engine.algorithm import Algorithm
from corlbench.engine.nets import Nets, Network, flatten
from corlbench.engine.scaling import Scale, Scaler
from corlbench.engine.update import Program
from corlbench.util.errors import InputError, require_extra
from corlbench.util.files import require_writable, write_bytes


class PolicyModule(nn.Module):
    """From a batch of each leaf of the observation to actions, both in the environment's units.

    It takes and gives float32, or float64 where values lie so far from 0 that float32 would blur them.
    """

    def __init__(self, algorithm: Algorithm, spec: Spec, scaler: Scaler, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._algorithm, self._spec = algorithm, spec
        self._networks = Program(algorithm, Setup(spec=spec, seeds=())).resting_networks("cpu")
        for name, network in self._networks.items():
            stored = len(state.get(f"{name}/weights", ()))
            if stored != len(flatten(network.module)):  # in a checkpoint of format 1, frozen weights are among them
                self._networks[name] = Network(network.module.requires_grad_())
            if stored != len(flatten(network.module)):
                raise InputError(f"the part {name!r} has changed in the algorithm's code since this policy was trained")
        # Plain tensors, not buffers, so that an export holds only those that acting reads.
        self._state = {key: value.clone() for key, value in state.items() if "/strategy" not in key}
        self._origin, self._factor = torch.tensor(scaler.observation.origin), torch.tensor(scaler.observation.factor)
        self._centre, self._radius = torch.tensor(scaler.action.origin), torch.tensor(scaler.action.unit)
        self.input_type = _torch_type(scaler.observation)
        self._output_type = _torch_type(scaler.action)

    def forward(self, *observation: Tensor) -> Tensor:
        features = []
        for (_, leaf), values in zip(leaves(self._spec.observation_space), observation, strict=True):
            rows = values.reshape(-1, entries(leaf))
            choices = [torch.arange(span.start, span.stop) for span in one_hot_ranges(leaf)]
            features += [rows[:, entry, None] == each for entry, each in enumerate(choices)] or [rows]
        precision = torch.promote_types(self.input_type, features[0].dtype)
        raw = torch.cat([feature.to(precision) for feature in features], 1)
        scaled = ((raw - self._origin.to(precision)) * self._factor.to(precision)).float()
        action, space = self._algorithm.act(Nets(self._networks, self._state), scaled), self._spec.action_space
        if isinstance(space, gym.spaces.Discrete):
            return action.argmax(-1) + int(space.start)
        centre, radius = self._centre.to(self._output_type), self._radius.to(self._output_type)
        action = (centre + radius * action.clamp(-1, 1).to(self._output_type)).reshape(-1, *space.shape or ())
        return action.round() if np.issubdtype(space.dtype, np.integer) else action


def _torch_type(scale: Scale) -> torch.dtype:
    return torch.float64 if float_type(scale.origin, scale.unit) is np.float64 else torch.float32


@attrs.frozen(eq=False)
class TrainedPolicy:
    """Call it with one observation, or with a batch of them, as the environment or the log has them."""

    label: str
    seed: int
    spec: Spec
    _act: Callable[..., Array]
    """From a batch of each leaf."""
    module: PolicyModule | None = None
    """None for a method with a training loop of its own."""

    def __call__(self, observation: Any) -> Any:
        batches, single = [], False
        for key, leaf in leaves(self.spec.observation_space):
            try:
                values = np.asarray(entry_at(observation, key), np.float64)
            except (KeyError, IndexError):
                raise InputError(f"the observation has no entry {key_name(key)!r}") from None
            shape = leaf.shape or ()
            single = values.shape == shape
            if not single and values.shape[1:] != shape:
                raise InputError(f"{key_name(key) or 'an observation'} must have the shape {shape}, not {values.shape}")
            batches.append(values[None] if single else values)
        actions = self._act(*batches).astype(self.spec.action_space.dtype)
        return actions[0] if single else actions

    @property
    def inputs(self) -> dict[str, Tensor]:
        """An example of each input of the exported policy."""
        floats = self.module.input_type if self.module else torch.float32
        return {
            key_name(key) or "observation": torch.zeros(
                2, *leaf.shape or (), dtype=torch.int64 if one_hot_ranges(leaf) else floats
            )
            for key, leaf in leaves(self.spec.observation_space)
        }

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write ONNX to a name that ends in .onnx, and a torch.export program to one that ends in .pt2."""
        path = Path(path)
        if path.suffix not in (".onnx", ".pt2"):
            raise InputError(f"{path}: the name must end in .onnx (ONNX) or .pt2 (torch.export)")
        require_writable(path.parent)
        write_bytes(path, self.serialised(path.suffix))

    def serialised(self, suffix: str) -> bytes:
        """What `export` writes to a name with this ending."""
        if self.module is None:
            raise InputError(f"{self.label} has a training loop of its own, so its networks cannot be exported")
        if suffix == ".onnx":
            require_extra("onnxscript", "onnx")
        examples, batch = tuple(self.inputs.values()), torch.export.Dim("batch")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is missing
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(self.module.eval(), examples, dynamic_shapes=(({0: batch},) * len(examples),))
            if suffix == ".pt2":
                torch.export.save(program, content := io.BytesIO())
                return content.getvalue()
            converted = torch.onnx.export(
                program, input_names=list(self.inputs), output_names=["action"], verbose=False
            )
        assert converted is not None
        return converted.model_proto.SerializeToString()
