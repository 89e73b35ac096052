"""d3rlpy's side of beside_peers.py. It runs in an environment of its own."""

import time

import d3rlpy
import gymnasium
import numpy as np
import torch
from d3rlpy import algos
from remote import serve


def config(name, hidden, learning_rate, polyak):
    encoder = d3rlpy.models.VectorEncoderFactory(hidden)
    shared = {
        "actor_encoder_factory": encoder,
        "critic_encoder_factory": encoder,
        "actor_learning_rate": learning_rate,
        "critic_learning_rate": learning_rate,
        "tau": polyak,
        "batch_size": 256,
    }
    if name == "iql":
        return algos.IQLConfig(value_encoder_factory=encoder, **shared)
    if name == "td3bc":
        return algos.TD3PlusBCConfig(**shared)
    if name == "awac":
        return algos.AWACConfig(**shared)
    if name == "cql":  # without the Lagrange multiplier, as in d3rlpy's own reproduction script
        return algos.CQLConfig(alpha_learning_rate=0.0, temp_learning_rate=learning_rate, **shared)
    return algos.SACConfig(n_critics=10, temp_learning_rate=learning_rate, **shared)


class Peer:
    def load(self, path):
        self.dataset = d3rlpy.dataset.MDPDataset(**np.load(path), action_space=d3rlpy.ActionSpace.CONTINUOUS)
        return d3rlpy.__version__

    def build(self, seed, **settings):
        d3rlpy.seed(seed)
        self.algorithm = config(**settings).create(device="cpu:0")
        self.algorithm.build_with_dataset(self.dataset)

    def train(self, updates):
        """The loop of `fit`, less its logging and progress bar."""
        start = time.perf_counter()
        for _ in range(updates):
            self.algorithm.update(self.dataset.sample_transition_batch(256))
        return time.perf_counter() - start

    def job(self, env, seeds, updates, mean, std):
        """What `corlbench run` does for a scenario of one stage."""
        env = gymnasium.make(env)
        env = gymnasium.wrappers.TransformObservation(env, lambda seen: (seen - mean) / std, env.observation_space)
        for seed in range(seeds):
            self.build(seed, name="iql", hidden=[64, 64], learning_rate=1e-3, polyak=0.01)
            d3rlpy.metrics.evaluate_qlearning_with_environment(self.algorithm, env, n_trials=5)
            self.train(updates)
            d3rlpy.metrics.evaluate_qlearning_with_environment(self.algorithm, env, n_trials=5)

    def act(self, observations):
        return self.algorithm.predict(np.array(observations, np.float32)).tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    serve(Peer())
