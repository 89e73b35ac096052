"""The side of d3rlpy's Decision Transformer in beside_policy_peers.py. It scales rewards by the usual 0.001."""

import time

import d3rlpy
import numpy as np
import torch
from remote import serve


class Peer:
    def load(self, path):
        data = np.load(path)
        columns = data["observations"], data["actions"], data["raw_rewards"], 1 - data["masks"], data["timeouts"]
        self.dataset = d3rlpy.dataset.MDPDataset(*columns, action_space=d3rlpy.ActionSpace.CONTINUOUS)

    def build(self, seed, hidden, learning_rate, context):
        d3rlpy.seed(seed)
        self.algorithm = d3rlpy.algos.DecisionTransformerConfig(
            learning_rate=learning_rate,
            optim_factory=d3rlpy.optimizers.AdamWFactory(weight_decay=1e-4, clip_grad_norm=0.25),
            encoder_factory=d3rlpy.models.VectorEncoderFactory(hidden[:1], exclude_last_activation=True),
            reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.001),
            num_layers=len(hidden),
            context_size=context,
        ).create(device="cpu:0")
        self.algorithm.build_with_dataset(self.dataset)

    def train(self, updates):
        """The loop of `fit`, less its logging and progress bar."""
        start = time.perf_counter()
        for _ in range(updates):
            self.algorithm.update(self.dataset.sample_trajectory_batch(64, self.algorithm.config.context_size))
        return time.perf_counter() - start

    def act(self, observations, rewards):
        if rewards is None:
            best = max(episode.compute_return() for episode in self.dataset.episodes)
            self.actors = [self.algorithm.as_stateful_wrapper(best) for _ in observations]
        steps = zip(self.actors, np.float32(observations), rewards or [0.0] * len(observations), strict=True)
        return [actor.predict(seen, reward).tolist() for actor, seen, reward in steps]


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    serve(Peer())
