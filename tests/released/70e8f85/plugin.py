"""A part with a frozen layer, and a method with a loop of its own."""

import attrs
import numpy as np
import torch

import corlbench as cb


@attrs.frozen(kw_only=True)
class Frozen(cb.Algorithm):
    def parts(self, spec):
        layers = [torch.nn.Linear(3, 4).requires_grad_(False), torch.nn.Tanh(), torch.nn.Linear(4, 1)]
        return {"actor": cb.Part("actor", torch.nn.Sequential(*layers))}

    def schedule(self):
        return (cb.Fit("actor", lambda nets, batch: (nets.actor(batch.observation) - batch.action).square().sum(-1)),)


class LeastSquaresAgent(cb.Agent):
    weights = torch.zeros(3, 1)

    def learn(self, episodes, updates):
        observations = episodes.observations[episodes.observation_of_step]
        self.weights = torch.tensor(np.linalg.lstsq(observations, episodes.actions)[0])

    def act(self, observations):
        return observations @ self.weights.numpy()

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]


class LeastSquares(cb.SingleSeed):
    def agent(self, setup):
        return LeastSquaresAgent()


@cb.hookimpl
def corlbench_algorithms():
    return {"frozen": Frozen, "least-squares": LeastSquares}
