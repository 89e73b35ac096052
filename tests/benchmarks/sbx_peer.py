"""The side of SBX and Stable-Baselines3 in beside_online_peers.py."""

import importlib
import time

import numpy as np
import torch
from remote import serve


class Peer:
    def build(self, library, name, env, seed, hidden, learning_rate, discount=0.99):
        """At its defaults otherwise, which ours share. Its PPO keeps its own tanh units."""
        cls = getattr(importlib.import_module(library), name.upper())
        networks = {"net_arch": hidden}
        self.model = cls("MlpPolicy", env, learning_rate, gamma=discount, seed=seed, policy_kwargs=networks)
        return importlib.import_module(library).__version__

    def train(self, steps):
        """Steps per second."""
        before, start = self.model.num_timesteps, time.perf_counter()
        self.model.learn(steps, reset_num_timesteps=False)
        return (self.model.num_timesteps - before) / (time.perf_counter() - start)

    def act(self, observations):
        return self.model.predict(np.array(observations), deterministic=True)[0].tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    serve(Peer())
