"""JAX-CORL's side of beside_peers.py, given its folder. It runs in an environment with jax, flax, optax and distrax."""

import importlib
import sys
import time
from unittest import mock

import flax.linen
import jax
import numpy as np
from remote import serve

CLASSES = {"iql": "IQL", "td3bc": "TD3BC", "cql": "CQL", "awac": "AWAC"}


class Peer:
    def load(self, path):
        data = dict(np.load(path))
        data |= {"next_observations": np.roll(data["observations"], -1, 0), "dones": data["terminals"]}
        self.data = {name: jax.numpy.asarray(values, "float32") for name, values in data.items()}
        return f"on jax {jax.__version__}"

    def build(self, seed, name, hidden, stack=1, **_):
        """JAX-CORL trains one seed. With `stack`, that many are mapped over its update, as its user could do."""
        module, cls = importlib.import_module(name), CLASSES[name]
        sizes = dict.fromkeys(("hidden_dims", "actor_hidden_dims", "critic_hidden_dims"), tuple(hidden))
        config = module.config = module.config.model_copy(update=sizes | {"target_entropy": -6.0, "action_dim": 6})
        self.per_call = config.n_jitted_updates
        self.dataset = module.Transition(
            *(self.data[field.removesuffix("_float")] for field in module.Transition._fields)
        )
        first = jax.tree.map(lambda column: column[0], self.dataset)

        def create(key):
            return getattr(module, f"create_{name}_train_state")(key, first.observations, first.actions, config), key

        def update(carried, dataset):
            state, (key, now) = carried[0], jax.random.split(carried[1])
            return getattr(module, cls)().update_n_times(state, dataset, now, config)[0], key

        key, self.create, self.method = jax.random.PRNGKey(seed), create, getattr(module, cls)()
        self.carried = create(key) if stack == 1 else jax.vmap(create)(jax.random.split(key, stack))
        self.update = jax.jit(update if stack == 1 else jax.vmap(update, (0, None)))
        self.train(16)  # compiles

    def train(self, updates):
        """Its own loop, which makes eight updates a call."""
        calls, start = -(-updates // self.per_call), time.perf_counter()
        for _ in range(calls):
            self.carried = self.update(self.carried, self.dataset)
        jax.block_until_ready(self.carried)
        return (time.perf_counter() - start) * updates / (calls * self.per_call)

    def job(self, env, seeds, updates, mean, std):
        """What `corlbench run` does for a scenario of one stage. All seeds share one compiled update."""
        import gymnasium

        self.build(0, "iql", [64, 64])
        env, act, mean, std = gymnasium.make(env), jax.jit(self.method.get_action), np.array(mean), np.array(std)

        def evaluate():
            for _ in range(5):
                seen, ended = env.reset()[0], ()
                while not any(ended):
                    action = act(self.carried[0], (seen - mean) / std, self.carried[1], 0.0)
                    seen, _, *ended, _ = env.step(np.asarray(action))

        for seed in range(seeds):
            fresh = jax.tree.leaves(self.create(jax.random.PRNGKey(seed)))
            self.carried = jax.tree.unflatten(jax.tree.structure(self.carried), fresh)
            evaluate()
            self.train(updates)
            evaluate()


if __name__ == "__main__":
    sys.path.insert(0, f"{sys.argv.pop()}/algos")
    sys.modules |= {name: mock.MagicMock() for name in ("d4rl", "gym", "wandb")}  # for data and logging alone
    flax.linen.LayerNorm = lambda: lambda features: features  # its critics have it, and ours by default do not
    serve(Peer())
