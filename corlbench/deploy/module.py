"""A policy as one torch module, with its encoding and scaling built in."""

from collections.abc import Mapping

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from corlbench.core.episodes import Array
from corlbench.core.spaces import entries, float_type, leaves, one_hot_ranges
from corlbench.core.stream import Spec
from corlbench.data.logs.encoding import Encoding
from corlbench.deploy.inputs import BLANK, Input, Inputs
from corlbench.engine.acting import Lanes, act_in_episode
from corlbench.engine.nets import Nets, Network, flatten
from corlbench.engine.scaling import Scale, Scaler
from corlbench.engine.update import Program
from corlbench.util.errors import InputError


class PolicyModule(nn.Module):
    """From a batch of each of `Inputs.listed` to actions, both in the log's or the environment's units.

    It takes and gives float32, or float64 where values lie so far from 0 that float32 would blur them.
    """

    def __init__(
        self, program: Program, spec: Spec, encoding: Encoding, scaler: Scaler, state: Mapping[str, Tensor], ids: Array
    ) -> None:
        """`ids` is appended to each observation: its task's number, one-hot, or nothing."""
        super().__init__()
        self._algorithm, self._spec, self._encoding, self._ids = program.algorithm, spec, encoding, torch.tensor(ids)
        self._inputs = Inputs(spec.observation_space, encoding.readings)
        self._networks = program.resting_networks("cpu")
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
        self._trained_on, self.acting = program.spec, program.acts
        self._reward = scaler.reward.origin.item(), scaler.reward.factor.item()
        self.input_type = _torch_type(scaler.observation)
        self._output_type = _torch_type(scaler.action)

    @property
    def further_inputs(self) -> list[Input]:
        """After the observation's. With "carry" among them, it gives the next carry after the action."""
        acting, inputs = self.acting, []
        if acting and acting.noise:
            inputs.append(Input("noise", (acting.noise,)))
        if acting and acting.carry:
            inputs += [Input("carry", (acting.kept_size(self._trained_on),)), Input("reward", ())]
        return inputs

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        observation = inputs[: len(self._inputs.listed())]
        further = {
            own.name: values for own, values in zip(self.further_inputs, inputs[len(observation) :], strict=True)
        }
        raw = self._features(observation, torch.promote_types(self.input_type, observation[0].dtype))
        if len(self._ids):
            raw = torch.cat([raw, self._ids.to(raw.dtype).expand(raw.shape[0], -1)], 1)
        scaled = ((raw - self._origin.to(raw.dtype)) * self._factor.to(raw.dtype)).float()
        nets, spec = Nets(self._networks, self._state), self._trained_on
        if self.acting is None:
            return self._encoding.decode(self._in_own_units(self._algorithm.act(nets, scaled)), torch)
        blank = scaled.new_zeros(scaled.shape[0], self.acting.kept_size(spec))
        noise, kept = further.get("noise", blank[:, :0]).float(), further.get("carry", blank).float()
        reward = ((further.get("reward", blank[:, 0]) - self._reward[0]) * self._reward[1]).float()
        action, kept = act_in_episode(self._algorithm, spec, nets, scaled, noise, kept, reward)
        action = self._encoding.decode(self._in_own_units(action), torch)
        return (action, kept) if "carry" in further else action

    def on_rows(self, rows: Array, lanes: Lanes | None) -> Array:
        """As the next step of each lane's episode."""
        inputs = self._inputs.split(rows)
        if lanes is None:
            return self(*map(torch.tensor, inputs)).numpy()
        further = {"noise": lanes.noise(), "carry": lanes.kept, "reward": lanes.rewards}
        outputs = self(*map(torch.tensor, [*inputs, *(further[own.name][0] for own in self.further_inputs)]))
        lanes.coming = outputs[1].numpy()[None] if lanes.remembers else lanes.kept + 1
        return (outputs[0] if lanes.remembers else outputs).numpy()

    def _features(self, observation: tuple[Tensor, ...], precision: torch.dtype) -> Tensor:
        features = []
        if (encoder := self._inputs.encoder) is not None:
            for own, values in zip(self._inputs.listed(), observation, strict=True):
                rows = values.reshape(-1, int(np.prod(own.shape))).to(precision)
                features.append(torch.where(rows == BLANK, torch.nan, rows) if own.categories is not None else rows)
            return encoder.encode(torch.cat(features, 1), torch).to(precision)
        for (_, leaf), values in zip(leaves(self._spec.observation_space), observation, strict=True):
            rows = values.reshape(-1, entries(leaf))
            choices = [torch.arange(span.start, span.stop) for span in one_hot_ranges(leaf)]
            features += [rows[:, entry, None] == each for entry, each in enumerate(choices)] if choices else [rows]
        return torch.cat([feature.to(precision) for feature in features], 1)

    def _in_own_units(self, action: Tensor) -> Tensor:
        space = self._spec.action_space
        if isinstance(space, gym.spaces.Discrete):
            return action.argmax(-1) + int(space.start)
        centre, radius = self._centre.to(self._output_type), self._radius.to(self._output_type)
        action = (centre + radius * action.clamp(-1, 1).to(self._output_type)).reshape(-1, *space.shape or ())
        return action.round() if np.issubdtype(space.dtype, np.integer) else action


def _torch_type(scale: Scale) -> torch.dtype:
    return torch.float64 if float_type(scale.origin, scale.unit) is np.float64 else torch.float32
