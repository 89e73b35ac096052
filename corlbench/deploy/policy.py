"""A trained policy, with its scaling built in."""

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

from corlbench.engine.algorithm import Algorithm
from corlbench.engine.networks import Nets, Network
from corlbench.engine.scaling import Scaler
from corlbench.episodes import Array
from corlbench.errors import InputError, require_extra
from corlbench.files import atomic, require_writable
from corlbench.protocols import Spec
from corlbench.spaces import entries, entry_at, key_name, leaves, one_hot_ranges


class PolicyModule(nn.Module):
    """From a batch of each leaf of the observation to actions, both in the environment's units. It runs in fp32."""

    def __init__(self, algorithm: Algorithm, spec: Spec, scaler: Scaler, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._algorithm, self._spec = algorithm, spec
        with torch.random.fork_rng(devices=[]):
            self._networks = {name: Network(part.module) for name, part in algorithm.parts(spec).items()}
        for name, network in self._networks.items():
            if sum(tensor.numel() for tensor in network.module.parameters()) != len(state.get(f"{name}/weights", ())):
                raise InputError(f"the part {name!r} has changed in the algorithm's code since this policy was trained")
        # Plain tensors, not buffers, so that an export holds only those that acting reads.
        self._state = {
            key: value.clone() for key, value in state.items() if key.endswith(("weights", "target", "snapshot"))
        }
        scales = ("mean", "std") if spec.discrete else ("mean", "std", "centre", "radius")
        self._scales = {name: torch.tensor(getattr(scaler, name), dtype=torch.float32) for name in scales}

    def forward(self, *observation: Tensor) -> Tensor:
        features = []
        for (_, leaf), values in zip(leaves(self._spec.observation_space), observation, strict=True):
            rows = values.reshape(-1, entries(leaf))
            choices = [torch.arange(span.start, span.stop) for span in one_hot_ranges(leaf)]
            features += [(rows[:, entry, None] == each).float() for entry, each in enumerate(choices)] or [rows]
        scaled = (torch.cat(features, 1) - self._scales["mean"]) / self._scales["std"]
        action, space = self._algorithm.act(Nets(self._networks, self._state), scaled), self._spec.action_space
        if isinstance(space, gym.spaces.Discrete):
            return action.argmax(-1) + int(space.start)
        action = (self._scales["centre"] + self._scales["radius"] * action.clamp(-1, 1)).reshape(-1, *space.shape or ())
        return action.round() if np.issubdtype(space.dtype, np.integer) else action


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
                values = np.asarray(entry_at(observation, key), np.float32)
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
        return {
            key_name(key) or "observation": torch.zeros(
                2, *leaf.shape or (), dtype=torch.int64 if one_hot_ranges(leaf) else None
            )
            for key, leaf in leaves(self.spec.observation_space)
        }

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write ONNX to a name that ends in .onnx, and a torch.export program to one that ends in .pt2."""
        path = Path(path)
        if path.suffix not in (".onnx", ".pt2"):
            raise InputError(f"{path}: the name must end in .onnx (ONNX) or .pt2 (torch.export)")
        if self.module is None:
            raise InputError(f"{self.label} has a training loop of its own, so its networks cannot be exported")
        if path.suffix == ".onnx":
            require_extra("onnxscript", "onnx")
        require_writable(path.parent)
        examples, batch = tuple(self.inputs.values()), torch.export.Dim("batch")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is missing
        with atomic(path) as draft, warnings.catch_warnings(action="ignore"):
            program = torch.export.export(self.module.eval(), examples, dynamic_shapes=(({0: batch},) * len(examples),))
            if path.suffix == ".pt2":
                torch.export.save(program, draft)
            else:
                names = {"input_names": list(self.inputs), "output_names": ["action"]}
                torch.onnx.export(program, (), draft, external_data=False, verbose=False, **names)  # type: ignore[arg-type]
