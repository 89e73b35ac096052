"""The side of FQL's authors in beside_policy_peers.py, given their folder. It needs jax, flax, optax and distrax."""

import importlib
import sys
import time

import jax
import numpy as np
from remote import serve


class Peer:
    def load(self, path):
        self.data = dict(np.load(path))

    def build(self, seed, hidden, learning_rate, polyak, alpha):
        module = importlib.import_module("agents.fql")
        config = module.get_config()
        sizes = dict.fromkeys(("actor_hidden_dims", "value_hidden_dims"), tuple(hidden))
        config.update(sizes, lr=learning_rate, tau=polyak, alpha=alpha, normalize_q_loss=True)
        self.agent = module.FQLAgent.create(seed, self.data["observations"][:1], self.data["actions"][:1], config)
        self.random = np.random.default_rng(seed)

    def train(self, updates):
        """Its own loop, less its logging."""
        start, names = time.perf_counter(), ("observations", "actions", "rewards", "next_observations", "masks")
        for _ in range(updates):
            rows = self.random.integers(len(self.data["masks"]), size=256)
            self.agent, _ = self.agent.update({name: self.data[name][rows] for name in names})
        jax.block_until_ready(self.agent)
        return time.perf_counter() - start

    def act(self, observations, **_):
        key = jax.random.PRNGKey(self.random.integers(2**31))
        return np.asarray(self.agent.sample_actions(np.float32(observations), seed=key)).tolist()


if __name__ == "__main__":
    sys.path.insert(0, sys.argv.pop())
    serve(Peer())
