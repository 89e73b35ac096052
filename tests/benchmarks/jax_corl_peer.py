"""JAX-CORL's side of beside_peers.py, given its folder. It runs in an environment with jax, flax, optax and distrax."""

import importlib
import json
import sys
import time
from unittest import mock

import flax.linen
import jax
import numpy as np

CLASSES = {"iql": "IQL", "td3bc": "TD3BC", "cql": "CQL", "awac": "AWAC"}


class Peer:
    def load(self, path):
        data = dict(np.load(path))
        data |= {"next_observations": np.roll(data["observations"], -1, 0), "dones": data["terminals"]}
        self.data = {name: jax.numpy.asarray(values, "float32") for name, values in data.items()}
        return f"on jax {jax.__version__}"

    def build(self, seed, name, hidden, **_):
        module, cls = importlib.import_module(name), CLASSES[name]
        sizes = dict.fromkeys(("hidden_dims", "actor_hidden_dims", "critic_hidden_dims"), tuple(hidden))
        self.config = module.config = module.config.model_copy(update=sizes | {"target_entropy": -6.0, "action_dim": 6})
        self.dataset = module.Transition(
            *(self.data[field.removesuffix("_float")] for field in module.Transition._fields)
        )
        self.key, first = jax.random.PRNGKey(seed), jax.tree.map(lambda column: column[0], self.dataset)
        self.state = getattr(module, f"create_{name}_train_state")(
            self.key, first.observations, first.actions, self.config
        )
        self.update = jax.jit(getattr(module, cls)().update_n_times, static_argnums=(3,))
        self.train(16)  # compiles

    def train(self, updates):
        """Its own loop, which makes eight updates a call."""
        calls, start = -(-updates // self.config.n_jitted_updates), time.perf_counter()
        for _ in range(calls):
            self.key, key = jax.random.split(self.key)
            self.state, _ = self.update(self.state, self.dataset, key, self.config)
        jax.block_until_ready(self.state)
        return (time.perf_counter() - start) * updates / (calls * self.config.n_jitted_updates)


if __name__ == "__main__":
    sys.path.insert(0, f"{sys.argv.pop()}/algos")
    sys.modules |= {name: mock.MagicMock() for name in ("d4rl", "gym", "wandb")}  # for data and logging alone
    flax.linen.LayerNorm = lambda: lambda features: features  # its critics have it, and ours by default do not
    peer = Peer()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print("answer", json.dumps(getattr(peer, method)(**arguments)), flush=True)
