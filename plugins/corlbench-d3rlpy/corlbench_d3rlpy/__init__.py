"""d3rlpy's algorithms, through corlbench's adapter for single-seed code."""

import abc
import copy
from typing import Any

import attrs
import numpy as np

import corlbench as cb


class D3rlpyAgent(cb.Agent):
    def __init__(self, config: Any, setup: cb.Setup) -> None:
        self._algorithm = config.create(device=f"{setup.device}:0")
        self._algorithm.create_impl((setup.spec.observation_size,), setup.spec.action_size)

    def learn(self, episodes: cb.Episodes, updates: int) -> None:
        from d3rlpy import ActionSpace, dataset

        pieces = []
        for one in (episodes[number : number + 1] for number in range(len(episodes))):
            # d3rlpy has an observation per action: a terminal one is dropped, and any other gets a filler action.
            rows = one.transitions + (not one.terminated[0])
            actions, rewards = (np.concatenate([values, values[-1:]])[:rows] for values in (one.actions, one.rewards))
            pieces.append(dataset.Episode(one.observations[:rows], actions, rewards[:, None], bool(one.terminated[0])))
        buffer = dataset.ReplayBuffer(dataset.InfiniteBuffer(), episodes=pieces, action_space=ActionSpace.CONTINUOUS)
        for _ in range(updates):
            self._algorithm.update(buffer.sample_transition_batch(self._algorithm.batch_size))

    def act(self, observations: cb.Array) -> cb.Array:
        return self._algorithm.predict(observations)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: copy.deepcopy(part.state_dict()) for name, part in self._parts().items()}
        return {"parts": parts, "steps": self._algorithm.grad_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])
        self._algorithm.set_grad_step(state["steps"])

    def _parts(self) -> dict[str, Any]:
        """The networks and optimisers."""
        return {name: part for name, part in vars(self._algorithm.impl.modules).items() if hasattr(part, "state_dict")}


@attrs.frozen(kw_only=True)
class D3rlpy(cb.SingleSeed):
    continues = True
    discrete_actions = False
    search_space = cb.Algorithm.search_space

    hidden: tuple[int, ...] = attrs.field(default=(256, 256), validator=cb.positive)
    batch_size: int = attrs.field(default=256, validator=cb.positive)
    learning_rate: float = attrs.field(default=3e-4, validator=cb.positive)

    @abc.abstractmethod
    def config(self, algos: Any, encoder: Any) -> Any: ...

    def agent(self, setup: cb.Setup) -> cb.Agent:
        import d3rlpy  # here, so that other commands do not wait for it
        import structlog

        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
        return D3rlpyAgent(self.config(d3rlpy.algos, d3rlpy.models.VectorEncoderFactory(self.hidden)), setup)

    def cost(self, setup: cb.Setup) -> cb.Cost:
        return cb.Cost(stack=1, seconds=0.01 * setup.budget.updates_per_stage * setup.stages)


@attrs.frozen(kw_only=True)
class BC(D3rlpy):
    """d3rlpy's behaviour cloning."""

    def config(self, algos: Any, encoder: Any) -> Any:
        return algos.BCConfig(batch_size=self.batch_size, learning_rate=self.learning_rate, encoder_factory=encoder)


@attrs.frozen(kw_only=True)
class ActorCritic(D3rlpy):
    discount: float = attrs.field(default=0.99, validator=cb.between(0, 1))
    polyak: float = attrs.field(default=0.005, validator=cb.between(0, 1))

    def actor_critic(self, encoder: Any) -> dict[str, Any]:
        own = {"encoder_factory": encoder, "learning_rate": self.learning_rate}
        parts = {f"{part}_{name}": value for part in ("actor", "critic") for name, value in own.items()}
        return parts | {"batch_size": self.batch_size, "gamma": self.discount, "tau": self.polyak}


@attrs.frozen(kw_only=True)
class TD3BC(ActorCritic):
    """d3rlpy's TD3+BC."""

    reward_centre = 1.2  # as for corlbench's own

    def config(self, algos: Any, encoder: Any) -> Any:
        return algos.TD3PlusBCConfig(**self.actor_critic(encoder))


@attrs.frozen(kw_only=True)
class IQL(ActorCritic):
    """d3rlpy's IQL."""

    def config(self, algos: Any, encoder: Any) -> Any:
        return algos.IQLConfig(value_encoder_factory=encoder, **self.actor_critic(encoder))


@attrs.frozen(kw_only=True)
class CQL(ActorCritic):
    """d3rlpy's CQL."""

    def config(self, algos: Any, encoder: Any) -> Any:
        return algos.CQLConfig(**self.actor_critic(encoder))


@cb.hookimpl
def corlbench_algorithms() -> dict[str, type[cb.Method]]:
    return {"d3rlpy-bc": BC, "d3rlpy-iql": IQL, "d3rlpy-td3bc": TD3BC, "d3rlpy-cql": CQL}
