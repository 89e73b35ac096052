"""Acting with noise, and with a carry that lasts for an episode."""

from typing import TYPE_CHECKING, Any, Literal

import attrs
import numpy as np
import torch
from torch import Tensor

from corlbench.core.episodes import Array
from corlbench.core.stream import Spec
from corlbench.engine.nets import Nets

if TYPE_CHECKING:
    from corlbench.engine.algorithm import Algorithm


@attrs.frozen(kw_only=True)
class Acting:
    """What `act_in_episode` needs."""

    noise: int = 0
    """The standard normal numbers that it gets at each step."""
    carry: int = 0
    """The numbers that it hands on to its next step."""
    aim: float | Literal["best"] | None = None
    """A return to aim at: in the environment's units, or that of the best episode that it has learned from."""

    def kept_size(self, spec: Spec) -> int:
        """Between steps: the step's number, the last action and the carry."""
        return 1 + spec.action_size + self.carry


@attrs.frozen
class Moment:
    """Where each row's episode stands, in the engine's units. At its first step, the first four are 0."""

    step: Tensor
    last_action: Tensor
    last_reward: Tensor
    carry: Tensor
    noise: Tensor
    aim: Tensor


def act_in_episode(
    algorithm: Algorithm, spec: Spec, nets: Nets, observation: Tensor, noise: Tensor, kept: Tensor, reward: Tensor
) -> tuple[Tensor, Tensor]:
    """Actions, and what to keep for the next step."""
    step, last_action, carry = kept[:, 0], kept[:, 1 : 1 + spec.action_size], kept[:, 1 + spec.action_size :]
    aim = observation[:, -len(spec.tasks) :] @ nets.aims if spec.tasks else nets.aims.expand_as(step)
    moment = Moment(step, last_action, torch.where(step > 0, reward, 0), carry, noise, aim)
    action, carry = algorithm.act_in_episode(nets, observation, moment)
    choices = torch.arange(spec.action_size, device=action.device)
    taken = (action.argmax(-1, keepdim=True) == choices).to(action.dtype) if spec.discrete else action.clamp(-1, 1)
    return taken, torch.cat([step[:, None] + 1, taken, carry], -1)


def first_actions(algorithm: Algorithm, spec: Spec, nets: Nets, random: np.random.Generator, seen: Tensor) -> Tensor:
    """As if each observation began an episode."""
    if (acting := algorithm.acting(spec)) is None:
        return algorithm.act(nets, seen)
    noise = seen.new_tensor(random.standard_normal((len(seen), acting.noise)))
    kept = seen.new_zeros(len(seen), acting.kept_size(spec))
    return act_in_episode(algorithm, spec, nets, seen, noise, kept, kept[:, 0])[0]


class Lanes:
    """Episodes in play side by side, as an `Episodic`. Only `observe` moves them on a step."""

    def __init__(self, acting: Acting, spec: Spec) -> None:
        self._acting, self._size = acting, acting.kept_size(spec)
        self.remembers = acting.carry > 0
        self.begin(np.zeros((0, 0)))

    def begin(self, keys: Array) -> None:
        self.keys, self.rewards = keys.astype(np.uint64), np.zeros(keys.shape)
        self.kept = self.coming = np.zeros((*keys.shape, self._size), np.float32)
        self.actions: Array | None = None
        """The last, in the environment's units, where `kept` may not have them."""

    def observe(self, rewards: Array, actions: Array | None = None) -> None:
        self.kept, self.rewards, self.actions = self.coming, rewards, actions

    def restart(self, ended: Array, keys: Array) -> None:
        """Begin new episodes in some of the lanes."""
        self.keys, self.kept = keys.astype(np.uint64), np.where(ended[..., None], np.float32(0), self.kept)

    def require(self, shape: tuple[int, ...]) -> None:
        """A caller that has begun no episodes of this shape gets first steps."""
        if self.keys.shape != shape:
            self.begin(np.broadcast_to(np.arange(shape[-1]), shape))

    def noise(self) -> Array:
        """A hash of the key and the step (SplitMix64), since a generator for each lane would cost more than acting."""
        size = self._acting.noise
        counters = self.kept[..., :1].astype(np.uint64) * np.uint64(size) + np.arange(1, size + 1, dtype=np.uint64)
        mixed: Array = self.keys[..., None] + counters * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        uniform = (((mixed ^ mixed >> np.uint64(31)) >> np.uint64(12)) + 0.5) / 2**52
        return torch.special.ndtri(torch.from_numpy(uniform)).float().numpy()

    def state_dict(self) -> dict[str, Any]:
        arrays = {"kept": self.kept, "rewards": self.rewards, "actions": self.actions}
        return {name: None if values is None else torch.tensor(values) for name, values in arrays.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept, self.rewards = state["kept"].numpy(), state["rewards"].numpy()
        self.actions = None if state["actions"] is None else state["actions"].numpy()


def lanes_for(algorithm: Algorithm, spec: Spec) -> Lanes | None:
    acting = algorithm.acting(spec)
    return None if acting is None else Lanes(acting, spec)
